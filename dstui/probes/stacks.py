"""Python stacks are taken with py-spy, which with --nonblocking only reads memory and so cannot freeze a rank."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from dstui.common.clues import Frame
from dstui.job.launchers.base import Call
from dstui.job.launchers.registry import RAY
from dstui.probes import procfs
from dstui.probes.waits import with_waits
from dstui.records.watch import EXITING, REFUSED, Stack

_TRIES = 3
_TIMEOUT = 10  # seconds
_SHORT_TIMEOUT = 2  # for the recorder, which has other things to do
_OUTERMOST = 10  # the frames that are kept of a long stack
_DEEPEST = 120  # a model's forward pass alone can take 60


def take_stacks(ranks: Sequence[tuple[int | None, int]]) -> tuple[Stack, ...]:
    """`ranks` holds pairs of a rank and its pid."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(8) as pool:
        return tuple(pool.map(lambda pair: _stack(*pair), ranks))


def _stack(rank: int | None, pid: int) -> Stack:
    frames, problem = _frames(pid)
    found = procfs.stat(pid)
    wchan = procfs.read(f"/proc/{pid}/wchan")
    if wchan in ("", "0"):
        wchan = None
    stack = Stack(rank, pid, found.state if found else "", frames, wchan, problem, title=RAY.title(procfs.argv(pid)))
    return with_waits(stack, lambda: _frames_with_variables(pid))


def _frames_with_variables(pid: int) -> list[dict[str, Any]]:
    threads, _ = _threads(pid, _SHORT_TIMEOUT, "--locals")
    return _main_thread(threads, pid)["frames"] if threads else []


def calls_of(pids: Sequence[int]) -> list[list[Call] | None]:
    """It returns each main thread's calls, outermost first, or None where they cannot be read."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(_calls, pids))


def _calls(pid: int) -> list[Call] | None:
    threads, _ = _threads(pid, _SHORT_TIMEOUT, "--locals")
    return _calls_in(_main_thread(threads, pid)) if threads else None


def _calls_in(thread: dict[str, Any]) -> list[Call]:
    calls = []
    for frame in reversed(thread["frames"]):
        arguments = {one["name"]: one["repr"] or "" for one in frame.get("locals") or () if one["arg"]}
        calls.append(Call(frame["filename"], frame["name"].rpartition(".")[2], arguments))
    return calls


def _frames(pid: int) -> tuple[tuple[Frame, ...], str | None]:
    """It returns the frames of the thread that trains, or else the reason why there are none."""
    threads, problem = _threads(pid, _TIMEOUT)
    if not threads:
        return (), problem
    thread = _main_thread(threads, pid)
    if RAY.only_serves(_calls_in(thread)):
        thread = max([thread, *threads], key=_signs_of_training)
    if not (frames := _frames_in(thread)):
        return (), EXITING
    return (*frames[:_OUTERMOST], *frames[_OUTERMOST:][-_DEEPEST:]), None


def _frames_in(thread: dict[str, Any]) -> list[Frame]:
    return [Frame(one["filename"], one["line"], one["name"]) for one in reversed(thread["frames"])]


def _signs_of_training(thread: dict[str, Any]) -> tuple[bool, bool, int]:
    frames = _frames_in(thread)
    has_own_code = not all(frame.in_library for frame in frames)
    return has_own_code, any("/torch/" in frame.path for frame in frames), len(frames)


def _threads(pid: int, timeout: float, *options: str) -> tuple[list[dict[str, Any]], str | None]:
    """It returns py-spy's dump, or else the reason why there is none."""
    program = find_py_spy()
    if not program:
        return [], "py-spy is not installed"
    said = ""
    for _ in range(_TRIES):  # a running process can change under the read
        try:
            child = subprocess.Popen(
                [program, "dump", "--json", "--nonblocking", *options, "--pid", str(pid)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
            output, errors = child.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            child.kill()  # and no wait: it may be blocked on the rank's memory
            return [], "py-spy did not answer"
        except OSError as error:
            return [], f"py-spy could not be started ({error.strerror})"
        said = errors.decode(errors="replace").strip()
        if complaint(said) == REFUSED:
            return [], REFUSED
        with suppress(ValueError):
            if threads := json.loads(output):
                return threads, None
    return [], complaint(said)


def complaint(said: str) -> str:
    """It turns what py-spy printed as it failed into the reason why there are no stacks."""
    if "ermission" in said or "not permitted" in said:
        return REFUSED
    first_line = said.partition("\n")[0]
    return f"py-spy says: {first_line[:120]}"


def find_py_spy() -> str | None:
    return (
        shutil.which("py-spy", path=os.path.dirname(sys.executable))
        or shutil.which("py-spy")
        or shutil.which("py-spy", path=os.path.expanduser("~/.local/bin"))
    )


def _main_thread(threads: list[dict[str, Any]], pid: int) -> dict[str, Any]:
    """It goes by the name, then by the thread's id, and then takes the one that py-spy lists last."""
    named = [thread for thread in threads if thread.get("thread_name") == "MainThread"] or threads
    candidates = [thread for thread in named if thread.get("os_thread_id") == pid] or named
    if candidates[-1] is threads[-1]:
        return threads[-1]
    return candidates[0]
