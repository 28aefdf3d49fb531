"""This module reads any part of a log of any size, for the viewer."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import IO

from dstui.files.sources import Source

BLOCK = 1 << 16
_OVERLAP = 256  # a text that is searched for may reach into the next block


class Pages:
    """Offsets are those of the decoded text. One that is compressed or in UTF-16 is kept in a temporary file."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.size = 0
        self._spool: IO[bytes] | None = None
        self._searched: dict[tuple[bytes, ...], set[int]] = {}  # by needles, the whole blocks that hold none of them

    def spool(self, data: bytes) -> None:
        with suppress(OSError):
            self._spool = self._spool or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self.size += self._spool.write(data)

    def in_log(self, offset: int) -> int:
        """A saved copy lacks the log's middle, so its offsets differ."""
        copy = self.source.copy
        if not copy or offset <= copy.head:
            return offset
        return offset + copy.tail_at - copy.head

    def in_pages(self, offset: int) -> int:
        copy = self.source.copy
        if not copy or offset <= copy.head:
            return offset
        return max(copy.head, offset - copy.tail_at + copy.head)

    def read(self, start: int, end: int) -> bytes:
        parts = (self._block(number)[0][:BLOCK] for number in range(start // BLOCK, (end - 1) // BLOCK + 1))
        return b"".join(parts)[start % BLOCK :][: end - start]

    def find(self, needles: tuple[bytes, ...], start: int, forwards: bool, tick: Callable[[int], None]) -> int | None:
        """It finds the nearest of these lower-case texts at or after `start`, or before it.

        `tick` is told the bytes passed.
        """
        if needles not in self._searched and len(self._searched) > 8:
            self._searched.clear()
        searched = self._searched.setdefault(needles, set())
        if forwards:
            numbers = range(start // BLOCK, (self.size - 1) // BLOCK + 1)
        else:
            numbers = range((start - 1) // BLOCK, -1, -1)
        for number in numbers:
            if number in searched:
                continue
            _, lowered = self._block(number)
            found = _nearest(needles, lowered, max(0, start - number * BLOCK), forwards)
            if found >= 0:
                return number * BLOCK + found
            # The first block was searched only in part, and a short one may still grow.
            if number != numbers.start and len(lowered) == BLOCK + _OVERLAP:
                searched.add(number)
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


def _nearest(needles: tuple[bytes, ...], block: bytes, start: int, forwards: bool) -> int:
    """It returns -1 if no needle begins in the block. One that begins in the overlap is the next block's."""
    if forwards:
        places = [block.find(needle, start) for needle in needles]
        return min((place for place in places if 0 <= place < BLOCK), default=-1)
    return max(block.rfind(needle, 0, min(start, BLOCK) + len(needle) - 1) for needle in needles)


@lru_cache(maxsize=48)
def _read(pages: Pages, offset: int, length: int) -> tuple[bytes, bytes]:
    """It returns the bytes as they are, and in lower case."""
    data = pages.pread(offset, max(0, length))
    return data, data.lower()
