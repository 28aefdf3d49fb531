"""This starts the demo's ranks as a real launcher does, in a private 64 MiB /dev/shm where the system allows one."""

import ctypes
import os
import resource
import socket
import subprocess
import sys
import time
from pathlib import Path

RANKS = 4
_NEW_MOUNTS = 0x20000
_NEW_USER = 0x10000000
_RECURSIVE_PRIVATE = 0x44000


def enter_private_shm() -> bool:
    """The machine's real /dev/shm is never filled: other jobs may depend on it."""
    libc = ctypes.CDLL(None)
    uid, gid = os.getuid(), os.getgid()
    try:
        if libc.unshare(_NEW_MOUNTS) != 0:
            if libc.unshare(_NEW_USER | _NEW_MOUNTS) != 0:
                return False
            for name, content in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
                Path("/proc/self", name).write_text(content)
    except OSError:
        return False
    if libc.mount(None, b"/", None, ctypes.c_ulong(_RECURSIVE_PRIVATE), None) != 0:
        return False
    return bool(libc.mount(b"tmpfs", b"/dev/shm", b"tmpfs", ctypes.c_ulong(0), b"size=64m") == 0)


def start_rank(rank: int, links: list[socket.socket], cache: str) -> "subprocess.Popen[bytes]":
    descriptors = [link.fileno() for link in links]
    variables = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(RANKS)}
    variables["DEMO_LINKS"] = ",".join(map(str, descriptors))
    command = [sys.executable, "-u", str(Path(__file__).with_name("train.py")), cache]
    return subprocess.Popen(command, env=os.environ | variables, pass_fds=descriptors)


def start_ranks(cache: str) -> "list[subprocess.Popen[bytes]]":
    """Rank 0 has a socket to each of the others."""
    pairs = [socket.socketpair() for _ in range(RANKS - 1)]
    ranks = [start_rank(0, [hub for hub, _ in pairs], cache)]
    for rank, (_, spoke) in enumerate(pairs, 1):
        ranks.append(start_rank(rank, [spoke], cache))
    for hub, spoke in pairs:
        hub.close()
        spoke.close()
    return ranks


def wait_for_failure_or_end(ranks: "list[subprocess.Popen[bytes]]") -> None:
    while True:
        statuses = [rank.poll() for rank in ranks]
        if any(statuses) or None not in statuses:
            return
        time.sleep(0.5)


def main() -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    cache = "shm" if enter_private_shm() else "heap"
    print(f"Starting {RANKS} ranks that fit a logistic regression together.", flush=True)
    ranks = start_ranks(cache)
    wait_for_failure_or_end(ranks)
    for rank in ranks:
        rank.terminate()
    statuses = [rank.wait() for rank in ranks]
    if any(statuses):
        print("A worker has failed.")
        return 1
    print("Done.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
