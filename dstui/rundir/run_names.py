"""A user names a recording by its run directory, by that directory's name in the default folder, or as RUN@JOB."""

import os
import re
from contextlib import suppress
from pathlib import Path

from dstui.common.errors import InputError
from dstui.rundir import moves
from dstui.rundir.event_file import read_start
from dstui.rundir.jobs import first_attempt
from dstui.rundir.run_directory import (
    Attempt,
    attempts_in,
    host_folders,
    is_run_directory,
    known_runs,
    latest_attempts,
    runs_folder,
)

_WITH_JOB = re.compile(r"^(.+)@([0-9a-f]{8})")


def new_job_id() -> str:
    return os.urandom(4).hex()


def resolved(run: Path) -> Path:
    """It returns the run directory that a name stands for, or else the path as it is."""
    if os.path.exists(run):
        return run
    named = runs_folder() / run
    if is_run_directory(named):
        return named.resolve()
    moved = moved_from(run)
    return moved[0] if moved else run


def job_in(name: Path) -> Attempt | None:
    """It returns the last attempt of RUN@JOB, and None for any other name. It raises InputError for an unknown job."""
    parts = _WITH_JOB.fullmatch(str(name))
    if not parts or os.path.exists(name) or is_run_directory(runs_folder() / name):
        return None
    run = resolved(Path(parts[1]))
    job_id = parts[2]
    for place in (*moves.places_for(job_id), run):
        if is_run_directory(place) and (attempt := last_attempt_of(place, job_id)):
            return attempt
    raise InputError(f"{run} holds no job {job_id}" if is_run_directory(run) else f"{run} is no run directory")


def attempt_named(name: Path) -> Attempt:
    """It raises InputError."""
    if attempt := job_in(name):
        return attempt
    run = resolved(name)
    if not is_run_directory(run):
        raise InputError(f"{run} is no run directory")
    return after_any_move(first_attempt(run))


def after_any_move(attempt: Attempt) -> Attempt:
    """A job may have deleted only a part of its run directory."""
    recording = read_start(attempt.events)
    if not recording or not recording.trusted:
        return attempt
    return moves.moved_attempt(attempt, recording.job_id) or attempt


def last_attempt_of(run: Path, job_id: str) -> Attempt | None:
    """It raises InputError for a run directory that cannot be read."""
    latest_attempts(run)
    began = {}  # a job that was requeued has attempts on several hosts
    for host in host_folders(run):
        with suppress(OSError):
            for attempt in reversed(attempts_in(host)):
                if (recording := read_start(attempt.events)) and recording.job_id == job_id:
                    began[attempt] = recording.started.time
                    break
    return max(began, key=lambda attempt: began[attempt], default=None)


def moved_from(deleted: Path) -> list[Path]:
    """It returns the run directories of the recordings that began there, the latest first."""
    found = []
    for run in known_runs():
        if not run.name.startswith(moves.PREFIX):
            continue
        starts = map(read_start, run.glob("hosts/*/*/events.jsonl"))
        if any(start and start.started.moved_from == os.path.abspath(deleted) for start in starts):
            found.append(run)
    return found
