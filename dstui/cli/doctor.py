"""`dstui doctor`, and the same checks before `dstui -- CMD`."""

import json
import time
from collections.abc import Sequence

from dstui.cli.output import STDOUT, print_paragraphs, say, write_line
from dstui.common.text import one_line
from dstui.doctor.checks import run_checks
from dstui.doctor.plan import FAIL, WARN, Outcome
from dstui.records.watch import Checked
from dstui.report import paragraphs
from dstui.report.as_json import SCHEMA, fix_record
from dstui.report.paragraphs import Paragraph


def doctor_command(command: Sequence[str], as_json: bool, with_collective: bool, remote: bool) -> int:
    from dstui.doctor.collective import collective, launcher_for
    from dstui.doctor.hosts import check_hosts

    launcher = launcher_for(command) if with_collective else None
    outcomes = run_checks(command)
    if remote and command:
        outcomes = check_hosts(command, outcomes)
    if launcher:
        say("running an all-reduce through the launcher...")
        outcomes["collective"] = collective(launcher)
    if as_json:
        checks = [
            {"id": name, "status": one.status, "detail": one.detail, "fixes": list(map(fix_record, one.fixes))}
            for name, one in outcomes.items()
        ]
        write_line(STDOUT, json.dumps({"schema": SCHEMA, "checks": checks}, indent=2))
    else:
        fixes = [
            fix for status in (FAIL, WARN) for one in outcomes.values() if one.status == status for fix in one.fixes
        ]
        print_paragraphs(STDOUT, [[_line(name, one) for name, one in outcomes.items()], *paragraphs.fixes(fixes)])
    return int(any(one.status == FAIL for one in outcomes.values()))


def warnings_before(command: Sequence[str]) -> list[Checked]:
    """Those that failed first. Nothing here may keep the job from starting."""
    try:
        outcomes = run_checks(command)
    except Exception:
        return []
    found = [(name, one) for status in (FAIL, WARN) for name, one in outcomes.items() if one.status == status]
    return [Checked(time.time(), name, one.status, one.detail) for name, one in found]


def _line(name: str, outcome: Outcome) -> Paragraph:
    status = outcome.status.upper() if outcome.status in (FAIL, WARN) else outcome.status
    return Paragraph("title" if status.isupper() else "text", one_line(outcome.detail), 0, f"{status:<9}{name:<13}")
