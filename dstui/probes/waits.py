"""This module adds to a rank's stack what the rank may be waiting for."""

import os
import threading
import time
import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dstui.probes import procfs
from dstui.probes.build_locks import extensions_root, locks_at, locks_below
from dstui.probes.triton_cache import triton_cache
from dstui.records.watch import BuildLock, Sleep, Stack

Dump = Callable[[], list[dict[str, Any]]]  # it returns the main thread's frames with their variables, as py-spy does

_PATIENCE = 4.0  # seconds
_SAMPLE = 1.0  # seconds
_POLLS_OF_A_LOCK = range(7, 12)  # in a sample: torch sleeps for 0.1 s between two looks at the lock
_GROUP_THREADS = ("pt_gloo", "gloo_", "pt_nccl")


def with_waits(stack: Stack, dump: Dump) -> Stack:
    """A file system that does not answer holds up only the thread, and costs only these additions."""
    found = [stack]
    thread = threading.Thread(target=lambda: found.append(_with_waits(stack, dump)), daemon=True)
    thread.start()
    thread.join(_PATIENCE)
    return found[-1]


def _with_waits(stack: Stack, dump: Dump) -> Stack:
    pid = stack.pid
    if not stack.frames:
        return _by_proc_alone(stack)
    if stack.frames[-1].path.endswith("/file_baton.py"):
        return replace(stack, locks=_named_lock(pid, dump()) or _locks_of(pid))
    if any("/triton/" in frame.path for frame in stack.frames):
        return replace(stack, triton=triton_cache(procfs.environment(pid), pid))
    if any("/torch/distributed/" in frame.path or "/deepspeed/" in frame.path for frame in stack.frames[-4:]):
        return replace(stack, variables=zlib.crc32(ascii(dump()).encode()))
    return stack


def _by_proc_alone(stack: Stack) -> Stack:
    pid = stack.pid
    if not (variables := procfs.environment(pid)):
        return stack
    cache, locks = triton_cache(variables, pid), _locks_of(pid)
    sleep = _sleep_of(pid) if stack.state == "S" and (locks or _has_a_group(pid)) else None
    return replace(stack, locks=locks if sleep == "polls" else (), triton=cache if cache.server else None, sleep=sleep)


def _named_lock(pid: int, frames: list[dict[str, Any]]) -> tuple[BuildLock, ...]:
    """The call knows its folder also where the script chose it. py-spy cuts a long one, which then is not found."""
    values = [one["repr"] or "" for frame in frames for one in frame.get("locals") or () if _names_a_folder(frame, one)]
    # py-spy puts a string in double quotes, and writes an apostrophe as an escaped one.
    folders = [_absolute(pid, value[1:-1].replace('\\"', "'")) for value in values if value.startswith('"')]
    return locks_at([os.path.join(folder, "lock") for folder in folders[:1]], f"/proc/{pid}/root")


def _names_a_folder(frame: dict[str, Any], variable: dict[str, Any]) -> bool:
    return bool(frame["name"] == "_jit_compile" and variable["name"] == "build_directory")


def _locks_of(pid: int) -> tuple[BuildLock, ...]:
    return locks_below(_absolute(pid, extensions_root(procfs.environment(pid))), f"/proc/{pid}/root")


def _absolute(pid: int, path: str) -> str:
    return os.path.join(procfs.link(f"/proc/{pid}/cwd") or "/", path).rstrip("/")


def _has_a_group(pid: int) -> bool:
    names = (procfs.read(f"/proc/{pid}/task/{thread}/comm") or "" for thread in procfs.numbered(f"/proc/{pid}/task"))
    return any(name.startswith(_GROUP_THREADS) for name in names)


def _sleep_of(pid: int) -> Sleep | None:
    before, ticks = _wake_ups(pid), _ticks(pid)
    time.sleep(_SAMPLE)
    after = _wake_ups(pid)
    if before is None or after is None or _ticks(pid) - ticks > 2:
        return None
    if after - before in _POLLS_OF_A_LOCK:
        return "polls"
    return "still" if after == before and len(procfs.with_descendants([pid])) == 1 else None


def _wake_ups(pid: int) -> int | None:
    """They are the main thread's."""
    return procfs.counter(f"/proc/{pid}/status", "voluntary_ctxt_switches:")


def _ticks(pid: int) -> int:
    """It is the processor time of all threads."""
    return sum(map(int, (procfs.read(f"/proc/{pid}/stat") or "").rpartition(") ")[2].split()[11:13]))
