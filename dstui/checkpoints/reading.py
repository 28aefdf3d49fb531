"""This module opens a checkpoint's files, which may be anything: a pipe, a device, or half a terabyte."""

import errno
import os
import stat
from typing import BinaryIO


def opened(path: str) -> BinaryIO:
    """It raises OSError. A pipe is not even opened, since that would wake its writer."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(errno.EINVAL, "it is no regular file")
    return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")


def start_of(path: str, count: int) -> bytes:
    with opened(path) as file:
        return file.read(min(count, size_of(file)))


def end_of(file: BinaryIO, count: int) -> bytes:
    file.seek(max(0, size_of(file) - count))
    return file.read(count)


def size_of(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size
