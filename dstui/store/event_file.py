"""Append to events.jsonl and watch.jsonl, and follow them."""

import os
import threading
from contextlib import suppress
from pathlib import Path

from dstui.model.events import Event, Started
from dstui.model.recording import Recording
from dstui.model.watch import Watch
from dstui.store import codec


class EventWriter:
    """Never raises after it has opened: a full disk costs events, not the recorder."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        self._lock = threading.Lock()
        size = os.fstat(self._descriptor).st_size
        self._torn = size > 0 and os.pread(self._descriptor, 1, size - 1) != b"\n"

    def write(self, event: Event) -> None:
        with self._lock, suppress(OSError):
            data = b"\n" * self._torn + codec.encode(event)
            self._torn = os.write(self._descriptor, data) < len(data)

    def close(self) -> None:
        os.close(self._descriptor)


class _Follower:
    def __init__(self, path: Path, skipped: tuple[bytes, ...] = ()) -> None:
        self._path, self._skipped = path, skipped
        self._offset = 0

    def poll(self) -> bool:
        """Read what is new, and say whether there was anything."""
        before = self._offset
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                if not line.startswith(self._skipped) and (event := codec.decode(line)):
                    self._apply(event)
        return self._offset != before

    def _apply(self, event: Event) -> None:
        raise NotImplementedError


class EventReader(_Follower):
    def __init__(self, path: Path, processes_only: bool = False) -> None:
        """`processes_only` passes over the bulk of a long recording, so that a signal does not wait for it."""
        super().__init__(path, (b'{"event":"Sample"', b'{"event":"LogMark"') if processes_only else ())
        self.recording: Recording | None = None

    def _apply(self, event: Event) -> None:
        if self.recording:
            self.recording.apply(event)
        elif isinstance(event, Started):
            self.recording = Recording(event)


class WatchReader(_Follower):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.watch = Watch()

    def _apply(self, event: Event) -> None:
        self.watch.apply(event)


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
