"""Read any part of a log of any size, for the viewer."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import IO

from dstui.files.sources import Source

BLOCK, _OVERLAP = 1 << 16, 256


class Pages:
    """Offsets are those of the decoded text. One that is compressed or in UTF-16 is kept in a temporary file."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.size = 0
        self._spool: IO[bytes] | None = None
        self._barren: dict[tuple[bytes, ...], set[int]] = {}  # the whole blocks that hold none of these

    def spool(self, data: bytes) -> None:
        with suppress(OSError):
            self._spool = self._spool or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self.size += self._spool.write(data)

    def in_log(self, offset: int) -> int:
        """A saved copy lacks the log's middle, so its offsets differ."""
        copy = self.source.copy
        return offset + copy.tail_at - copy.head if copy and offset > copy.head else offset

    def in_pages(self, offset: int) -> int:
        copy = self.source.copy
        return max(copy.head, offset - copy.tail_at + copy.head) if copy and offset > copy.head else offset

    def read(self, start: int, end: int) -> bytes:
        parts = (self._block(number)[0][:BLOCK] for number in range(start // BLOCK, (end - 1) // BLOCK + 1))
        return b"".join(parts)[start % BLOCK :][: end - start]

    def find(self, needles: tuple[bytes, ...], start: int, forwards: bool, tick: Callable[[int], None]) -> int | None:
        """The nearest of these lower-case texts at or after `start`, or before it. `tick` is told the bytes passed."""
        if needles not in self._barren and len(self._barren) > 8:
            self._barren.clear()
        barren, size = self._barren.setdefault(needles, set()), self.size
        first = (start - (not forwards)) // BLOCK
        for number in range(first, (size - 1) // BLOCK + 1) if forwards else range(first, -1, -1):
            if number in barren:
                continue
            text, inside = self._block(number)[1], max(0, start - number * BLOCK)
            if forwards:
                found = min((at for needle in needles if 0 <= (at := text.find(needle, inside)) < BLOCK), default=-1)
            else:
                found = max(text.rfind(needle, 0, min(inside, BLOCK) + len(needle) - 1) for needle in needles)
            if found >= 0:
                return number * BLOCK + found
            if number != first and len(text) == BLOCK + _OVERLAP:
                barren.add(number)
            tick(BLOCK)
        return None

    def _block(self, number: int) -> tuple[bytes, bytes]:
        return _read(self, number * BLOCK, min(BLOCK + _OVERLAP, self.size - number * BLOCK))

    def pread(self, offset: int, length: int) -> bytes:
        with suppress(OSError):
            if self._spool:
                return os.pread(self._spool.fileno(), length, offset)
            descriptor = os.open(self.source.path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                return os.pread(descriptor, length, offset)
            finally:
                os.close(descriptor)
        return b""


@lru_cache(maxsize=48)
def _read(pages: Pages, offset: int, length: int) -> tuple[bytes, bytes]:
    """As it is, and in lower case."""
    data = pages.pread(offset, max(0, length))
    return data, data.lower()
