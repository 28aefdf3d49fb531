"""This module describes a run in which no launch has failed."""

from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.describe.last_lines import error_at_the_end
from dstui.diagnose.describe.stuck import guess_by_the_last_line
from dstui.diagnose.evidence import Evidence, HostEvidence
from dstui.diagnose.verdict import Health, State
from dstui.records.diagnosis import Fix

_EXITED_0 = "The command exited 0 and shows no failure."
_SUMMARIES: dict[State, str] = {
    "running": "The job is running and shows no failure.",
    "finished": "The job finished without a failure.",
    "ranks finished": "Every rank finished without a failure.",
    "seems finished": "The training reached its end, and the log shows no failure.",
    "ranks unread": _EXITED_0,
    "traceback unread": _EXITED_0,
}
_CHECK = Fix(
    "Check on the job's host whether it still runs",
    "If not, the log's last lines may hold an error that dstui does not know. Or the job had no chance to write, "
    "as after a closed terminal, a reboot, or a kill of the whole job.",
    "pgrep -af 'deepspeed|torchrun|accelerate'",
)
_CAUGHT = Fix(
    "Let the script raise that error instead of logging it",
    "What it was doing, such as saving, may be unfinished. The traceback then shows where it failed.",
)
_GO_INSIDE = Fix(
    "Start dstui where the job runs",
    "Put `dstui --` before the launcher in the batch script or the container's command. For the job that is under "
    "way, give dstui its log file.",
)
_MOST_LOGS = 4


def explain_health(health: Health, host: HostEvidence, evidence: Evidence | None = None) -> Explanation:
    if health.state == "handed over":
        return Explanation("The command handed the job over and exited 0. dstui did not see the job.", [_GO_INSIDE])
    if health.state != "incomplete":
        return Explanation(_SUMMARIES[health.state])
    what = "log stops" if len(host.logs) == 1 else "logs stop"
    if host.recording:
        what = "recording stops"
    where = "" if health.step is None else f" at step {health.step}"
    for log in host.logs[:_MOST_LOGS]:
        lines, fixes = error_at_the_end(log, evidence) if evidence else ([], [])
        if lines:
            summary = f"The {what}{where} after an error's message, but does not show whether that ended the job."
            return Explanation(summary, fixes or [_CAUGHT], evidence=lines)
    summary = f"The {what}{where} with no failure and no finish, and no live process is known."
    if health.step is None and host.logs and (guess := guess_by_the_last_line(host.logs[0])):
        return Explanation(f"{summary} {guess.summary}", [*guess.fixes, _CHECK])
    return Explanation(summary, [_CHECK])


def doubts(health: Health) -> list[str]:
    """These notes say why the command's 0 may hide something."""
    if health.state == "ranks unread":
        return ["How the ranks ended could not be read, and a wrapper can hide a failure."]
    if error := health.traceback:
        return [
            f"{error.at.file}:{error.at.line} shows {error.exception or 'a traceback'}. It may have been caught: "
            "how its program ended could not be read, and a wrapper can hide a failure."
        ]
    return []
