"""This module reads how full file systems are, and whose clock they have."""

import os
from contextlib import suppress
from functools import cache

from dstui.records.events import Disk

NETWORK_TYPES = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "wekafs", "panfs", "fuse", "9p", "virtiofs")


def disks_of(paths: list[str]) -> tuple[Disk, ...]:
    """It returns one entry per file system."""
    found: dict[int, Disk] = {}
    for path in paths:
        try:
            space = os.statvfs(path)
            disk = Disk(path, space.f_bavail * space.f_frsize, space.f_blocks * space.f_frsize)
            if disk.total:
                found.setdefault(os.stat(path).st_dev, disk)
        except OSError:
            continue
    return tuple(found.values())


def is_on_a_server(path: str) -> bool:
    """Its times are then by the server's clock."""
    with suppress(OSError):
        device = os.stat(path).st_dev
        return _type_of(f"{os.major(device)}:{os.minor(device)}").startswith(NETWORK_TYPES)
    return False


@cache
def _type_of(device: str) -> str:
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        return next((line.partition(" - ")[2].split()[0] for line in mounts if line.split()[2] == device), "")
