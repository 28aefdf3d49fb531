"""The exit status of a process that is not our child, and signals that cannot hit a reused pid."""

import fcntl
import os
import signal
import struct
from contextlib import suppress

from dstui.model.events import ProcessId
from dstui.probes import procfs

_PIDFD_GET_INFO, _INFO_SIZE, _WANT_EXIT, _STATUS_OFFSET = 0xC040FF0B, 64, 8, 60


def open_pidfd(process: ProcessId) -> int | None:
    """None before Linux 5.3, under a strict seccomp profile, or when the process is gone."""
    try:
        descriptor = os.pidfd_open(process.pid)
    except (OSError, AttributeError):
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
    with suppress(OSError):
        if pidfd is not None:
            try:
                signal.pidfd_send_signal(pidfd, number)
            finally:
                os.close(pidfd)
        elif procfs.alive(process):
            os.kill(process.pid, number)


def _is_ours(pid: int) -> bool:
    return os.geteuid() == 0 or f"\nUid:\t{os.geteuid()}\t" in (procfs.read(f"/proc/{pid}/status") or "")
