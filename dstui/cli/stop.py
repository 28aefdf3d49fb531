"""`dstui stop`."""

import sys
from pathlib import Path

from dstui.cli.output import say
from dstui.model import words
from dstui.model.errors import InputError
from dstui.recorder.everywhere import stop_everywhere, what_would_stop_everywhere
from dstui.recorder.stop import GRACE
from dstui.session.session import Session
from dstui.store import run_directory
from dstui.store.discovery import check_readable
from dstui.store.fellows import first_attempt


def stop_command(run: Path, yes: bool, grace: float | None) -> int:
    run = run_directory.resolved(run)
    check_readable(run)
    if not run_directory.is_run_directory(run):
        raise InputError(f"{run} is no run directory")
    attempt = first_attempt(run)
    session = Session(attempt=attempt)
    session.poll(seconds=0)
    lines = what_would_stop_everywhere(session)
    for line in lines:
        say(line)
    if lines and not yes and sys.stdin and sys.stdin.isatty():
        say("Stop them? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            say("The job runs on.")
            return 1
    here, hosts = stop_everywhere(attempt, GRACE if grace is None else grace)
    stopped = [words.plural(here, "process", "processes")] * bool(here)
    stopped += [f"the job on {words.plural(hosts, 'host')}"] * bool(hosts)
    say(f"Stopped {', and '.join(stopped)}." if stopped else "The job had already ended.")
    return 0
