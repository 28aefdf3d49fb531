"""This module takes single readings from /proc. A process can vanish at any time, so none of them raises."""

import os
import pwd
import re
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache

from dstui.common.frozen import frozen
from dstui.records.events import ProcessId


@frozen
class Stat:
    id: ProcessId
    name: str
    parent: int
    state: str
    dead: bool
    has_terminal: bool
    wait_status: int | None  # only meaningful once dead
    group: int = 0


def read(path: str) -> str | None:
    """It makes no file object, which would double the system calls."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            blocks = []
            while block := os.read(descriptor, 1 << 15):
                blocks.append(block)
            return os.fsdecode(b"".join(blocks))
        finally:
            os.close(descriptor)
    except OSError:
        return None


def head(path: str, size: int) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read(size))
    except OSError:
        return ""


def link(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def numbered(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []


def counter(path: str, name: str) -> int | None:
    """It returns a value from a file of "name value" lines."""
    found = re.search(rf"\n{re.escape(name)}[ \t]+(\d+)[ \t]*\n", f"\n{read(path)}\n")
    return int(found[1]) if found else None


def counters(path: str) -> dict[str, int]:
    pairs = (line.split() for line in (read(path) or "").splitlines())
    return {pair[0]: int(pair[1]) for pair in pairs if len(pair) == 2 and pair[1].isdigit()}


def stat(pid: int) -> Stat | None:
    head, _, rest = (read(f"/proc/{pid}/stat") or "").rpartition(") ")
    fields = rest.split()  # fields[0] is field 3 of proc(5)
    if len(fields) < 20:
        return None
    return Stat(
        ProcessId(pid, int(fields[19])),
        name=head.partition("(")[2],
        parent=int(fields[1]),
        state=fields[0],
        # A main thread that has ended shows as a zombie while the other threads run on.
        dead=fields[0] in "ZX" and int(fields[17]) <= 1,
        has_terminal=fields[4] != "0",
        wait_status=int(fields[49]) if len(fields) > 49 else None,
        group=int(fields[2]),
    )


def usage(pid: int) -> tuple[float, int] | None:
    """It returns the seconds of CPU so far and the resident bytes. psutil takes several times as long for them."""
    fields = (read(f"/proc/{pid}/stat") or "").rpartition(") ")[2].split()
    pages = (read(f"/proc/{pid}/statm") or "").split()
    if len(fields) < 13 or len(pages) < 2:
        return None
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(pages[1]) * os.sysconf("SC_PAGE_SIZE")


def identify(pid: int) -> ProcessId:
    found = stat(pid)
    return found.id if found else ProcessId(pid, 0)


def alive(process: ProcessId) -> bool:
    found = stat(process.pid)
    return found is not None and found.id == process and not found.dead


def age(process: ProcessId) -> float:
    return max(0, time.clock_gettime(time.CLOCK_BOOTTIME) - process.born / os.sysconf("SC_CLK_TCK"))


def began(process: ProcessId) -> float:
    return round(time.time() - age(process), 2)


def argv(pid: int) -> tuple[str, ...]:
    text = read(f"/proc/{pid}/cmdline")
    return tuple(text.removesuffix("\0").split("\0")) if text else ()


def environment(pid: int) -> dict[str, str]:
    entries = (entry.partition("=") for entry in (read(f"/proc/{pid}/environ") or "").split("\0"))
    return {name: value for name, _, value in entries if name}


def inner_pid(pid: int) -> int | None:
    """It returns the pid inside the process's own namespace, where that is another."""
    for line in (read(f"/proc/{pid}/status") or "").splitlines():
        if line.startswith("NSpid:") and len(pids := line.split()[1:]) > 1:
            return int(pids[-1])
    return None


def open_files(pid: int) -> list[str]:
    return [path for number in numbered(f"/proc/{pid}/fd") if (path := link(f"/proc/{pid}/fd/{number}"))]


def open_flags(pid: int, descriptor: int) -> int:
    for line in (read(f"/proc/{pid}/fdinfo/{descriptor}") or "").splitlines():
        if line.startswith("flags:"):
            return int(line.split()[1], 8)
    return 0


def uid(pid: int) -> int | None:
    try:
        return os.stat(f"/proc/{pid}").st_uid
    except OSError:
        return None


def owner(pid: int) -> str | None:
    number = uid(pid)
    try:
        return None if number is None else _user_name(number)
    except KeyError:
        return str(number)


@cache
def _user_name(number: int) -> str:
    """It is wanted each second for every process on a GPU, and the answer may come from a server."""
    return pwd.getpwuid(number).pw_name


def open_file_limits(pid: int) -> tuple[int, ...]:
    """It returns the soft and the hard limit, or nothing."""
    found = re.search(r"Max open files +(\d+) +(\d+)", read(f"/proc/{pid}/limits") or "")
    return tuple(map(int, found.groups())) if found else ()


@cache
def machine() -> str:
    """It is equal for two processes if they mean the same by a pid, and empty without /proc."""
    boot = (read("/proc/sys/kernel/random/boot_id") or "").strip()
    return f"{boot} {link('/proc/self/ns/pid') or ''}".strip()


def newest_pid() -> int | None:
    """It changes whenever a process or a thread is started, here or in a namespace below. gVisor does not tell it."""
    last = head("/proc/loadavg", 128).rpartition(" ")[2].strip()
    return int(last) or None if last.isdigit() else None


def children_lookup() -> Callable[[int], list[int]]:
    """It returns a function that lists a process's children, good for one walk of the tree."""
    if os.path.exists(f"/proc/self/task/{os.getpid()}/children"):
        return _listed_children
    by_parent = defaultdict(list)
    for pid in numbered("/proc"):
        if found := stat(pid):
            by_parent[found.parent].append(pid)
    return lambda pid: by_parent[pid]


def _listed_children(pid: int) -> list[int]:
    lists = (read(f"/proc/{pid}/task/{thread}/children") or "" for thread in numbered(f"/proc/{pid}/task"))
    return [int(child) for listed in lists for child in listed.split()]


def members_of(group: int) -> list[Stat]:
    """It returns the live processes of a process group."""
    return [found for pid in numbered("/proc") if (found := stat(pid)) and found.group == group and not found.dead]


def with_descendants(roots: list[int]) -> list[Stat]:
    """It returns the live processes at and below the roots, parents first."""
    children = children_lookup()
    found: dict[int, Stat] = {}
    queue = list(roots)
    for pid in queue:
        if pid not in found and (current := stat(pid)):
            found[pid] = current
            queue.extend(children(pid))
    return [current for current in found.values() if not current.dead]
