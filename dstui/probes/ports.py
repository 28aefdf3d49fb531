"""Listening TCP ports are read from /proc: binding one to try it could take it from a job that is starting."""

from dstui.probes import procfs

_LISTEN = "0A"


def listening() -> dict[int, str]:
    """It returns each port with its socket's inode."""
    found = {}
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        for line in (procfs.read(table) or "").splitlines():
            row = line.split()
            if len(row) > 9 and row[3] == _LISTEN:
                port = int(row[1].rpartition(":")[2], 16)
                found[port] = row[9]
    return found


def holder_of(inode: str) -> int | None:
    for pid in procfs.numbered("/proc"):
        if any(procfs.link(f"/proc/{pid}/fd/{n}") == f"socket:[{inode}]" for n in procfs.numbered(f"/proc/{pid}/fd")):
            return pid
    return None
