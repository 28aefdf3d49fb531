"""This user's running jobs and recorded runs."""

import time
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


@frozen
class Entry:
    command: str
    began: float
    status: Status
    alive: bool
    host: str | None = None
    run: Path | None = None
    pid: int | None = None  # of a job that nothing records yet
    last_time: float = 0
    job_id: str | None = None
    shares_its_run: bool = False  # with another job that is listed


def entries(most_finished: int | None = None) -> list[Entry]:
    """Running ones first, and then the latest first."""
    found: list[Entry] = []
    recorded: set[int] = set()
    starts_others = False
    for run in run_directory.known_runs():
        with suppress(InputError, OSError):
            attempts = _jobs_in(run)
            is_full = most_finished is not None and sum(not entry.alive for entry in found) >= most_finished
            for attempt in attempts:
                if is_full and not attempt.orders.exists():  # which it does while it is watched
                    continue
                if not (recording := read_recording(attempt.events, processes_only=True)):
                    continue
                entry = replace(entry_of(attempt, recording), shares_its_run=len(attempts) > 1)
                found.append(entry)
                if entry.alive and is_local(recording):
                    recorded.update(process.pid for process in recording.unfinished)
                starts_others |= entry.alive and read_watch(attempt.watch).spread is not None
    relayed = _relayed_pids()
    for job in membership.running_jobs():
        if job.pid not in recorded and not (job.pid in relayed and starts_others):
            is_node = "It is one node of a job that dstui records from the host that started it."
            status = Status(
                "running", is_node if job.pid in relayed else "It was started without dstui, and is not recorded yet."
            )
            found.append(Entry(_shown(procfs.argv(job.pid)), procfs.began(job), status, alive=True, pid=job.pid))
    return sorted(found, key=lambda entry: (not entry.alive, -entry.began))


def _jobs_in(run: Path) -> list[Attempt]:
    """The latest, and the others that still run."""
    fellows = JobFinder([run])
    latest = fellows.first()
    others = [attempt for attempt in fellows.running() if attempt != latest and attempt not in fellows.of(latest)]
    return [attempt for attempt in (latest, *others) if after_any_move(attempt) == attempt]


def _relayed_pids() -> set[int]:
    """Those that are recorded here for a dstui that has come over ssh."""
    paths = run_directory.nodes_folder().glob(f"*/hosts/{run_directory.host_name()}/*/events.jsonl")
    recordings = filter(None, (read_recording(path, processes_only=True) for path in paths))
    return {process.pid for recording in recordings if is_local(recording) for process in recording.unfinished}


def entry_of(attempt: Attempt, recording: Recording) -> Entry:
    last_time = max(path.stat().st_mtime for path in attempt.folder.glob("*.jsonl"))
    alive = liveness(recording).job if is_local(recording) else not recording.ended and time.time() - last_time < 30
    status = read_status(attempt)
    if not status or not (
        status.final or (alive and (not is_local(recording) or is_watched(read_watch(attempt.watch))))
    ):
        from dstui.session.session import Session
        from dstui.views.status import status_of

        session = Session(attempt=attempt, metered=True)
        session.poll(seconds=2)
        status = status_of(session)
    started = recording.started
    command = started.command or next((process.seen.argv for process in recording.processes), None) or started.watched
    return Entry(
        _shown(command), started.time, status, alive, started.host, attempt.run, None, last_time, recording.job_id
    )


def _shown(argv: tuple[str, ...]) -> str:
    if not launcher_in(argv) or module_in(argv):
        return shell_line(argv)
    program, *arguments = without_interpreter(argv)
    return shell_line((Path(program).name, *arguments))
