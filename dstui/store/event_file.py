"""Append to events.jsonl and watch.jsonl, and follow them."""

import os
import stat
import threading
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from dstui.model.events import Event, Sample, Started
from dstui.model.recording import Recording
from dstui.model.watch import Watch
from dstui.store import codec
from dstui.store.seal import is_sealed

_LONGEST_LINE = 1 << 22


class EventWriter:
    """Never raises after it has opened: a full disk costs events, not the recorder."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        self._lock = threading.Lock()
        size = os.fstat(self._descriptor).st_size
        self._torn = size > 0 and os.pread(self._descriptor, 1, size - 1) != b"\n"

    def write(self, event: Event) -> None:
        with self._lock, suppress(OSError):
            data = b"\n" * self._torn + codec.encode(event)
            self._torn = os.write(self._descriptor, data) < len(data)

    def close(self) -> None:
        os.close(self._descriptor)


def recent_files(events: Path) -> tuple[Path, Path]:
    """The older and the newer of those that hold the last minutes' samples."""
    return events.with_name("recent.1.jsonl"), events.with_name("recent.jsonl")


class _Lines:
    """The events that are new in a file since the last look. A file that was replaced is read from its start."""

    def __init__(self, path: Path, skipped: tuple[bytes, ...] = ()) -> None:
        self.offset = 0  # of the end of the last event given
        self._path, self._skipped = path, skipped
        self._inode = 0

    def new(self) -> Iterator[tuple[int, Event]]:
        """Each with its offset."""
        with suppress(OSError):
            found = self._path.stat()
            if not stat.S_ISREG(found.st_mode) or (found.st_ino, found.st_size) == (self._inode, self.offset):
                return
            if found.st_ino != self._inode or found.st_size < self.offset:
                self._inode, self.offset = found.st_ino, 0
            with self._path.open("rb") as file:
                file.seek(self.offset)
                while (line := file.readline(_LONGEST_LINE)).endswith(b"\n") or len(line) == _LONGEST_LINE:
                    self.offset += len(line)
                    if not line.startswith(self._skipped) and (event := codec.decode(line)):
                        yield self.offset - len(line), event


class EventReader:
    def __init__(self, path: Path, processes_only: bool = False) -> None:
        """`processes_only` passes over the bulk of a long recording, so that a signal does not wait for it."""
        self.recording: Recording | None = None
        self._path = path
        self._lines = _Lines(path, (b'{"event":"Sample"', b'{"event":"LogMark"') if processes_only else ())
        self._recent = [] if processes_only else list(map(_Lines, recent_files(path)))
        self._times, self._offsets = array("d"), array("q")  # of the samples

    def poll(self) -> bool:
        """Read what is new, and say whether there was anything."""
        changed = False
        for offset, event in self._lines.new():
            changed = True
            if isinstance(event, Sample) and event.time > (self._times[-1] if self._times else 0):
                self._times.append(event.time)
                self._offsets.append(offset)
            if self.recording:
                self.recording.apply(event)
            elif isinstance(event, Started):
                self.recording = Recording(event, is_sealed(self._path.parent, event.seal))
        for _, event in chain.from_iterable(lines.new() for lines in self._recent):
            if self.recording:
                self.recording.apply(event)
                changed = True
        del self._recent[:-1]  # what moves into the older file has been read in the newer
        return changed

    def sample_at(self, time: float) -> Sample | None:
        """The one that covers this moment. Old samples are not kept in memory."""
        if self.recording and (near := [one for one in self.recording.samples if time - 3 < one.time <= time]):
            return near[-1]
        index = min(bisect_left(self._times, time - 1), len(self._times) - 1)
        with suppress(OSError, IndexError), self._path.open("rb") as file:
            file.seek(self._offsets[index])
            found = codec.decode(file.readline(_LONGEST_LINE))
            return (
                found if isinstance(found, Sample) and found.time - found.span - 3 <= time <= found.time + 3 else None
            )
        return None


class WatchReader:
    def __init__(self, path: Path) -> None:
        self.watch = Watch()
        self._lines = _Lines(path)

    def poll(self) -> bool:
        before = self._lines.offset
        for _, event in self._lines.new():
            self.watch.apply(event)
        return self._lines.offset != before


def read_watch(path: Path) -> Watch:
    reader = WatchReader(path)
    reader.poll()
    return reader.watch


def read_recording(path: Path, processes_only: bool = False) -> Recording | None:
    reader = EventReader(path, processes_only)
    reader.poll()
    return reader.recording


def append_event(path: Path, event: Event) -> None:
    with suppress(OSError):
        writer = EventWriter(path)
        writer.write(event)
        writer.close()
