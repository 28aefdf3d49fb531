"""Start the demo's ranks as a real launcher does, in a private 64 MiB /dev/shm where the system allows one."""

import ctypes
import os
import resource
import socket
import subprocess
import sys
import time
from pathlib import Path

RANKS = 4
_NEW_MOUNTS, _NEW_USER, _RECURSIVE_PRIVATE = 0x20000, 0x10000000, 0x44000


def enter_private_shm() -> bool:
    """The machine's real /dev/shm is never filled: other jobs may depend on it."""
    libc, uid, gid = ctypes.CDLL(None), os.getuid(), os.getgid()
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


def main() -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    cache = "shm" if enter_private_shm() else "heap"
    print(f"Starting {RANKS} ranks that fit a logistic regression together.", flush=True)
    pairs = [socket.socketpair() for _ in range(RANKS - 1)]
    links = [[hub for hub, _ in pairs], *([spoke] for _, spoke in pairs)]
    ranks = [start_rank(rank, own, cache) for rank, own in enumerate(links)]
    for own in links:
        for link in own:
            link.close()
    while any(rank.poll() is None for rank in ranks) and not any(rank.poll() for rank in ranks):
        time.sleep(0.5)
    for rank in ranks:
        rank.terminate()
    statuses = [rank.wait() for rank in ranks]
    print("A worker has failed." if any(statuses) else "Done.")
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
