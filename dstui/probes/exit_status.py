"""This module reads the exit status of any process, and sends signals that cannot hit a reused pid."""

import fcntl
import os
import struct
import sys
from contextlib import suppress
from functools import cache

from dstui.probes import procfs
from dstui.records.events import ProcessId

_PIDFD_GET_INFO = 0xC040FF0B  # an ioctl, which fills in a struct pidfd_info
_INFO_SIZE = 64
_WANT_EXIT = 8
_STATUS_OFFSET = 60
_PIDFD_SEND_SIGNAL = 424  # the numbers of system calls
_PIDFD_OPEN = 434


def open_pidfd(process: ProcessId) -> int | None:
    """It returns None before Linux 5.3, under a strict seccomp profile, or when the process is gone."""
    descriptor = _syscall(_PIDFD_OPEN, process.pid, 0)
    if descriptor < 0:
        return None
    if procfs.identify(process.pid) != process:
        os.close(descriptor)
        return None
    return descriptor


def read_status(process: ProcessId, pidfd: int | None) -> int | None:
    """It returns None while the process runs, and where no source can be believed."""
    for status in (_status_of_child(process), _status_in_pidfd(pidfd)):
        if status is not None:
            return status
    return _status_in_proc(process)


@cache
def proc_shows_statuses() -> bool:
    """gVisor shows 0 for every process. The first call tries it on a child, so make it before reaping any."""
    try:
        pid = os.posix_spawn("/bin/sh", ["sh", "-c", "exit 3"], {})
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        found = procfs.stat(pid)
        os.waitpid(pid, 0)
    except OSError:
        return False
    return found is not None and bool(found.wait_status)


def _status_of_child(process: ProcessId) -> int | None:
    """The child stays a zombie."""
    try:
        ended = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except OSError:
        return None
    if ended is None or procfs.identify(process.pid) != process:
        return None
    return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status


def _status_in_pidfd(pidfd: int | None) -> int | None:
    """Recent kernels have it there once the parent has reaped the process."""
    if pidfd is None:
        return None
    info = bytearray(struct.pack("Q", _WANT_EXIT).ljust(_INFO_SIZE, b"\0"))
    try:
        fcntl.ioctl(pidfd, _PIDFD_GET_INFO, info)
    except OSError:
        return None
    known = struct.unpack_from("Q", info)[0] & _WANT_EXIT
    return launcher_style(struct.unpack_from("i", info, _STATUS_OFFSET)[0]) if known else None


def _status_in_proc(process: ProcessId) -> int | None:
    """It is there until the parent reaps the process. A 0 also stands for "not allowed" and "not supported"."""
    may_inspect = _may_inspect(process.pid)  # first, because a process that is gone would pass too
    found = procfs.stat(process.pid)
    if not found or found.id != process or not found.dead or found.wait_status is None:
        return None
    if found.wait_status == 0 and not (may_inspect and proc_shows_statuses()):
        return None
    return launcher_style(found.wait_status)


def _may_inspect(pid: int) -> bool:
    """The kernel guards the status and this link by the same check, which even root fails without CAP_SYS_PTRACE."""
    try:
        os.readlink(f"/proc/{pid}/exe")
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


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
    """It returns -1 on failure. A Python that was built for old systems, as conda's is, has no `os.pidfd_open`."""
    if sys.platform != "linux":
        return -1
    import ctypes

    return int(ctypes.CDLL(None).syscall(*map(ctypes.c_long, numbers)))
