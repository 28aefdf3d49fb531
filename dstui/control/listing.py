"""This module lists the user's running jobs and recorded runs."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dstui.common.errors import InputError
from dstui.common.frozen import frozen
from dstui.job.command import shell_line
from dstui.job.command_lines import launcher_in, module_in, without_interpreter
from dstui.probes import procfs
from dstui.recorder import membership
from dstui.records.recording import Recording
from dstui.records.status import Status
from dstui.rundir import run_directory
from dstui.rundir.event_file import read_recording, read_watch
from dstui.rundir.jobs import JobFinder
from dstui.rundir.liveness import is_local, is_watched, liveness
from dstui.rundir.run_directory import Attempt
from dstui.rundir.run_names import after_any_move
from dstui.rundir.status_file import read_status
from dstui.views.next_attempt import pause_of

_SILENCE = 30  # seconds without an event after which another host's job no longer counts as running


@frozen
class Entry:
    command: str
    began: float
    status: Status
    alive: bool  # or about to be resumed
    host: str | None = None
    run: Path | None = None
    pid: int | None = None  # of a job that nothing records yet
    last_time: float = 0
    job_id: str | None = None
    shares_its_run: bool = False  # with another job that is listed


def entries(most_finished: int | None = None) -> list[Entry]:
    """The running ones come first, and then the latest first."""
    found: list[Entry] = []
    recorded_pids: set[int] = set()
    starts_others = False
    for run in run_directory.known_runs():
        is_full = most_finished is not None and sum(not entry.alive for entry in found) >= most_finished
        with suppress(InputError, OSError):
            for entry, attempt, recording in _recorded_in(run, only_watched=is_full):
                found.append(entry)
                if entry.alive and is_local(recording):
                    recorded_pids.update(process.pid for process in recording.unfinished)
                if entry.alive and read_watch(attempt.watch).spread is not None:
                    starts_others = True
    found += _unrecorded(recorded_pids, starts_others)
    return _in_order(found)


def _in_order(found: list[Entry]) -> list[Entry]:
    latest_first = sorted(found, key=lambda entry: entry.began, reverse=True)
    running = [entry for entry in latest_first if entry.alive]
    finished = [entry for entry in latest_first if not entry.alive]
    return running + finished


def _recorded_in(run: Path, only_watched: bool) -> Iterator[tuple[Entry, Attempt, Recording]]:
    attempts = _jobs_in(run)
    for attempt in attempts:
        if only_watched and not attempt.watch_options.exists():  # which it does while it is watched
            continue
        if recording := read_recording(attempt.events, processes_only=True):
            yield replace(entry_of(attempt, recording), shares_its_run=len(attempts) > 1), attempt, recording


def _unrecorded(recorded_pids: set[int], starts_others: bool) -> Iterator[Entry]:
    """`starts_others` says that a listed job starts launchers over ssh, so that a relayed one is taken for its."""
    relayed_pids = _relayed_pids()
    for job in membership.running_jobs():
        is_relayed = job.pid in relayed_pids
        if job.pid in recorded_pids or (is_relayed and starts_others):
            continue
        if is_relayed:
            status = Status("running", "It is one node of a job that dstui records from the host that started it.")
        else:
            status = Status("running", "It was started without dstui, and is not recorded yet.")
        yield Entry(_shown(procfs.argv(job.pid)), procfs.began(job), status, alive=True, pid=job.pid)


def _jobs_in(run: Path) -> list[Attempt]:
    """It returns the latest, and the others that still run."""
    jobs = JobFinder([run])
    latest = jobs.first()
    others = [attempt for attempt in jobs.running() if attempt != latest and attempt not in jobs.of(latest)]
    return [attempt for attempt in (latest, *others) if after_any_move(attempt) == attempt]


def _relayed_pids() -> set[int]:
    """It returns those that are recorded here for a dstui that has come over ssh."""
    pids: set[int] = set()
    for path in run_directory.remote_runs_folder().glob(f"*/hosts/{run_directory.host_name()}/*/events.jsonl"):
        recording = read_recording(path, processes_only=True)
        if recording and is_local(recording):
            pids.update(process.pid for process in recording.unfinished)
    return pids


def entry_of(attempt: Attempt, recording: Recording) -> Entry:
    last_time = max(path.stat().st_mtime for path in attempt.folder.glob("*.jsonl"))
    alive = _is_alive(recording, last_time)
    status = _stored_status(attempt, recording, alive) or _fresh_status(attempt)
    pause = pause_of(read_watch(attempt.watch), recording) if attempt.watch_options.exists() else None
    return Entry(
        command=_shown(_command_of(recording)),
        began=recording.started.time,
        status=replace(status, pause=pause),
        alive=alive or pause is not None,
        host=recording.started.host,
        run=attempt.run,
        last_time=last_time,
        job_id=recording.job_id,
    )


def _is_alive(recording: Recording, last_time: float) -> bool:
    if is_local(recording):
        return liveness(recording).job
    return not recording.ended and time.time() - last_time < _SILENCE


def _stored_status(attempt: Attempt, recording: Recording, alive: bool) -> Status | None:
    """It returns None unless the status is final, or a watcher keeps it up to date."""
    status = read_status(attempt)
    if not status or status.final:
        return status
    if alive and (not is_local(recording) or is_watched(read_watch(attempt.watch))):
        return status
    return None


def _fresh_status(attempt: Attempt) -> Status:
    from dstui.session.session import Session
    from dstui.views.status import status_of

    session = Session(attempt=attempt, tracks_progress=True)
    session.poll(seconds=2)
    return status_of(session)


def _command_of(recording: Recording) -> tuple[str, ...]:
    if recording.started.command:
        return recording.started.command
    if recording.processes and recording.processes[0].seen.argv:
        return recording.processes[0].seen.argv
    return recording.started.watched


def _shown(argv: tuple[str, ...]) -> str:
    if not launcher_in(argv) or module_in(argv):
        return shell_line(argv)
    program, *arguments = without_interpreter(argv)
    return shell_line((Path(program).name, *arguments))
