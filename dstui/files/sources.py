"""This module decides which bytes stand for each log: the file itself, or the copy in the run directory."""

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
    """A name is relative to the one folder that the user named, or else it is as the user gave it."""
    if len(roots) == 1 and path != roots[0] and path.is_relative_to(roots[0]):
        return str(path.relative_to(roots[0]))
    return str(path)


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
    path = Path(log.moved_to or log.found.path)
    name = _recorded_name(log, Path(recording.started.cwd))
    number = log.found.log
    if not recording.trusted or log.replaced:
        return _saved_copy(attempt, log, name)
    if not recording.ended and (os.path.exists(path) or not log.saved):
        if local or _is_shared(path, log):
            return Source(name, path, number)
        return None
    if not log.saved:
        return Source(name, path, number, end=_recorded_size(log))
    if _still_holds(path, attempt.saved_log(number, log.saved.size), log.saved):
        return Source(name, path, number, end=log.saved.size)
    return _saved_copy(attempt, log, name)


def _recorded_name(log: RecordedLog, cwd: Path) -> str:
    if log.moved_to and log.moved_to.startswith("/proc/"):
        name = display_name(Path(log.found.path), [cwd]) + " (deleted)"
    else:
        name = display_name(Path(log.moved_to or log.found.path), [cwd])
    if log.replaced:
        name += f" (overwritten, copy {log.found.log})"
    return name


def _saved_copy(attempt: Attempt, log: RecordedLog, name: str) -> Source | None:
    if not log.saved:
        return None
    number = log.found.log
    return Source(name, attempt.saved_log(number, log.saved.size), number, copy=log.saved)


def _is_shared(path: Path, log: RecordedLog) -> bool:
    """Another host's path may be a different file here. On a shared file system it has the recorded size."""
    return os.path.exists(path) and size_of(path) >= _recorded_size(log)


def _recorded_size(log: RecordedLog) -> int:
    return log.sizes[-1] if log.sizes else 0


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
