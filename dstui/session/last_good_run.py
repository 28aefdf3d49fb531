"""This module finds the last run of a failed job's script that went well, and what has changed since."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.launches.commands import command_of
from dstui.diagnose.launches.launch import Launch
from dstui.diagnose.launches.recorded import recorded_launches
from dstui.job.command import JobCommand
from dstui.job.differences import Changes, differences_among
from dstui.job.settings import Settings
from dstui.job.typed_settings import settings_files
from dstui.records.recording import Recording, job_name
from dstui.rundir import codec
from dstui.rundir.event_file import Lines, read_start, read_watch
from dstui.rundir.run_directory import Attempt, attempts_in, runs_folder
from dstui.rundir.status_file import read_status
from dstui.session.job_reading import read_job
from dstui.session.run_settings import run_settings

# These bound the work, however many runs there are and however long each was.
_MOST_RUNS = 200
_MOST_HOSTS = 4  # of one run
_MOST_STATUSES = 200
_MOST_RECORDINGS = 40
_MOST_LAUNCHES = 8  # of one recording
_FIRST_EVENTS = 300


def changes_since_a_good_run(attempt: Attempt, launch: Launch, host: HostEvidence) -> Changes | None:
    recording = host.recording
    script = _script_of(launch, recording) if recording and recording.trusted else None
    if not recording or not script:
        return None
    for earlier, first_events in islice(_good_runs(attempt, recording), _MOST_RECORDINGS):
        launches = recorded_launches(HostEvidence((), first_events), first_events)
        same = [one for one in launches if _script_of(one, first_events) == script]
        if not same:
            continue
        then = HostEvidence((), first_events, watch=read_watch(earlier.watch))
        now = _settings(launch, host)
        candidates = [_settings(one, then) for one in [one for one in same if one.ranks][:_MOST_LAUNCHES] or same]
        # A wrapper may have run the script several times, and the nearest is the one to hold against.
        before = min(candidates, key=lambda one: len(differences_among([one, now])))
        return Changes(
            _name_of(earlier, first_events),
            _name_of(attempt, recording),
            tuple(differences_among([before, now])),
            tuple(dict.fromkeys((*before.unknown, *now.unknown))),
        )
    return None


def _settings(launch: Launch, host: HostEvidence) -> Settings:
    return run_settings(read_job(launch, host, (), fix_folder=None), launch, host)


def _script_of(launch: Launch, recording: Recording) -> tuple[str, ...] | None:
    """It is equal for the same file, or for the same program with the same files of settings in the same folder."""
    command = command_of(launch, recording)
    if not command or not command.script or "-c" in command.script[:2] or {"-h", "--help"} & set(command.script):
        return None
    folder = (launch.ranks[0].seen.cwd if launch.ranks else None) or command.directory or recording.started.cwd
    if command.program.endswith(".py"):
        return (os.path.normpath(os.path.join(folder, command.program)),)
    return folder, os.path.basename(command.program), *map(os.path.normpath, _telling_words(command))


def _telling_words(command: JobCommand) -> list[str]:
    """The first word may be a subcommand, or the script of a shell."""
    first = [word for word in command.flags.words[:1] if re.fullmatch(r"[^-=][^=]*", word)]
    config = re.compile("deepspeed|ds_|zero")  # a changed one is what the note should find
    return [*first, *(name for name in settings_files(command.flags) if not config.search(name))]


def _good_runs(own: Attempt, recording: Recording) -> Iterator[tuple[Attempt, Recording]]:
    """It yields the user's own that began before this job, the one that ended last first."""
    for attempt in _latest_attempts(own.run)[:_MOST_STATUSES]:
        status = read_status(attempt)
        went_well = status and status.outcome == "succeeded" and not status.is_dead
        start = read_start(attempt.events) if went_well else None
        if not start or not start.trusted or start.job_id == recording.job_id:
            continue
        if start.started.time < recording.started.time:
            yield attempt, _with_first_events(start, attempt)


def _with_first_events(start: Recording, attempt: Attempt) -> Recording:
    for _, line in islice(Lines(attempt.events).raw(), 1, _FIRST_EVENTS):
        is_routine = line.startswith((b'{"event":"Sample"', b'{"event":"LogMark"'))
        if not (is_routine and start.samples) and (event := codec.decode(line)):
            start.apply(event)
    return start


def _latest_attempts(own_run: Path) -> list[Attempt]:
    ended = {}
    for run in {os.path.realpath(run) for run in (str(own_run), *_latest_runs())}:
        with suppress(OSError):
            for host in _hosts_of(run):
                for attempt in attempts_in(Path(host))[-_MOST_STATUSES:]:
                    with suppress(OSError):
                        ended[attempt] = attempt.status.stat().st_mtime_ns
    return sorted(ended, key=lambda attempt: -ended[attempt])


def _latest_runs() -> list[str]:
    """Unlike `known_runs`, it opens no file."""
    began = {}
    with suppress(OSError):
        folder = runs_folder()
        for name in os.listdir(folder):
            run = f"{folder}/{name}"
            with suppress(OSError, ValueError):
                began[run] = max(os.stat(host).st_mtime_ns for host in _hosts_of(run))
    return sorted(began, key=lambda run: -began[run])[:_MOST_RUNS]


def _hosts_of(run: str) -> list[str]:
    names = sorted(name for name in os.listdir(f"{run}/hosts") if "@" not in name)
    return [f"{run}/hosts/{name}" for name in names[:_MOST_HOSTS]]


def _name_of(attempt: Attempt, recording: Recording) -> str:
    run = attempt.run.resolve()
    return job_name(run.name if run.parent == runs_folder().resolve() else run, recording.job_id)
