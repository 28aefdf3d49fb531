"""A tail follows one file by its path."""

import os
import stat
import time
from pathlib import Path
from typing import NamedTuple

from dstui.common.errors import reason

_BLOCK = 1 << 20
_REMEMBERED = 256
_TRUSTED = 2.0  # seconds for which a bare stat is believed


class Replaced(Exception):
    """The file is no longer the one that was read so far."""


class _FileState(NamedTuple):
    inode: int
    size: int
    modified_ns: int


class Tail:
    """It keeps no file open between reads, so that a thousand logs fit under the open-file limit."""

    def __init__(self, path: Path, start: int = 0, end: int | None = None) -> None:
        self.path = path
        self.offset = start
        self.end = end
        self.unread = 0
        self.modified: float | None = None
        self.problem: str | None = None
        self._state: _FileState | None = None
        self._last_bytes = b""
        self._opened_at = time.monotonic()

    def limit(self, end: int | None) -> None:
        if end != self.end:
            self.end = end
            self._state = None

    def skip_to(self, offset: int) -> None:
        self.unread = max(1, self.unread + self.offset - offset)
        self.offset = offset
        self._last_bytes = b""

    def read(self, most: int | None = None) -> bytes:
        """It returns the next block, or nothing at the end."""
        try:
            found = self._stat()
            state = (found.st_ino, found.st_size, found.st_mtime_ns)
            if not stat.S_ISREG(found.st_mode) or (state == self._state and not self.unread):
                return b""
            data = self._read_on(most or _BLOCK - self.offset % _BLOCK, found)
        except OSError as error:
            self.problem = reason(error)
            self.unread = 0
            self._state = None
            return b""
        self.problem = None
        self.modified = found.st_mtime
        self._state = _FileState(*state)
        self.offset += len(data)
        self._last_bytes = (self._last_bytes + data[-_REMEMBERED:])[-_REMEMBERED:]
        end = min(found.st_size, self.end or found.st_size)
        self.unread = max(0, end - self.offset) if data else 0
        return data

    def _stat(self) -> os.stat_result:
        """NFS answers a bare stat from its cache for up to a minute, and asks the server when the file is opened."""
        found, now = self.path.stat(), time.monotonic()
        if now - self._opened_at < _TRUSTED or not stat.S_ISREG(found.st_mode):  # opening a pipe disturbs its writer
            return found
        self._opened_at = now
        with self.path.open("rb", buffering=0) as file:
            return os.fstat(file.fileno())

    def _read_on(self, size: int, found: os.stat_result) -> bytes:
        if self.end is not None:
            size = max(0, min(size, self.end - self.offset))
        with self.path.open("rb") as file:
            # A rerun can truncate the file and outgrow our offset between two polls.
            file.seek(self.offset - len(self._last_bytes))
            before = file.read(len(self._last_bytes))
            if before != self._last_bytes and not self._was_given_up(before, found):
                raise Replaced
            return file.read(size)

    def _was_given_up(self, before: bytes, found: os.stat_result) -> bool:
        """The bytes before the offset have turned into a hole, and the file is still the same."""
        if len(before) != _REMEMBERED or not self._state or found.st_size < self._state.size:
            return False
        return self._state.inode == found.st_ino and b"\0" in before
