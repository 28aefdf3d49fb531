"""This module describes a run that has stopped learning. That changes neither the outcome nor the cause."""

from collections.abc import Sequence

from dstui.common.clues import Saving
from dstui.diagnose.evidence import Evidence
from dstui.diagnose.verdict import Verdict
from dstui.fixes.dead_run import dead_run_fixes, from_before
from dstui.job.config import JobConfig
from dstui.records.checkpoints import Checkpoints
from dstui.records.dead_run import DEAD_RUN, DeadRun, Sign
from dstui.records.diagnosis import Fix
from dstui.records.watch import Warned

_SIGNS: dict[Sign, str] = {
    "nan": "its loss stays NaN or infinite",
    "hidden nan": "its gradient norm stays NaN or infinite, and its loss shows as 0",
    "skipped": "its steps keep being skipped",
    "gradient": "its gradient norm stays NaN or infinite",
    "zero": "its loss stays exactly 0",
    "jump": "its loss has jumped to {loss:.4g}, and does not come back",
    "frozen": "its loss is frozen at {loss:g}",
}


def fixes_for(dead: DeadRun, evidence: Evidence) -> list[Fix]:
    return dead_run_fixes(dead, evidence.job or JobConfig(), evidence.saved)


def warning_of(dead: DeadRun, verdict: Verdict, on_disk: Checkpoints | None, fixes: Sequence[Fix]) -> Warned:
    """It has no time, so that it stays the same while the run goes on."""
    text = f"The run has stopped learning{_at_step(dead)}: {sign_of(dead)}."
    facts = [*_facts(dead), about_the_checkpoint(dead, verdict, on_disk)]
    first = fixes[0]
    advice = f"{first.title}. {first.detail}"
    if others := [fix.title[0].lower() + fix.title[1:] for fix in fixes[1:]]:
        advice += f" Or else: {'; '.join(others)}."
    return Warned(0, DEAD_RUN, text, " ".join(filter(None, facts)), advice, command=first.command)


def note_of(dead: DeadRun, verdict: Verdict, fixes: Sequence[Fix]) -> str:
    since = "" if dead.step is None else f" since step {dead.step}"
    state = f"is dead{since}" if verdict.outcome == "running" else f"was dead{since}"
    if verdict.failure:
        state = f"was dead already{since}, before this failure"
    return f"The run {state}: {sign_of(dead)}. Fix: {fixes[0].title}."


def sign_of(dead: DeadRun) -> str:
    return _SIGNS[dead.sign].format(loss=dead.loss)


def about_the_checkpoint(dead: DeadRun, verdict: Verdict, on_disk: Checkpoints | None) -> str:
    """The disk overrules the log."""
    if dead.step is None:
        return "The log does not show the step, so take a checkpoint whose losses are still sound."
    if on_disk and on_disk.own:
        last = from_before(dead, on_disk).last_usable
        if not last:
            return "There is no whole checkpoint from before it."
        whole = "whole " if last.state == "whole" else ""
        keep = " Copy it, if the job deletes old ones." if verdict.outcome == "running" else ""
        return f"The last {whole}checkpoint from before it is {last.path}.{keep}"
    saves = [line for line in verdict.launch.all(Saving) if line.path and dead.came_after(line.step)]
    if saves and not (on_disk and saves[-1].path in on_disk.gone):
        return f"The log's last checkpoint from before it is {saves[-1].path}."
    return "No checkpoint from before it is known."


def _at_step(dead: DeadRun) -> str:
    if dead.step is None:
        return ""
    if dead.last_alive and dead.last_alive < dead.step - 1:
        return f" between steps {dead.last_alive} and {dead.step}"
    return f" at step {dead.step}"


def _facts(dead: DeadRun) -> list[str]:
    facts = []
    if dead.loss_before:
        facts.append(f"The loss was about {dead.loss_before:.4g} before.")
    if dead.stuck_rate is not None and (dead.sign == "skipped" or dead.stuck_rate == 0):
        facts.append(f"The learning rate stays at {dead.stuck_rate:g}.")
    return facts
