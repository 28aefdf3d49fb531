"""This module finds Triton's cache, which DeepSpeed locks and writes when it is imported and when a rank exits."""

import os
import re
from collections.abc import Mapping

from dstui.probes import procfs
from dstui.probes.disks import NETWORK_TYPES
from dstui.records.watch import TritonCache


def triton_cache(variables: Mapping[str, str], pid: int) -> TritonCache:
    """It is the cache that these variables name, among that process's mounts."""
    home = variables.get("HOME") or os.path.expanduser("~")
    folder = variables.get("TRITON_CACHE_DIR") or variables.get("TRITON_HOME") or f"{home}/.triton"
    folder = os.path.join(procfs.link(f"/proc/{pid}/cwd") or "", folder)
    real = os.path.realpath(folder)
    kind = mount_type(real, procfs.read(f"/proc/{pid}/mountinfo") or "")
    is_open = any(path.startswith(f"{real}/") and not path.endswith(".so") for path in procfs.open_files(pid))
    return TritonCache(folder, kind if kind.startswith(NETWORK_TYPES) else None, is_open)


def mount_type(path: str, mountinfo: str) -> str:
    """A later mount hides an earlier one at the same place, as NFS does the automounter."""
    longest, kind = -1, ""
    for line in mountinfo.splitlines():
        before, _, after = line.partition(" - ")
        if len(fields := before.split()) < 5:
            continue
        point = re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), fields[4]).rstrip("/")
        if f"{path}/".startswith(f"{point}/") and len(point) >= longest:
            longest, kind = len(point), after.partition(" ")[0]
    return kind
