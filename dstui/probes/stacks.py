"""Python stacks through py-spy, which with --nonblocking only reads memory and so cannot freeze a rank."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from dstui.common.clues import Frame
from dstui.probes import procfs
from dstui.records.watch import REFUSED, Stack

_TRIES, _TIMEOUT, _DEEPEST = 3, 10, 60


def take_stacks(ranks: Sequence[tuple[int | None, int]]) -> tuple[Stack, ...]:
    """Of each rank and pid."""
    with ThreadPoolExecutor(8) as pool:
        return tuple(pool.map(lambda pair: _stack(*pair), ranks))


def _stack(rank: int | None, pid: int) -> Stack:
    frames, problem = _frames(pid)
    found, wchan = procfs.stat(pid), procfs.read(f"/proc/{pid}/wchan")
    return Stack(rank, pid, found.state if found else "", frames, wchan if wchan not in ("", "0") else None, problem)


def _frames(pid: int) -> tuple[tuple[Frame, ...], str | None]:
    program = shutil.which("py-spy", path=os.path.dirname(sys.executable)) or shutil.which("py-spy")
    program = program or shutil.which("py-spy", path=os.path.expanduser("~/.local/bin"))
    if not program:
        return (), "py-spy is not installed"
    said = ""
    for _ in range(_TRIES):  # a running process can change under the read
        try:
            child = subprocess.Popen(
                [program, "dump", "--json", "--nonblocking", "--pid", str(pid)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
            output, errors = child.communicate(timeout=_TIMEOUT)
        except subprocess.TimeoutExpired:
            child.kill()  # and no wait: it may be blocked on the rank's memory
            return (), "py-spy did not answer"
        except OSError as error:
            return (), f"py-spy could not be started ({error.strerror})"
        said = errors.decode(errors="replace").strip()
        if "ermission" in said or "not permitted" in said:
            return (), REFUSED
        with suppress(ValueError, LookupError, TypeError):
            threads = json.loads(output)
            main = min(
                threads,
                key=lambda one: (
                    one.get("thread_name") != "MainThread",
                    one.get("os_thread_id") != pid,
                    one is not threads[-1],
                ),
            )
            frames = [Frame(one["filename"], one["line"], one["name"]) for one in reversed(main["frames"])]
            return (*frames[:10], *frames[10:][-_DEEPEST:]), None
    return (), f"py-spy says: {said.partition(chr(10))[0][:120]}"
