"""Decide which bytes stand for each log: the file itself, or the copy in the run directory."""

import os
from pathlib import Path

from dstui.common.frozen import frozen
from dstui.records.events import LogSaved
from dstui.records.recording import CONSOLE_NAME, RecordedLog, Recording
from dstui.rundir.run_directory import Attempt


@frozen
class Source:
    name: str
    path: Path
    log: int | None = None  # its number in the recording
    end: int | None = None  # what follows belongs to a later run
    copy: LogSaved | None = None  # set when `path` is a saved head and tail


def display_name(path: Path, roots: list[Path]) -> str:
    """Relative to the folder that the user named, or as the user gave it."""
    folders = [root for root in roots if root != path and path.is_relative_to(root)]
    return str(path.relative_to(folders[0])) if len(roots) == 1 and folders else str(path)


def recorded_sources(attempt: Attempt, recording: Recording, local: bool) -> list[Source]:
    sources = []
    for number, log in recording.logs.items():
        if log.found.path == CONSOLE_NAME and not log.replaced:
            sources.append(Source(CONSOLE_NAME, attempt.console, number))
        elif source := _source(attempt, recording, log, local):
            sources.append(source)
    return [source for source in sources if recording.trusted or _lies_in(attempt, source.path)]


def _lies_in(attempt: Attempt, path: Path) -> bool:
    return os.path.realpath(path) == os.path.join(os.path.realpath(attempt.run), *attempt.folder.parts[-3:], path.name)


def _source(attempt: Attempt, recording: Recording, log: RecordedLog, local: bool) -> Source | None:
    path, number, saved = Path(log.moved_to or log.found.path), log.found.log, log.saved
    was_deleted = bool(log.moved_to and log.moved_to.startswith("/proc/"))
    name = (
        display_name(Path(log.found.path) if was_deleted else path, [Path(recording.started.cwd)])
        + " (deleted)" * was_deleted
    )
    if log.replaced:
        name += f" (overwritten, copy {number})"
    if not recording.trusted:
        return Source(name, attempt.saved_log(number, saved.size), number, copy=saved) if saved else None
    if not recording.ended and not log.replaced and (os.path.exists(path) or not saved):
        # Another machine's path may be a different file here. On a shared file system it has the recorded size.
        return (
            Source(name, path, number)
            if local or (os.path.exists(path) and size_of(path) >= max(log.sizes[-1:], default=0))
            else None
        )
    if not saved:
        return None if log.replaced else Source(name, path, number, end=max(log.sizes[-1:], default=0))
    copy = attempt.saved_log(number, saved.size)
    if not log.replaced and _still_holds(path, copy, saved):
        return Source(name, path, number, end=saved.size)
    return Source(name, copy, number, copy=saved)


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _still_holds(path: Path, copy: Path, saved: LogSaved) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(saved.head)
            file.seek(saved.tail_at)
            return head + file.read(saved.size - saved.tail_at) == copy.read_bytes()
    except OSError:
        return False
