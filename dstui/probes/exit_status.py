"""The exit status of a process that is not our child, and signals that cannot hit a reused pid."""

import fcntl
import os
import struct
import sys
from contextlib import suppress

from dstui.model.events import ProcessId
from dstui.probes import procfs

_PIDFD_GET_INFO, _INFO_SIZE, _WANT_EXIT, _STATUS_OFFSET = 0xC040FF0B, 64, 8, 60
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434


def open_pidfd(process: ProcessId) -> int | None:
    """None before Linux 5.3, under a strict seccomp profile, or when the process is gone."""
    descriptor = _syscall(_PIDFD_OPEN, process.pid, 0)
    if descriptor < 0:
        return None
    if procfs.identify(process.pid) != process:
        os.close(descriptor)
        return None
    return descriptor


def read_status(process: ProcessId, pidfd: int | None) -> int | None:
    """/proc has it until the parent reaps the process. Recent kernels give it through the pidfd afterwards."""
    found = procfs.stat(process.pid)
    # Field 52 reads 0 for another user's process, which must not pass for success.
    if found and found.id == process and found.dead and found.wait_status is not None and _is_ours(process.pid):
        return launcher_style(found.wait_status)
    if pidfd is None:
        return None
    info = bytearray(struct.pack("Q", _WANT_EXIT).ljust(_INFO_SIZE, b"\0"))
    try:
        fcntl.ioctl(pidfd, _PIDFD_GET_INFO, info)
    except OSError:
        return None
    known = struct.unpack_from("Q", info)[0] & _WANT_EXIT
    return launcher_style(struct.unpack_from("i", info, _STATUS_OFFSET)[0]) if known else None


def launcher_style(wait_status: int) -> int:
    return -os.WTERMSIG(wait_status) if os.WIFSIGNALED(wait_status) else os.WEXITSTATUS(wait_status)


def send_signal(process: ProcessId, number: int) -> None:
    pidfd = open_pidfd(process)
    is_sent = False
    if pidfd is not None:
        is_sent = _syscall(_PIDFD_SEND_SIGNAL, pidfd, number, 0, 0) == 0
        os.close(pidfd)
    if not is_sent and procfs.alive(process):
        with suppress(OSError):
            os.kill(process.pid, number)


def _syscall(*numbers: int) -> int:
    """-1 on failure. A Python that was built for old systems, as conda's is, has no `os.pidfd_open`."""
    if sys.platform != "linux":
        return -1
    import ctypes

    return int(ctypes.CDLL(None).syscall(*map(ctypes.c_long, numbers)))


def _is_ours(pid: int) -> bool:
    return os.geteuid() == 0 or f"\nUid:\t{os.geteuid()}\t" in (procfs.read(f"/proc/{pid}/status") or "")
