"""This module explains a hang that only dumps show, and says which dumps and answers could not be used."""

from posixpath import basename

from dstui.common import words
from dstui.diagnose.causes.collectives import collective_evidence, collective_fixes, headline, stated
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.causes.stall_fixes import same_collectives
from dstui.diagnose.choose.collectives import latest_dumps
from dstui.diagnose.evidence import Evidence
from dstui.diagnose.failure import Failure
from dstui.diagnose.incidents.collectives import stuck_in_dumps
from dstui.diagnose.verdict import Verdict
from dstui.job.config import JobConfig
from dstui.records.diagnosis import Alternative

_MOST_FILES = 3
_STILL_RAN = Alternative("unknown", "Dumps that were taken while the job still ran can be uneven too.")


def explain_dumps(failure: Failure, job: JobConfig) -> Explanation:
    step = "" if failure.step is None else f" at step {failure.step}"
    summary = f"The job seems to have hung{step}: {headline(failure)}"
    fixes, evidence = collective_fixes(failure), collective_evidence(failure)
    if failure.confidence == "certain":
        return Explanation(summary, fixes, evidence)
    return Explanation(summary, [*fixes, same_collectives(job)], evidence, [_STILL_RAN])


def collective_notes(verdict: Verdict, evidence: Evidence) -> list[str]:
    dumps = latest_dumps(evidence.hosts, evidence.dumps)
    unused: dict[str, list[str]] = {}
    for dump in dumps:
        if dump.problem:
            unused.setdefault(dump.problem, []).append(basename(dump.path))
    notes = [_not_used(names, problem) for problem, names in list(unused.items())[:_MOST_FILES]]
    if asked := verdict.source.evidence.watch.collectives:
        notes += asked.notes
    usable = [dump for dump in dumps if not dump.problem]
    if usable and not (verdict.failure and verdict.failure.collectives):
        stuck = stuck_in_dumps(usable, verdict.launch.world_size)
        shown = stated(stuck) if stuck else "no rank was behind the others"
        notes.append(f"When the Flight Recorder's dumps were written, {shown}.")
    return notes


def _not_used(names: list[str], problem: str) -> str:
    if len(names) == 1:
        return f"The dump {names[0]} is not used: {problem}."
    return f"{len(names)} dumps ({words.shortened(', '.join(names), 100)}) are not used. Of each: {problem}."
