"""`dstui list`, `dstui status` and `dstui prune`."""

import json
import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from dstui.cli.output import STDOUT, say, write_line
from dstui.common import words
from dstui.common.errors import InputError, reason
from dstui.common.text import one_line
from dstui.control.listing import Entry, entries, entry_of
from dstui.control.stop import processes_of
from dstui.records.recording import job_name
from dstui.report.as_json import SCHEMA
from dstui.report.one_line import facts, state_word
from dstui.rundir import run_directory, run_names
from dstui.rundir.event_file import read_recording, read_watch
from dstui.rundir.jobs import JobFinder
from dstui.rundir.liveness import is_watched

NOTHING = "No running job and no recorded run. Start one with `dstui -- deepspeed ...`, or try `dstui demo`."


def list_command(as_json: bool, most_finished: int | None = None) -> int:
    found = entries(most_finished)
    if as_json:
        write_line(STDOUT, json.dumps({"schema": SCHEMA, "runs": list(map(_record, found))}, indent=2))
    elif found:
        _print(found)
    else:
        write_line(STDOUT, NOTHING)
    return 0


def status_command(run: Path | None) -> int:
    if run:
        attempt = run_names.attempt_named(run)
        if not (recording := read_recording(attempt.events, processes_only=True)):
            raise InputError(f"the recording in {attempt.run} is empty or damaged")
        shown = [entry_of(attempt, recording)]
    else:
        found = entries(most_finished=1)
        shown = (
            sorted(
                (entry for entry in found if entry.alive),
                key=lambda entry: (not entry.status.cause, not entry.status.warnings),
            )
            or found[:1]
        )
    line = " ".join([state_word(shown[0].status).upper(), *facts(shown[0].status)]) if shown else "no job"
    # tmux reads # in a command's output as markup.
    write_line(STDOUT, one_line(line + f" (+{len(shown) - 1} more)" * (len(shown) > 1)).replace("#", ""))
    return 0


def prune_command(days: float, yes: bool) -> int:
    folder = run_directory.runs_folder()
    old = [
        entry
        for entry in entries()
        if entry.run
        and entry.run.parent == folder
        and _is_done(entry)
        and time.time() - entry.last_time >= days * 86_400
    ]
    if not old:
        say(f"No finished run in {folder} is older than {days:g} days.")
        return 0
    _print(old)
    size = words.size(sum(path.lstat().st_size for entry in old if entry.run for path in entry.run.rglob("*")))
    if not yes and not (sys.stdin and sys.stdin.isatty()):
        say(f"Nothing was deleted. With --yes, these go ({size}).")
        return 0
    if not yes:
        say(f"Delete {words.plural(len(old), 'run')} ({size})? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            say("Nothing was deleted.")
            return 0
    for run in filter(None, (entry.run for entry in old)):
        try:
            shutil.rmtree(run)
        except OSError as error:
            raise InputError(f"cannot delete {run}: {reason(error)}", exit_status=1) from error
    for link in folder.iterdir():
        with suppress(OSError):
            if link.is_symlink() and not link.exists():
                link.unlink()
    say(f"Deleted {words.plural(len(old), 'run')} ({size}).")
    return 0


def _is_done(entry: Entry) -> bool:
    """On every host, and with no process left that `dstui stop` would need the recording for."""
    assert entry.run
    if JobFinder([entry.run]).running():
        return False
    for attempt in run_directory.latest_attempts(entry.run):
        recording = read_recording(attempt.events, processes_only=True)
        if recording and (
            entry_of(attempt, recording).alive
            or processes_of(attempt, recording)
            or is_watched(read_watch(attempt.watch))
        ):
            return False
    return True


def _print(found: Sequence[Entry]) -> None:
    rows = [
        (
            _name(entry),
            f"{datetime.fromtimestamp(entry.began):%m-%d %H:%M}",
            state_word(entry.status),
            ", ".join(facts(entry.status)) if entry.run else "not recorded",
        )
        for entry in found
    ]
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    for row, entry in zip(rows, found, strict=True):
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        write_line(STDOUT, one_line("  ".join([*cells, words.shortened(entry.command, 80)])))


def _name(entry: Entry) -> str:
    """As the other commands take it."""
    if not entry.run:
        return f"--pid {entry.pid}"
    run = entry.run.name if entry.run.parent == run_directory.runs_folder() else str(entry.run)
    return job_name(run, entry.job_id) if entry.shares_its_run and entry.job_id else run


def _record(entry: Entry) -> dict[str, object]:
    status, began = entry.status, datetime.fromtimestamp(entry.began).astimezone().isoformat(timespec="seconds")
    record: dict[str, object] = {
        "run": entry.run and str(entry.run),
        "job": entry.job_id,
        "pid": entry.pid,
        "host": entry.host,
        "began": began,
    }
    return record | {
        "command": entry.command,
        "outcome": status.outcome,
        "cause": status.cause,
        "summary": status.summary,
        "step": status.step,
    }
