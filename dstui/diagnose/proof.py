"""What it takes to call a job failed although its command says otherwise: proof that a rank of its training failed."""

import math
import signal
from os.path import basename

from dstui.common.clues import Error
from dstui.diagnose.endings import CRASHES, signal_in
from dstui.diagnose.errors import cause_of, ended_its_process, standing_errors
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.launch import Launch
from dstui.job.command_lines import is_python, launcher_in
from dstui.logs.progress import last_reading_at
from dstui.records.recording import Process, RecordedLog, Recording

_ASKS_TO_END = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGPIPE)
_RAISED_WHEN_ENDED = ("KeyboardInterrupt", "SystemExit", "BrokenPipeError")
_NOTICED_LATE = 0.5  # seconds from a process's last line to the recorder's look at the log
_SLOW_DEATH = 60  # seconds from an OOM kill to the end of a very large process


def is_helper(launch: Launch, state: HostEvidence) -> bool:
    """The launch has a failed process, but it is one that the job kept beside its training, such as a server."""
    recording = state.recording
    members = launch.ranks or launch.launchers
    if not recording or recording.stops or not any(process.status for process in members):
        return False
    if recording.job and recording.job.status and not _training_went_on(members, state):
        return False
    errors = standing_errors(launch, state)
    if _is_silent_beside_a_training(members, errors, state):
        return True
    if _launcher_was_ended(launch, errors):
        return _had_work_beside_it(launch, recording)
    if launch.reports or _launcher_saw_a_failure(launch, recording):
        return False
    if len(members) > 1 or (launch.world_size or 1) > 1:
        return _were_all_ended(members, recording)
    return not _is_a_failed_training(members[0], errors, state)


def hidden_training(launch: Launch, state: HostEvidence) -> Process | None:
    """The program that trained without a launcher and failed, below a wrapper that exited 0."""
    recording = state.recording
    if not recording or not recording.job or recording.job.status != 0:
        return None
    failed = [program for program in recording.programs if program.status and program.seen.role != "worker"]
    if not failed or not _last_readings(state):
        return None
    errors = standing_errors(launch, state)
    return next((one for one in sorted(failed, key=_end) if _is_a_failed_training(one, errors, state)), None)


def proves_a_failure(error: Error, state: HostEvidence) -> bool:
    """For a command that exited 0, where no status shows a failure. A traceback alone may have been caught."""
    recording = state.recording
    if not recording or error.at.step is None or not ended_its_process(error):
        return False
    if not recording.started.follows_programs:
        # Only the command's own status is known in such a recording.
        typed = {basename(word) for word in recording.started.command or ()}
        return error.uncaught or basename(error.frames[0].path) not in typed
    time = state.time_of(error.at) or math.inf
    may_have_caught_it = any(
        process.status == 0 and _is_python(process) and _ran_at(process, time)
        for process in (*recording.processes, *recording.programs)
    )
    return error.uncaught and not may_have_caught_it


def ranks_succeeded(launch: Launch, state: HostEvidence) -> bool:
    """For a command whose own status is unknown: a whole training ended well, and nothing followed it."""
    recording = state.recording
    if not recording or not recording.job or not launch.ranks or launch.may_lack_ranks or not launch.succeeded:
        return False
    if len(launch.ranks) == 1 and not _has_known_launcher(launch):
        return False  # it may have been a helper
    if _training_went_on(launch.ranks, state):
        return False
    if any(launcher is recording.job for launcher in launch.launchers):
        return True
    # A wrapper may have started anything while nobody looked.
    end = max(map(_end, launch.ranks))
    was_watched = recording.job.exit is not None and all(until < end for _, until in recording.gaps)
    return was_watched and all(program.seen.time < end for program in recording.programs)


def _is_a_failed_training(process: Process, errors: list[Error], state: HostEvidence) -> bool:
    """For a process on its own, whose parent has not minded how it ended."""
    assert state.recording
    if _training_was_elsewhere(process, state):
        return False
    others_write = bool(_writers_beside([process], state.recording))
    if others_write and not process.keeps_writing and _last_readings(state):
        return False
    if _failed_by_itself(process, errors, state):
        return True
    was_the_only_writer = _is_python(process) and process.keeps_writing and not others_write
    return was_the_only_writer and bool(_last_readings(state)) and signal_in(process.status) not in _ASKS_TO_END


def _is_silent_beside_a_training(members: list[Process], errors: list[Error], state: HostEvidence) -> bool:
    """Another process printed the steps while these ran, and they show no fault of their own."""
    assert state.recording
    if any(process.keeps_writing or _failed_by_itself(process, errors, state) for process in members):
        return False
    began = min(process.seen.time for process in members)
    has_trained_since = any(offset > log.size_at(began) for log, offset in _last_readings(state))
    return has_trained_since and bool(_writers_beside(members, state.recording))


