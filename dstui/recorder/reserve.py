"""The disk is shared with the job: console.log always has room to grow, and never takes much of what is free.

A reserve is allocated beyond the file's end, where no other writer can take it, because a write that fails would end
the job. Output beyond console.log's share gives up its middle, because the job may need that room for a checkpoint.
"""

import ctypes
import errno
import os
from collections.abc import Callable
from contextlib import suppress

from dstui.common.words import KIB, MIB
from dstui.probes import clock
from dstui.records.events import Event, OutputDropped
from dstui.rundir.run_directory import Attempt, open_private

_KEEP_SIZE = 1  # the modes of fallocate(2)
_PUNCH_HOLE = 2
_BLOCK = 64 * KIB
_FOR_EVENTS = 128 * KIB
_SMALLEST_RESERVE = 256 * KIB
_LARGEST_RESERVE = 32 * MIB
_HEAD = 128 * KIB  # the start holds the launcher's layout and the printed settings
_SHORTEST_TAIL = 256 * KIB
# These are shares of the room that the job would have without dstui.
_RESERVE_SHARE = 1 / 32
_KEPT_SHARE = 1 / 32
_UNREAD_SHARE = 1 / 4  # for output that a slow reader awaits
_NOTICE = b"\n[dstui: output was given up here, to leave the job its disk]\n"
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
_LIBC = ctypes.CDLL(None, use_errno=True)


class Reserve:
    def __init__(self, attempt: Attempt, write: Callable[[Event], None], dropped_until: int = 0) -> None:
        self.attempt = attempt
        self._write = write
        self._console = open_private(attempt.console, os.O_WRONLY)
        self._events = open_private(attempt.events, os.O_WRONLY)
        self._allocated = {self._console: 0, self._events: 0}  # up to these offsets
        self._dropped_until = max(_HEAD, dropped_until)
        self._last_size = 0
        self._can_drop = not _fallocate(self._console, _KEEP_SIZE | _PUNCH_HOLE, self._size() + _LARGEST_RESERVE, 1)
        self._reserve = _in_blocks(min(_LARGEST_RESERVE, max(_SMALLEST_RESERVE, self._room() * _RESERVE_SHARE)))
        self.renew()

    def renew(self) -> None:
        size = self._size()
        if size < self._last_size:  # truncating frees the reserve too
            self._allocated[self._console] = 0
            self._dropped_until = _HEAD
        self._last_size = size
        if size - self._dropped_until > _SHORTEST_TAIL:
            self._keep_to_its_share(size)
        if not self._allocate(self._console, size, self._reserve):
            self._make_room(size)
            self._allocate(self._console, size, self._reserve)
        self._allocate(self._events, os.fstat(self._events).st_size, _FOR_EVENTS)

    def release(self) -> None:
        """This may be called only when nothing writes any more."""
        with suppress(OSError):
            os.ftruncate(self._console, self._size())

    def _size(self) -> int:
        return os.fstat(self._console).st_size

    def _room(self) -> float:
        space = os.fstatvfs(self._console)
        if not space.f_blocks:  # it does not say
            return float("inf")
        return space.f_bavail * space.f_frsize + os.fstat(self._console).st_blocks * 512

    def _keep_to_its_share(self, size: int) -> None:
        room = self._room()
        kept = max(_SHORTEST_TAIL, room * _KEPT_SHARE)
        if size - self._dropped_until <= kept:
            return
        end = size - max(_SHORTEST_TAIL, kept * 3 / 4)  # with some to spare, or every step would drop a block
        if (passed_on := self._passed_on()) is not None:
            end = min(end, max(passed_on, size - max(self._reserve, room * _UNREAD_SHARE)))
        self._drop_until(end)

    def _make_room(self, size: int) -> None:
        """The disk is full. What a reader awaits goes only when the reserve is nearly used up."""
        end = min(self._dropped_until + 2 * self._reserve, size - _BLOCK)
        passed_on = self._passed_on()
        if passed_on is not None and self._allocated[self._console] - size > self._reserve // 4:
            end = min(end, passed_on)
        self._drop_until(end)

    def _passed_on(self) -> int | None:
        try:
            return int(self.attempt.passed_on.read_bytes() or 0)
        except (OSError, ValueError):
            return None

    def _allocate(self, descriptor: int, size: int, wanted: int) -> bool:
        """It returns False if there is no space. A file system that cannot allocate counts as done."""
        if self._allocated[descriptor] - size > wanted * 3 // 4:
            return True
        if _fallocate(descriptor, _KEEP_SIZE, size, wanted) in _NO_SPACE:
            return False
        self._allocated[descriptor] = size + wanted
        return True

    def _drop_until(self, offset: float) -> None:
        start, end = self._dropped_until, _in_blocks(offset)
        if end <= start or not self._can_drop:
            return
        # The event comes first, so that a reader who meets the hole can already tell it from the job's own NUL bytes.
        self._write(OutputDropped(clock.now(), start, end))
        _fallocate(self._console, _KEEP_SIZE | _PUNCH_HOLE, start, end - start)
        self._dropped_until = end
        if start == _HEAD:
            with suppress(OSError):  # well inside the hole, so that a reader who stands on it also meets NUL bytes
                os.pwrite(self._console, _NOTICE, start + KIB)


def _in_blocks(size: float) -> int:
    return int(size) // _BLOCK * _BLOCK


def _fallocate(descriptor: int, mode: int, offset: int, length: int) -> int:
    """It returns the errno, or 0."""
    call = getattr(_LIBC, "fallocate64", None) or _LIBC.fallocate
    return ctypes.get_errno() if call(descriptor, mode, ctypes.c_int64(offset), ctypes.c_int64(length)) else 0
