"""`dstui stop`."""

import sys
from pathlib import Path

from dstui.cli.output import say
from dstui.model import words
from dstui.model.errors import InputError
from dstui.recorder.stop import GRACE, stop_job, what_would_stop
from dstui.store import run_directory
from dstui.store.discovery import check_readable


def stop_command(run: Path, yes: bool, grace: float | None) -> int:
    run = run_directory.resolved(run)
    check_readable(run)
    if not run_directory.is_run_directory(run):
        raise InputError(f"{run} is no run directory")
    attempt = run_directory.latest_attempts(run)[0]
    lines = what_would_stop(attempt)
    for line in lines:
        say(line)
    if lines and not yes and sys.stdin and sys.stdin.isatty():
        say("Stop them? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            say("The job runs on.")
            return 1
    stopped = stop_job(attempt, GRACE if grace is None else grace)
    say(f"Stopped {words.plural(stopped, 'process', 'processes')}." if stopped else "The job had already ended.")
    return 0
