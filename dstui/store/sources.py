"""Decide which bytes stand for each log: the file itself, or the copy in the run directory."""

import os
from dataclasses import dataclass
from pathlib import Path

from dstui.model.events import LogSaved
from dstui.model.recording import CONSOLE_NAME, RecordedLog, Recording
from dstui.store.run_directory import Attempt


@dataclass(frozen=True)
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
    return sources


def _source(attempt: Attempt, recording: Recording, log: RecordedLog, local: bool) -> Source | None:
    path, number, saved = Path(log.found.path), log.found.log, log.saved
    name = display_name(path, [Path(recording.started.cwd)])
    if log.replaced:
        name += f" (overwritten, copy {number})"
    if not recording.ended and not log.replaced and (os.path.exists(path) or not saved):
        # Another machine's path may be a different file here. On a shared file system it has the recorded size.
        return Source(name, path, number) if local or _size(path) >= max(log.sizes[-1:], default=0) else None
    if not saved:
        return None if log.replaced else Source(name, path, number, end=max(log.sizes[-1:], default=0))
    copy = attempt.saved_log(number, saved.size)
    if not log.replaced and _still_holds(path, copy, saved):
        return Source(name, path, number, end=saved.size)
    return Source(name, copy, number, copy=saved)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return -1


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
