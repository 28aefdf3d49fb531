"""This module reads new kernel messages about kills, crashes and GPUs."""

import os
import re

from dstui.common.errors import reason

_WANTED = re.compile(r"ut of memory: Kill|oom-kill:|segfault at|traps: |NVRM: Xid")


class KernelLog:
    def __init__(self) -> None:
        self.problem: str | None = None
        self._descriptor: int | None = None
        try:
            self._descriptor = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
            os.lseek(self._descriptor, 0, os.SEEK_END)
        except OSError as error:
            self._descriptor = None
            self.problem = reason(error)

    def new_lines(self) -> list[str]:
        if self._descriptor is None:
            return []
        lines = []
        for _ in range(2000):
            try:
                record = os.read(self._descriptor, 8192)
            except BrokenPipeError:  # the ring overwrote a record; the next read goes on
                continue
            except OSError:
                break
            if not record:
                break
            text = record.decode(errors="replace").partition(";")[2].partition("\n")[0]
            if _WANTED.search(text):
                lines.append(text)
        return lines
