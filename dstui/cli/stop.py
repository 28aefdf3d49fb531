"""`dstui stop`."""

import os
import sys
from pathlib import Path

from dstui.cli.output import say
from dstui.fixes.command import shell_line
from dstui.model import words
from dstui.model.errors import InputError
from dstui.recorder.stop import GRACE, processes_of, stop_job
from dstui.store import run_directory
from dstui.store.discovery import check_readable
from dstui.store.event_file import read_recording


def stop_command(run: Path, yes: bool, grace: float | None) -> int:
    if not os.path.exists(run) and run_directory.is_run_directory(run_directory.runs_folder() / run):
        run = run_directory.runs_folder() / run
    check_readable(run)
    if not run_directory.is_run_directory(run):
        raise InputError(f"{run} is no run directory")
    attempt = run_directory.latest_attempts(run)[0]
    recording = read_recording(attempt.events)
    count = len(processes_of(attempt, recording)) if recording else 0
    if recording and count and not yes and sys.stdin and sys.stdin.isatty():
        job = words.shortened(shell_line(recording.started.command or recording.started.watched), 100)
        say(f"Stop {job} ({words.plural(count, 'process', 'processes')})? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            say("The job runs on.")
            return 1
    stopped = stop_job(attempt, GRACE if grace is None else grace)
    say(f"Stopped {words.plural(stopped, 'process', 'processes')}." if stopped else "The job had already ended.")
    return 0
