"""These fixes are for a job in a container: its own `docker run` with more room, and whom to ask about a kill."""

import math
import re

from dstui.common.words import GIB, size
from dstui.fixes.host_memory import KERNEL_LOG_CHECK
from dstui.job.clients import Client
from dstui.job.command import quoted, shell_line
from dstui.records.diagnosis import Fix

_MEMORY, _SWAP, _SHM = ("--memory", "-m"), ("--memory-swap",), ("--shm-size",)
_DEFAULT_SHM = 64 << 20
_IN_THE_KERNEL_LOG = Fix(
    "Confirm it in the kernel log",
    "Run this on the job's host, outside any container. A line with the job's time confirms it.",
    KERNEL_LOG_CHECK,
)


def confirm_oom_kill(environment: str | None, pod: str | None = None) -> Fix:
    """`environment` is a kind of one, or a client's name."""
    if environment in ("kubernetes", "kubectl"):
        detail = "Reason: OOMKilled, under State or Last State, confirms it. Add -n for another namespace."
        # The pods of an indexed Job have its host name and a suffix, and `describe` takes the start of a name.
        return Fix("Confirm it in the pod's state", detail, f"kubectl describe pod {quoted(pod or 'POD')}")
    if environment == "docker":
        detail = "Run this on the host. An event with the job's time confirms it."
        return Fix("Confirm it in Docker's events", detail, "docker events --since 24h --until 0s --filter event=oom")
    return _IN_THE_KERNEL_LOG


def memory_limit(client: Client) -> int | None:
    return _bytes(client.option(*_MEMORY))


def with_more_memory(client: Client, estimated: int | None) -> Fix | None:
    """It returns None unless the command sets a limit."""
    if not (limit := memory_limit(client)):
        return None
    gib = math.ceil(max(2 * limit, estimated or 0) / GIB)
    edited = client.with_option(_MEMORY, f"{gib}g")
    if with_swap := _bytes(client.option(*_SWAP)):  # it includes the memory, and may not be below that
        edited = edited.with_option(_SWAP, f"{gib + math.ceil(max(0, with_swap - limit) / GIB)}g")
    return Fix(
        f"Raise the container's memory limit from {size(limit)} to {gib} GiB",
        "How much the job needs in all is unknown, so this is a first try.",
        shell_line(edited.argv),
        diff=(f"- --memory={client.option(*_MEMORY)}", f"+ --memory={gib}g"),
    )


def shm_size(client: Client) -> int | None:
    """It returns None unless the command makes a container with a /dev/shm of its own."""
    if not client.makes_a_container or client.option("--pod"):
        return None
    mounts_one = any(re.search(r"[:=]/dev/shm\b", word) for word in client.argv)
    if mounts_one or client.option("--ipc") not in (None, "private", "shareable"):
        return None
    return _bytes(client.option(*_SHM)) or _DEFAULT_SHM


def with_more_shm(client: Client, gib: int, why: str) -> Fix:
    old = client.option(*_SHM)
    had = f"The command gives it {old}." if old else f"Without --shm-size, {client.name} gives it 64 MiB."
    return Fix(
        "Start the container with more shared memory",
        " ".join(filter(None, (had, why, "What is put there counts against the memory limit."))),
        shell_line(client.with_option(_SHM, f"{gib}g").argv),
        diff=(*([f"- --shm-size={old}"] if old else []), f"+ --shm-size={gib}g"),
    )


def _bytes(text: str | None) -> int | None:
    found = re.fullmatch(r"(\d{1,18}(?:\.\d{1,9})?) ?(?:([kmgt])i?)?b?", (text or "").lower())
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " ")) if found else None
