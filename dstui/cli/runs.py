"""This module has `dstui list`, `dstui status` and `dstui prune`."""

import json
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from dstui.cli.output import STDOUT, can_ask, confirm, say, write_line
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
    shown = [_entry_named(run)] if run else _most_urgent_first()
    if not shown:
        write_line(STDOUT, "no job")
        return 0
    status = shown[0].status
    line = " ".join([state_word(status).upper(), *facts(status)])
    if len(shown) > 1:
        line += f" (+{len(shown) - 1} more)"
    # tmux reads # in a command's output as markup.
    write_line(STDOUT, one_line(line).replace("#", ""))
    return 0


def _entry_named(run: Path) -> Entry:
    attempt = run_names.attempt_named(run)
    recording = read_recording(attempt.events, processes_only=True)
    if not recording:
        raise InputError(f"the recording in {attempt.run} is empty or damaged")
    return entry_of(attempt, recording)


def _most_urgent_first() -> list[Entry]:
    """It returns the running jobs, or else the latest run."""
    found = entries(most_finished=1)
    running = [entry for entry in found if entry.alive]
    return sorted(running, key=_urgency, reverse=True) or found[:1]


def _urgency(entry: Entry) -> int:
    """A failure counts for more than warnings."""
    urgency = 0
    if entry.status.cause:
        urgency += 2
    if entry.status.warnings:
        urgency += 1
    return urgency


def prune_command(days: float, yes: bool) -> int:
    folder = run_directory.runs_folder()
    old = [entry for entry in entries() if _can_be_pruned(entry, folder, days)]
    if not old:
        say(f"No finished run in {folder} is older than {days:g} days.")
        return 0
    _print(old)
    runs = [entry.run for entry in old if entry.run]
    size = words.size(sum(map(_size_of, runs)))
    if not yes:
        if not can_ask():
            say(f"Nothing was deleted. With --yes, these go ({size}).")
            return 0
        if not confirm(f"Delete {words.plural(len(runs), 'run')} ({size})?"):
            say("Nothing was deleted.")
            return 0
    _delete(runs)
    _delete_dead_links(folder)
    say(f"Deleted {words.plural(len(runs), 'run')} ({size}).")
    return 0


def _can_be_pruned(entry: Entry, folder: Path, days: float) -> bool:
    if not entry.run or entry.run.parent != folder:
        return False
    return _is_done(entry.run) and time.time() - entry.last_time >= days * 86_400


def _size_of(run: Path) -> int:
    return sum(path.lstat().st_size for path in run.rglob("*"))


def _delete(runs: list[Path]) -> None:
    for run in runs:
        try:
            shutil.rmtree(run)
        except OSError as error:
            raise InputError(f"cannot delete {run}: {reason(error)}", exit_status=1) from error


def _delete_dead_links(folder: Path) -> None:
    for link in folder.iterdir():
        with suppress(OSError):
            if link.is_symlink() and not link.exists():
                link.unlink()


def _is_done(run: Path) -> bool:
    """A run is done when it has ended on every host, and no process is left that `dstui stop` would need it for."""
    if JobFinder([run]).running():
        return False
    for attempt in run_directory.latest_attempts(run):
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
    """It returns the name as the other commands take it."""
    if not entry.run:
        return f"--pid {entry.pid}"
    run = entry.run.name if entry.run.parent == run_directory.runs_folder() else str(entry.run)
    return job_name(run, entry.job_id) if entry.shares_its_run and entry.job_id else run


def _record(entry: Entry) -> dict[str, object]:
    return {
        "run": str(entry.run) if entry.run else None,
        "job": entry.job_id,
        "pid": entry.pid,
        "host": entry.host,
        "began": datetime.fromtimestamp(entry.began).astimezone().isoformat(timespec="seconds"),
        "command": entry.command,
        "outcome": entry.status.outcome,
        "cause": entry.status.cause,
        "summary": entry.status.summary,
        "step": entry.status.step,
    }
