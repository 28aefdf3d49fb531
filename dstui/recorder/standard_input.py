"""This module passes dstui's own standard input on to the job, and gives a rerun the same again."""

import os
import select
import stat
from contextlib import suppress

from dstui.common.errors import InputError
from dstui.probes import procfs
from dstui.records.events import StandardInput


def take_over() -> int | None:
    """It returns a descriptor for the job, for a file or a pipe. A terminal would end the job when it closes."""
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return None
    if not (stat.S_ISREG(mode) or stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
        return None
    descriptor = os.dup(0)
    # A pipe's writer must learn it when the job stops reading, so dstui keeps no copy.
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)
    return descriptor


def describe(descriptor: int | None) -> StandardInput | None:
    """It returns None for an input that holds nothing and never will."""
    if descriptor is None:
        return None
    found = os.fstat(descriptor)
    if stat.S_ISREG(found.st_mode):
        path = procfs.link(f"/proc/self/fd/{descriptor}")
        return StandardInput(True, path, found.st_ino % (1 << 63), os.lseek(descriptor, 0, os.SEEK_CUR))
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    is_empty_and_closed = poller.poll(0) == [(descriptor, select.POLLHUP)]
    return None if is_empty_and_closed else StandardInput(False)


def rewound(first: StandardInput | None, held: int | None) -> int | None:
    """It returns a new descriptor at the place where the first attempt began to read, or raises InputError."""
    if first is None:
        return None
    if not first.is_file:
        raise InputError(
            "its standard input was a pipe, which can be read only once; if it needs none, add < /dev/null"
        )
    descriptor = os.dup(held) if held is not None else _opened_again(first)
    os.lseek(descriptor, first.offset, os.SEEK_SET)
    return descriptor


def _opened_again(first: StandardInput) -> int:
    with suppress(OSError):
        if first.path and os.stat(first.path).st_ino % (1 << 63) == first.inode:
            return os.open(first.path, os.O_RDONLY)
    raise InputError(f"the file that was its standard input is gone or replaced ({first.path})")
