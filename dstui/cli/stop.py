"""`dstui stop`."""

import sys
from pathlib import Path

from dstui.cli.output import say
from dstui.common import words
from dstui.common.errors import InputError
from dstui.control.everywhere import stop_everywhere, what_would_stop_everywhere
from dstui.control.stop import GRACE
from dstui.files.discovery import check_readable
from dstui.job.command import quoted, shell_line
from dstui.records.recording import job_name
from dstui.rundir import run_names
from dstui.rundir.event_file import read_start
from dstui.rundir.jobs import JobFinder
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session


def stop_command(name: Path, yes: bool, grace: float | None) -> int:
    named_job = run_names.job_in(name)
    attempt, whole_run = named_job or _only_job_in(name), named_job is None
    session = Session(attempt=attempt)
    session.poll(seconds=0)
    lines = what_would_stop_everywhere(session, whole_run)
    for line in lines:
        say(line)
    if lines and not yes and sys.stdin and sys.stdin.isatty():
        say("Stop them? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            say("The job runs on.")
            return 1
    grace = GRACE if grace is None else grace
    here, hosts = stop_everywhere(attempt, grace, whole_run)
    while session.recording and (later := _later_attempt(attempt, session.recording.job_id)):
        attempt = later
        here += stop_everywhere(attempt, grace, whole_run)[0]
    stopped = [words.plural(here, "process", "processes")] * bool(here)
    stopped += [f"the job on {words.plural(hosts, 'host')}"] * bool(hosts)
    say(f"Stopped {', and '.join(stopped)}." if stopped else "The job had already ended.")
    return 0


def _only_job_in(name: Path) -> Attempt:
    """The one that runs, or else the latest."""
    check_readable(run_names.resolved(name))
    latest = Attempt(run_names.attempt_named(name).folder.absolute())
    fellows = JobFinder([latest.run])
    runs = dict.fromkeys([latest.run, *run_names.moved_from(name)])
    running = list(dict.fromkeys(run_names.after_any_move(one) for run in runs for one in JobFinder([run]).running()))
    if len(running) > 1:
        for attempt in running:
            if recording := read_start(attempt.events):
                command = words.shortened(shell_line(recording.started.command or recording.started.watched), 100)
                say(f"dstui stop {quoted(job_name(attempt.run, recording.job_id))}  # {command}")
        raise InputError(f"{len(running)} jobs run in {name}, and none was stopped: choose one of those above")
    if running and running[0] not in (latest, *fellows.of(latest)):
        return running[0]
    return latest


def _later_attempt(attempt: Attempt, job_id: str) -> Attempt | None:
    """The job may have been run again, or its recording may have moved, while the user thought about it."""
    try:
        last = run_names.job_in(Path(job_name(attempt.run, job_id)))
    except InputError:
        return None
    return last if last != attempt else None
