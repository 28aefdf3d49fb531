"""This module runs `dstui doctor`, and the same checks before `dstui -- CMD`."""

import json
import time
from collections.abc import Sequence

from dstui.cli.output import STDOUT, print_paragraphs, say, write_line
from dstui.common.text import one_line
from dstui.doctor.checks import run_checks
from dstui.doctor.plan import FAIL, WARN, Outcome
from dstui.job.footprint import Footprint
from dstui.recorder.gpu_sampler import FIRST_READING
from dstui.records.watch import Checked
from dstui.report import paragraphs
from dstui.report.as_json import SCHEMA, fix_record
from dstui.report.paragraphs import Paragraph


def doctor_command(command: Sequence[str], as_json: bool, with_collective: bool, remote: bool) -> int:
    from dstui.doctor.collective import collective, launcher_for
    from dstui.doctor.hosts import check_hosts, has_hosts

    launcher = launcher_for(command) if with_collective else None
    asks_hosts = remote and bool(command)
    # Each host waits for its own driver, and their outcomes replace this machine's.
    patience = 0 if asks_hosts and has_hosts(command) else FIRST_READING
    outcomes = run_checks(command, patience, lambda: say("waiting for the GPU driver to start..."))
    if asks_hosts:
        outcomes = check_hosts(command, outcomes)
    if launcher:
        say("running an all-reduce through the launcher...")
        outcomes["collective"] = collective(launcher)
    if as_json:
        _print_json(outcomes)
    else:
        _print_text(outcomes)
    return 1 if any(outcome.status == FAIL for outcome in outcomes.values()) else 0


def warnings_before(command: Sequence[str]) -> list[Checked]:
    """Nothing here may keep the job from starting."""
    try:
        outcomes = run_checks(command)
    except Exception:
        return []
    return [Checked(time.time(), name, outcome.status, outcome.detail) for name, outcome in _problems(outcomes).items()]


def _problems(outcomes: dict[str, Outcome]) -> dict[str, Outcome]:
    """It returns the checks that failed, and then those that warn."""
    failures = {name: outcome for name, outcome in outcomes.items() if outcome.status == FAIL}
    warnings = {name: outcome for name, outcome in outcomes.items() if outcome.status == WARN}
    return failures | warnings


def _print_json(outcomes: dict[str, Outcome]) -> None:
    checks = [_check_record(name, outcome) for name, outcome in outcomes.items()]
    write_line(STDOUT, json.dumps({"schema": SCHEMA, "checks": checks}, indent=2))


def _check_record(name: str, outcome: Outcome) -> dict[str, object]:
    fixes = list(map(fix_record, outcome.fixes))
    record: dict[str, object] = {"id": name, "status": outcome.status, "detail": outcome.detail, "fixes": fixes}
    if name == "gpu_memory":
        record["estimate"] = _estimate_record(outcome.estimate) if outcome.estimate else None
    return record


def _estimate_record(footprint: Footprint) -> dict[str, int | None]:
    return {
        "weights": footprint.states.weights,
        "gradients": footprint.states.gradients,
        "optimizer": footprint.states.optimizer,
        "activations": footprint.activations,
        "total": footprint.total,
    }


def _print_text(outcomes: dict[str, Outcome]) -> None:
    lines = [_line(name, outcome) for name, outcome in outcomes.items()]
    fixes = [fix for outcome in _problems(outcomes).values() for fix in outcome.fixes]
    print_paragraphs(STDOUT, [lines, *paragraphs.fixes(fixes)])


def _line(name: str, outcome: Outcome) -> Paragraph:
    detail = one_line(outcome.detail)
    if outcome.status in (FAIL, WARN):
        return Paragraph("title", detail, 0, f"{outcome.status.upper():<9}{name:<13}")
    return Paragraph("text", detail, 0, f"{outcome.status:<9}{name:<13}")