def _writers_beside(members: list[Process], recording: Recording) -> list[Process]:
    """The Python processes of that time that kept writing and have not failed."""
    return [
        other
        for other in (*recording.processes, *recording.programs)
        if other.keeps_writing and not other.status and other not in members
        if _is_python(other) and other.seen.role != "worker" and _overlap(other, members[0])
    ]


def _launcher_was_ended(launch: Launch, errors: list[Error]) -> bool:
    if any(cause_of(error) == "terminated" and error.exception for error in errors) and _has_known_launcher(launch):
        return True
    return bool(launch.launchers) and signal_in(launch.launchers[0].status) in (*_ASKS_TO_END, signal.SIGKILL)


def _had_work_beside_it(launch: Launch, recording: Recording) -> bool:
    """Its Python parent, or another Python process of that time, has not failed."""
    launcher = launch.launchers[0]
    if any(_crashed(rank, recording) for rank in launch.ranks):
        return False
    for process in (*recording.processes, *recording.programs):
        if process in (*launch.ranks, *launch.launchers) or not _is_python(process):
            continue
        if process.pid == launcher.seen.parent:
            if not process.status:
                return True
        elif process.status == 0 and process is not recording.job and _overlap(process, launcher):
            return True
    return False


def _launcher_saw_a_failure(launch: Launch, recording: Recording) -> bool:
    """The command's own status is judged apart: it may fail long after it has ended a helper."""
    if _has_known_launcher(launch):
        return True  # it never ends a rank of a healthy job by itself
    return any(launcher.status and launcher is not recording.job for launcher in launch.launchers)


def _were_all_ended(ranks: list[Process], recording: Recording) -> bool:
    """A launcher's clean-up looks different: one rank dies of something else first."""
    command_has_ended = recording.job is not None and recording.job.exit is not None
    if not command_has_ended and not all(rank.exit for rank in ranks):
        return False
    if any(_crashed(rank, recording) for rank in ranks):
        return False
    signals = [signal_in(rank.status) for rank in sorted(ranks, key=_end) if rank.status]
    if any(number not in (*_ASKS_TO_END, signal.SIGKILL) for number in signals):
        return False
    return signals[0] != signal.SIGKILL or signals == [signal.SIGKILL] * len(ranks)


def _failed_by_itself(process: Process, errors: list[Error], state: HostEvidence) -> bool:
    assert state.recording
    if _crashed(process, state.recording):
        return True
    if signal_in(process.status):
        return False
    for error in errors:
        if not error.exception or error.exception.endswith(_RAISED_WHEN_ENDED) or cause_of(error) == "terminated":
            continue
        if _ran_at(process, state.time_of(error.at) or math.inf):
            return True
    return False


def _crashed(process: Process, recording: Recording) -> bool:
    """Anybody can send SIGKILL, so that counts only when the kernel has counted an OOM kill."""
    number = signal_in(process.status)
    if number == signal.SIGKILL:
        return any(-1 <= _end(process) - kill.time <= _SLOW_DEATH for kill in recording.oom_kills)
    return number in (*CRASHES, signal.SIGBUS)


def _training_was_elsewhere(process: Process, state: HostEvidence) -> bool:
    """The last progress came after the process had ended, or from another one before it began."""
    assert state.recording
    if _training_went_on([process], state):
        return True
    readings = _last_readings(state)
    if not readings or any(offset > log.size_at(process.seen.time + 0.001) for log, offset in readings):
        return False
    others = (*state.recording.processes, *state.recording.programs)
    return any(_is_python(other) and other.seen.time < process.seen.time for other in others)


def _training_went_on(processes: list[Process], state: HostEvidence) -> bool:
    """A wrapper that shows the end of the training's log afterwards repeats its last step, and that does not count."""
    end = max(map(_end, processes)) + _NOTICED_LATE
    in_time: set[tuple[int | None, str]] = set()
    later: set[tuple[int | None, str]] = set()
    for log in state.logs:
        recorded, offset = state.recorded_log(log.name), last_reading_at(log)
        if recorded and offset is not None:
            is_later = end < (recorded.time_at(offset) or 0)
            (later if is_later else in_time).add((log.progress.step, repr(log.progress.loss)))
    return bool(later - in_time)


def _last_readings(state: HostEvidence) -> list[tuple[RecordedLog, int]]:
    """Each log that shows training, with the offset of its last step or loss."""
    found = []
    for log in state.logs:
        recorded, offset = state.recorded_log(log.name), last_reading_at(log)
        if recorded and offset is not None:
            found.append((recorded, offset))
    return found


def _has_known_launcher(launch: Launch) -> bool:
    return any(launcher_in(process.seen.argv) for process in launch.launchers)


def _is_python(process: Process) -> bool:
    return bool(process.seen.argv) and is_python(process.seen.argv[0])


def _end(process: Process) -> float:
    return process.exit.time if process.exit else math.inf


def _ran_at(process: Process, time: float) -> bool:
    return process.seen.time - _NOTICED_LATE <= time <= _end(process) + _NOTICED_LATE


def _overlap(one: Process, other: Process) -> bool:
    return one.seen.time < _end(other) and other.seen.time < _end(one)
