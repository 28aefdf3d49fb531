"""Listening TCP ports, from /proc: binding one to try it could take it from a job that is starting."""

from dstui.probes import procfs

_LISTEN = "0A"


def listening() -> dict[int, str]:
    """Each port with its socket's inode."""
    rows = (line.split() for kind in ("tcp", "tcp6") for line in (procfs.read(f"/proc/net/{kind}") or "").splitlines())
    return {int(row[1].rpartition(":")[2], 16): row[9] for row in rows if len(row) > 9 and row[3] == _LISTEN}


def holder_of(inode: str) -> int | None:
    for pid in procfs.numbered("/proc"):
        if any(procfs.link(f"/proc/{pid}/fd/{n}") == f"socket:[{inode}]" for n in procfs.numbered(f"/proc/{pid}/fd")):
            return pid
    return None
