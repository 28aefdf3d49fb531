"""Which files a process's output ends up in, and which processes write a file."""

import os
import stat
from collections.abc import Iterable

from dstui.common.frozen import frozen
from dstui.probes import procfs, roles

FileId = tuple[int, int]  # device and inode
_FILTERS = frozenset({"tee", "cat", "grep", "sed", "awk", "gawk", "mawk", "ts", "stdbuf", "tr", "cut"})


@frozen
class Output:
    file: FileId
    path: str  # as this process can reach it
    handle: str  # opens the file even if it lies in a container
    appends: bool


def file_id(path: str) -> FileId | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino


def output_files(pid: int, descriptors: Iterable[int], neighbours: list[int], depth: int = 0) -> list[Output]:
    """Follows pipes into those of `neighbours` that read them, as in `| tee train.log`."""
    found = []
    for descriptor in descriptors:
        target = procfs.link(f"/proc/{pid}/fd/{descriptor}") or ""
        if target.startswith("pipe:") and depth < 4:
            for reader in neighbours:
                if reader != pid and procfs.link(f"/proc/{reader}/fd/0") == target:
                    copies = procfs.numbered(f"/proc/{reader}/fd") if _name(reader) == "tee" else []
                    found += output_files(reader, [1, *(n for n in copies if n > 2)], neighbours, depth + 1)
        elif output := _written_file(pid, descriptor, target):
            found.append(output)
    return found


def pipe_readers(pids: list[int]) -> list[int]:
    """The filters, such as tee, that read what these processes print, and those that read them."""
    filters = [pid for pid in procfs.numbered("/proc") if _name(pid) in _FILTERS and pid not in pids]
    found = list(pids)
    for pid in found:
        pipes = {target for n in (1, 2) if (target := procfs.link(f"/proc/{pid}/fd/{n}") or "").startswith("pipe:")}
        found += [one for one in filters if one not in found and procfs.link(f"/proc/{one}/fd/0") in pipes]
    return found[len(pids) :]


def written_among(pid: int, files: dict[FileId, str]) -> list[Output]:
    """Those of the files that the process has open for writing."""
    names = {os.path.basename(os.path.realpath(path)) for path in files.values()}
    return _written_among(pid, files, names)


def writers_of(files: dict[FileId, str]) -> list[int]:
    """The processes that write any of the files, directly or through a pipe into a filter such as tee."""
    names = {os.path.basename(os.path.realpath(path)) for path in files.values()}
    pids = [pid for pid in procfs.numbered("/proc") if pid != os.getpid()] if files else []
    writers = [pid for pid in pids if _written_among(pid, files, names)]
    for writer in writers:
        source = procfs.link(f"/proc/{writer}/fd/0") or ""
        if source.startswith("pipe:") and (_name(writer) in _FILTERS or roles.program(writer) in _FILTERS):
            feeds = (pid for pid in pids if source in (procfs.link(f"/proc/{pid}/fd/{n}") for n in (1, 2)))
            writers.extend([pid for pid in feeds if pid not in writers])
    return writers


def _written_among(pid: int, files: dict[FileId, str], names: set[str]) -> list[Output]:
    found = []
    for descriptor in procfs.numbered(f"/proc/{pid}/fd"):
        target = procfs.link(f"/proc/{pid}/fd/{descriptor}") or ""
        # Names first: a stat of a stranger's file can block on a dead network mount.
        output = _written_file(pid, descriptor, target) if os.path.basename(target) in names else None
        if output and output.file in files:
            found.append(Output(output.file, files[output.file], output.handle, output.appends))
    return found


def _written_file(pid: int, descriptor: int, target: str) -> Output | None:
    if not target.startswith("/"):
        return None
    handle = f"/proc/{pid}/fd/{descriptor}"
    try:
        found = os.stat(handle)
    except OSError:
        return None
    flags = procfs.open_flags(pid, descriptor)
    if not stat.S_ISREG(found.st_mode) or not found.st_nlink or flags & os.O_ACCMODE == os.O_RDONLY:
        return None
    file = (found.st_dev, found.st_ino)
    path = target if file_id(target) == file else f"/proc/{pid}/root{target}"
    return Output(file, path, handle, bool(flags & os.O_APPEND))


def _name(pid: int) -> str:
    return (procfs.read(f"/proc/{pid}/comm") or "").strip()
