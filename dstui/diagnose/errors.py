"""Which of a launch's errors still stand, whose they are, and what kind."""

import math
import re
from dataclasses import replace

from dstui.diagnose.launch import Launch
from dstui.model.clues import Error, Killing, Location, Notice, WorkerFailed, WorkerSucceeded
from dstui.model.run_state import RunState

_RANK_FILE = re.compile(r"rank[-_.]?(\d{1,6})\b[^/]*$")
_LOCAL_RANK_FOLDER = re.compile(r"attempt_\d+/(\d{1,4})/[^/]+$")
_MESSAGE_LINES = 8  # NCCL and CUDA put the reason some lines below the exception
_STEPS_ON = 3  # this much training after an error shows that it was not fatal


def role_of(error: Error) -> str:
    """ "cause", "symptom", "relay" or "harmless". An unknown exception is its rank's own."""
    return error.signature.role if error.signature else "cause"


def cause_of(error: Error) -> str | None:
    return error.signature.cause if error.signature else None


def ended_its_process(error: Error) -> bool:
    """A traceback that was caught and printed starts at the `except`, not at the top of the script."""
    return error.uncaught or any(frame.function in ("<module>", "_run_module_as_main") for frame in error.frames[:1])


def standing_errors(launch: Launch, state: RunState) -> list[Error]:
    """Earliest first, without those that the job outlived."""
    errors = launch.all(Error)
    chained = {link.at for error in errors for link in error.chain}
    errors = [_with_rank(error, launch, state) for error in errors if error.at not in chained and not error.handled]
    errors = [_explained(error, errors[index + 1 : index + 1 + _MESSAGE_LINES]) for index, error in enumerate(errors)]
    ends = _ends(launch)
    errors = [error for error in errors if role_of(error) != "harmless"]
    outlived = [error for error in errors if _outlived(error, launch, ends)]
    errors = [error for error in errors if not any(error is other for other in outlived)]
    statuses = [line.status for line in launch.reports] + [process.status for process in launch.ranks]
    if 1 in statuses and not any(error.exception and role_of(error) == "cause" for error in errors):
        # Something raised. The other ranks can print some more steps before the launcher notices.
        errors = [error for error in outlived if ended_its_process(error)][-1:] + errors
    if state.recording:
        errors.sort(key=lambda error: state.time_of(error.began or error.at) or math.inf)
    return errors


def precedes(one: Location, other: Location) -> bool | None:
    """None when they are in different files."""
    return one.offset <= other.offset if one.file == other.file else None


def _with_rank(error: Error, launch: Launch, state: RunState) -> Error:
    if error.rank is not None:
        return error
    if named := error.fields.get("rank") or next(iter(_RANK_FILE.findall(error.at.file)), None):
        return replace(error, rank=int(named))
    if "pid" in error.fields:
        return replace(error, rank=launch.rank_of_pid(int(error.fields["pid"])))
    folder = _LOCAL_RANK_FOLDER.search(error.at.file)
    local_rank = int(folder[1]) if folder else error.local_rank
    if local_rank is not None:
        return replace(error, rank=launch.global_rank(local_rank), local_rank=local_rank)
    if (log := state.recorded_log(error.at.file)) and not any(log.found.log in p.logs for p in launch.launchers):
        writers = [process for process in launch.ranks if log.found.log in process.logs]
        if len(writers) == 1 and log.found.log:
            return replace(error, rank=writers[0].seen.rank)
    return error


def _explained(error: Error, following: list[Error]) -> Error:
    """The error under the signature that explains it: of an earlier link in its chain, or of its message's rest."""
    if not error.exception or role_of(error) in ("harmless", "relay"):
        return error
    rest = [
        line
        for line in following
        if not line.exception
        and line.at.file == error.at.file
        and line.at.line - error.at.line <= _MESSAGE_LINES
        and line.rank in (None, error.rank)
        and "NCCL" in error.message + error.exception
    ]
    for role in ("cause", "symptom"):
        for link in (*error.chain, error, *rest):
            if link.signature and link.signature.role == role:
                frames = link.frames or error.frames
                return replace(error, at=link.at, signature=link.signature, fields=link.fields, frames=frames)
    return error


def _ends(launch: Launch) -> dict[str, int | None]:
    """The step that each log had reached when the launch ended."""
    steps = {log.name: log.progress.step for log in launch.logs}
    for clue in reversed(launch.clues):
        if isinstance(clue, Killing | WorkerFailed):
            steps[clue.at.file] = clue.at.step
    return steps


def _outlived(error: Error, launch: Launch, ends: dict[str, int | None]) -> bool:
    if error.uncaught:
        return False
    end = ends.get(error.at.file)
    if end is not None and end >= (error.at.step or 0) + _STEPS_ON:
        return True
    if launch.reports or any(process.status for process in launch.ranks):
        return False
    well = [clue for clue in launch.clues if isinstance(clue, WorkerSucceeded) or _is_trained(clue)]
    return any(precedes(error.at, clue.at) is not False for clue in well)


def _is_trained(clue: object) -> bool:
    return isinstance(clue, Notice) and clue.kind == "trained"
