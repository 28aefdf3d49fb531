"""This module notices slow work that prints nothing: writing a checkpoint, or compiling."""

import time
from collections.abc import Sequence

from dstui.job.command_lines import is_unbuffered
from dstui.probes import procfs

COMPILERS = frozenset({"ninja", "nvcc", "cc1plus", "cicc", "ptxas", "hipcc"})
_WRITING = 1 << 20  # bytes a second; a log is far below that


class Work:
    def __init__(self) -> None:
        self._last = (0.0, 0)

    def goes_on(self, pids: Sequence[int], printed: int) -> bool:
        """`printed` bytes of the writes so far were only output."""
        now = time.monotonic()
        then, before = self._last
        written = sum(procfs.counter(f"/proc/{pid}/io", "wchar:") or 0 for pid in pids) - printed
        self._last = now, written
        is_writing = now - then < 5 and written - before > _WRITING * (now - then)
        return is_writing or any(process.name in COMPILERS for process in procfs.with_descendants(list(pids)))


def buffers_output(pid: int) -> bool:
    return not is_unbuffered(procfs.argv(pid)) and not procfs.environment(pid).get("PYTHONUNBUFFERED")
