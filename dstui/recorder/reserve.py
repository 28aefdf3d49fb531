"""Keep room for the job's output. A write that fails for want of space is the one way in which dstui could end a job.

The reserve is allocated inside console.log, beyond its end, where no other writer on the disk can take it. When it
cannot be renewed, the middle of the output gives up its blocks.
"""

import ctypes
import errno
import os
from collections.abc import Callable
from contextlib import suppress

from dstui.model.events import Event, OutputDropped
from dstui.model.words import MIB
from dstui.probes import clock
from dstui.store.run_directory import Attempt, open_private

_KEEP_SIZE, _PUNCH_HOLE = 1, 2
_MOST, _FOR_EVENTS, _BLOCK = 32 * MIB, MIB // 8, 1 << 16
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
_LIBC = ctypes.CDLL(None, use_errno=True)


class Reserve:
    def __init__(self, attempt: Attempt, write: Callable[[Event], None]) -> None:
        self._write = write
        self._files = {
            open_private(path, os.O_WRONLY): 0 for path in (attempt.console, attempt.events)
        }  # allocated up to
        self._console = next(iter(self._files))
        space = os.fstatvfs(self._console)
        self._size = min(_MOST, max(4 * _BLOCK, space.f_bavail * space.f_frsize // 8)) // _BLOCK * _BLOCK
        self._dropped_until = self._size // 4 // _BLOCK * _BLOCK
        self._last_size = 0
        self.renew()

    def renew(self) -> None:
        for descriptor, until in self._files.items():
            size, wanted = os.fstat(descriptor).st_size, self._size if descriptor == self._console else _FOR_EVENTS
            was_cut = descriptor == self._console and size < self._last_size  # truncating frees the reserve too
            self._last_size = size if descriptor == self._console else self._last_size
            if until - size > wanted * 3 // 4 and not was_cut:
                continue
            problem = _fallocate(descriptor, _KEEP_SIZE, size, wanted)
            if problem in _NO_SPACE and descriptor == self._console and self._drop_the_middle(size):
                problem = _fallocate(descriptor, _KEEP_SIZE, size, wanted)
            if problem not in _NO_SPACE:  # done, or not possible on this file system
                self._files[descriptor] = size + wanted

    def release(self) -> None:
        """Only when nothing writes any more."""
        with suppress(OSError):
            os.ftruncate(self._console, os.fstat(self._console).st_size)

    def _drop_the_middle(self, size: int) -> bool:
        start = self._dropped_until
        end = min(start + 2 * self._size, size - self._size // 4) // _BLOCK * _BLOCK
        if end <= start or _fallocate(self._console, _KEEP_SIZE | _PUNCH_HOLE, start, end - start):
            return False
        self._dropped_until = end
        self._write(OutputDropped(clock.now(), start, end))
        return True


def _fallocate(descriptor: int, mode: int, offset: int, length: int) -> int:
    """The errno, or 0."""
    call = getattr(_LIBC, "fallocate64", None) or _LIBC.fallocate
    return ctypes.get_errno() if call(descriptor, mode, ctypes.c_int64(offset), ctypes.c_int64(length)) else 0
