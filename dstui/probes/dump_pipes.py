"""A byte in a rank's named pipe makes torch's Flight Recorder write its dump. The job goes on as it was."""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress

from dstui.probes import procfs

PIPE_VARIABLE = "TORCH_NCCL_DEBUG_INFO_PIPE_FILE"


def ask_for_dumps(pids: Iterable[int]) -> int:
    """It never blocks, and returns how many ranks were asked."""
    return sum(_ask(pipe) for pid in pids if (pipe := _pipe_of(pid)))


def _pipe_of(pid: int) -> str | None:
    """Only the rank's own descriptor is sure to be its pipe: another job may have made one of that name since."""
    prefix = procfs.environment(pid).get(PIPE_VARIABLE)
    if not prefix:
        return None
    name = re.compile(rf"{re.escape(os.path.basename(prefix))}[0-9]+\.pipe(?: \(deleted\))?")
    descriptors = (f"/proc/{pid}/fd/{number}" for number in procfs.numbered(f"/proc/{pid}/fd"))
    return next((path for path in descriptors if name.fullmatch(os.path.basename(procfs.link(path) or ""))), None)


def _ask(pipe: str) -> bool:
    with suppress(OSError):
        if stat.S_ISFIFO(os.stat(pipe).st_mode):
            with open(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as file:
                return bool(file.write(b"1"))
    return False
