"""This module decides what is known of a run in which no launch has failed."""

from dstui.common.clues import Error, Notice, Restarted, Spawned
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.launches.errors import standing_errors
from dstui.diagnose.launches.launch import Launch
from dstui.diagnose.launches.proof import ranks_succeeded, runs_python
from dstui.diagnose.verdict import Health
from dstui.job.clients import client_in
from dstui.records.recording import Process

_MOST_PASSED_OVER = 3


def health_of(host: HostEvidence, launches: list[Launch]) -> Health:
    if host.alive:
        return Health("running")
    real = [launch for launch in launches if launch.ranks or launch.solo] or launches
    if real[-1].succeeded and _only_hands_over(host):
        return Health("handed over")
    return _success(host, real) or Health("incomplete", step=_last_step(host, launches[-1]))


def passed_over(host: HostEvidence, helpers: list[Launch], counted: Process | None) -> tuple[Process, ...]:
    """These processes ended badly, and are no failure of the job."""
    recording = host.recording
    if not recording:
        return ()
    processes = [(launch.ranks or launch.launchers)[0] for launch in helpers]
    if recording.job and recording.job.status == 0 and counted not in recording.programs:
        processes += filter(_is_a_python_program, recording.programs)
    return tuple(process for process in processes if process.status)[-_MOST_PASSED_OVER:]


def _is_a_python_program(program: Process) -> bool:
    return program.seen.role == "program" and runs_python(program)


def _only_hands_over(host: HostEvidence) -> bool:
    client = client_in(host.recording.started.command or ()) if host.recording else None
    return client is not None and client.only_hands_over


def _success(host: HostEvidence, launches: list[Launch]) -> Health | None:
    last = launches[-1]
    if last.succeeded:
        return _unread_ranks(launches) or _unread_traceback(host, last) or Health("finished")
    if last.trained and not _trains_again(last):
        # A start that shows no step is most often that of a test, but may be another training's.
        return Health("seems finished" if last.clues and isinstance(last.clues[-1], Restarted) else "finished")
    if not host.recording and _seems_trained(last):
        return Health("seems finished")
    if len(launches) > 1 and last.solo and _ranks_speak_for_the_command(launches[-2], last.solo, host):
        return Health("ranks finished")
    return None


def _trains_again(launch: Launch) -> bool:
    """Another training has begun since the last one finished."""
    finish = launch.finishes[-1].at
    for log in launch.logs:
        step, total = log.progress.step, log.progress.total
        if log.name == finish.file and log.progress_at > finish.offset and step and finish.step not in (None, step):
            return total is None or step < total
    return False


def _seems_trained(launch: Launch) -> bool:
    """A launcher that announces its ranks would have announced their end too."""
    notices = [notice for notice in launch.all(Notice) if notice.kind == "seems trained"]
    if not notices or launch.all(Spawned):
        return False
    if any(error.ended_its_process and not error.handled for error in launch.all(Error)):
        return False  # the last steps may be another rank's, or have waited in a buffer
    last = notices[-1].at
    logs = [log for log in launch.logs if log.name == last.file]
    return not any(log.progress.step not in (None, last.step or log.progress.step) for log in logs)


def _unread_ranks(launches: list[Launch]) -> Health | None:
    group = next((launch for launch in reversed(launches) if launch.ranks), None)
    if not group or group.succeeded or group.trained or not all(rank.exit for rank in group.ranks):
        return None
    return Health("ranks unread")


def _unread_traceback(host: HostEvidence, launch: Launch) -> Health | None:
    if not host.recording or all(program.status is not None for program in host.recording.programs):
        return None
    for error in standing_errors(launch, host):
        if error.ended_its_process:
            return Health("traceback unread", traceback=error)
    return None


def _ranks_speak_for_the_command(launch: Launch, command: Process, host: HostEvidence) -> bool:
    if host.recording and host.recording.started.command and not host.recording.started.relayed:
        return ranks_succeeded(launch, host)
    return launch.succeeded and command.exit is not None  # dstui is not its parent, so it often cannot know


def _last_step(host: HostEvidence, launch: Launch) -> int | None:
    steps = [log.progress.step for log in launch.logs or host.logs]
    return max((step for step in steps if step is not None), default=host.reported.step)
