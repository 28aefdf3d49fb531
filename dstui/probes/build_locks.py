"""This module finds the locks of torch's compiled extensions, and the processes that build under them.

Such a lock is a plain file. Its builder keeps it open, and deletes it when it is done, so one that is killed leaves it.
"""

import glob
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress

from dstui.probes import procfs
from dstui.probes.disks import is_on_a_server
from dstui.probes.work import COMPILERS
from dstui.records.watch import BuildLock

_MOST_LOCKS = 8
_FIRST_PID_NAMESPACE = "pid:[4026531836]"  # the kernel fixes this number


def extensions_root(variables: Mapping[str, str]) -> str:
    cache = variables.get("XDG_CACHE_HOME") or f"{variables.get('HOME') or os.path.expanduser('~')}/.cache"
    return variables.get("TORCH_EXTENSIONS_DIR") or f"{cache}/torch_extensions"


def locks_below(folder: str, root: str = "") -> tuple[BuildLock, ...]:
    """`root` leads to the file system as the job sees it. By default torch adds a folder for each of its builds."""
    start = glob.escape(root + folder)
    paths = sorted(glob.glob(f"{start}/*/lock") + glob.glob(f"{start}/*/*/lock"))
    return locks_at([path.removeprefix(root) for path in paths[:_MOST_LOCKS]], root)


def locks_at(paths: Iterable[str], root: str = "") -> tuple[BuildLock, ...]:
    found = []
    for path in paths:
        with suppress(OSError):  # its build may end meanwhile
            found.append(_lock(path, root + path))
    return tuple(found)


def _lock(path: str, reachable: str) -> BuildLock:
    folder = os.path.dirname(reachable)
    before = os.stat(reachable)
    builder = _builder(before, os.stat(folder))
    status = os.stat(reachable)
    if (status.st_ino, status.st_mtime_ns) != (before.st_ino, before.st_mtime_ns):
        raise FileNotFoundError(path)
    with os.scandir(folder) as entries:
        changed = max((entry.stat(follow_symlinks=False).st_mtime for entry in entries), default=status.st_mtime)
    now = time.time()
    is_shared = is_on_a_server(reachable) or _may_have_a_hidden_builder(status)
    return BuildLock(path, round(max(0, now - status.st_mtime)), round(max(0, now - changed)), builder, is_shared)


def _builder(lock: os.stat_result, folder: os.stat_result) -> int | None:
    """A compiler counts too, since it can outlive the process that took the lock."""
    for pid in procfs.numbered("/proc"):
        files = (f"/proc/{pid}/fd/{number}" for number in procfs.numbered(f"/proc/{pid}/fd"))
        if any(_is(file, lock) for file in files if (procfs.link(file) or "").endswith("/lock")):
            return pid
        if (process := procfs.stat(pid)) and process.name in COMPILERS and _is(f"/proc/{pid}/cwd", folder):
            return pid
    return None


def _is(path: str, status: os.stat_result) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.stat(path), status)
    return False


def _may_have_a_hidden_builder(lock: os.stat_result) -> bool:
    """Neither another user's open files can be seen, nor the processes of another container with the same volume."""
    if os.geteuid() not in (0, lock.st_uid):
        return True
    return procfs.link("/proc/self/ns/pid") != _FIRST_PID_NAMESPACE and lock.st_dev != os.stat("/").st_dev
