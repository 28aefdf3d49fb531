"""Append to events.jsonl, and follow it."""

import os
import threading
from contextlib import suppress
from pathlib import Path

from dstui.model.events import Event, Started
from dstui.model.recording import Recording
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


class EventReader:
    def __init__(self, path: Path, processes_only: bool = False) -> None:
        """`processes_only` passes over the bulk of a long recording, so that a signal does not wait for it."""
        self._skipped = (b'{"event":"Sample"', b'{"event":"LogMark"') if processes_only else ()
        self.recording: Recording | None = None
        self._path = path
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
                event = None if line.startswith(self._skipped) else codec.decode(line)
                if event and self.recording:
                    self.recording.apply(event)
                elif isinstance(event, Started):
                    self.recording = Recording(event)
        return self._offset != before


def read_recording(path: Path, processes_only: bool = False) -> Recording | None:
    reader = EventReader(path, processes_only)
    reader.poll()
    return reader.recording


def append_event(path: Path, event: Event) -> None:
    with suppress(OSError):
        writer = EventWriter(path)
        writer.write(event)
        writer.close()
