"""`dstui stop` ends a recorded job and all its processes."""

from pathlib import Path

from dstui.cli.output import can_ask, confirm, say
from dstui.common import words
from dstui.common.errors import InputError
from dstui.control.everywhere import stop_everywhere, what_would_stop_everywhere
from dstui.control.launch import is_being_run_again, wait_for_a_start_under_way
from dstui.control.resuming import nodes
from dstui.control.stop import GRACE
from dstui.files.discovery import check_readable
from dstui.job.command import quoted, shell_line
from dstui.records.recording import job_name
from dstui.rundir import run_names
from dstui.rundir.event_file import read_start, read_watch
from dstui.rundir.jobs import JobFinder
from dstui.rundir.lineage import later_attempt
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session


def stop_command(name: Path, yes: bool, grace: float | None) -> int:
    named_job = run_names.job_in(name)
    attempt = named_job or _only_job_in(name)
    whole_run = named_job is None
    session = Session(attempt=attempt)
    session.poll(seconds=0)
    lines = what_would_stop_everywhere(session, whole_run)
    for line in lines:
        say(line)
    if lines and not yes and can_ask() and not confirm("Stop them?"):
        say("The job runs on.")
        return 1
    was_to_go_on = is_being_run_again(session) and not session.watch.retried
    if grace is None:
        grace = GRACE
    processes, hosts = stop_everywhere(attempt, grace, whole_run)
    for host in nodes.members(session).values():  # each has a dstui that may just have resumed
        assert host.attempt
        wait_for_a_start_under_way(host.attempt)
        if host is not session.home and (retried := read_watch(host.attempt.watch).retried):
            hosts += stop_everywhere(later_attempt(host.attempt, retried), grace, whole_run)[1]
    while session.recording and (later := _later_attempt(attempt, session.recording.job_id)):
        attempt = later
        processes += stop_everywhere(attempt, grace, whole_run)[0]
    say(_what_was_stopped(processes, hosts, was_to_go_on))
    return 0


def _what_was_stopped(processes: int, hosts: int, was_to_go_on: bool) -> str:
    stopped = []
    if processes:
        stopped.append(words.plural(processes, "process", "processes"))
    if hosts:
        stopped.append(f"the job on {words.plural(hosts, 'host')}")
    if not stopped:
        return "The job had already ended, and will not be run again." if was_to_go_on else "The job had already ended."
    return f"Stopped {', and '.join(stopped)}."


def _only_job_in(name: Path) -> Attempt:
    """It returns the job that runs, or else the latest."""
    check_readable(run_names.resolved(name))
    latest = Attempt(run_names.attempt_named(name).folder.absolute())
    runs = dict.fromkeys([latest.run, *run_names.moved_from(name)])
    found = (attempt for run in runs for attempt in JobFinder([run]).running())
    running = list(dict.fromkeys(map(run_names.after_any_move, found)))
    if not running:
        return latest
    if len(running) > 1:
        _say_how_to_stop_each(running)
        raise InputError(f"{len(running)} jobs run in {name}, and none was stopped: choose one of those above")
    other_hosts = JobFinder([latest.run]).of(latest)
    return latest if running[0] in other_hosts else running[0]


def _say_how_to_stop_each(running: list[Attempt]) -> None:
    for attempt in running:
        if recording := read_start(attempt.events):
            command = words.shortened(shell_line(recording.started.command or recording.started.watched), 100)
            say(f"dstui stop {quoted(job_name(attempt.run, recording.job_id))}  # {command}")


def _later_attempt(attempt: Attempt, job_id: str) -> Attempt | None:
    """The job may have been run again, or its recording may have moved, while the user thought about it."""
    try:
        last = run_names.job_in(Path(job_name(attempt.run, job_id)))
    except InputError:
        return None
    return last if last != attempt else None
