"""This module finds the files that a process's output ends up in, and the processes that write a file."""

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
    """It follows pipes into those of `neighbours` that read them, as in `| tee train.log`."""
    found = []
    for descriptor in descriptors:
        target = _target(pid, descriptor)
        if target.startswith("pipe:") and depth < 4:
            for reader in neighbours:
                if reader != pid and _target(reader, 0) == target:
                    found += output_files(reader, _filter_outputs(reader), neighbours, depth + 1)
        elif output := _written_file(pid, descriptor, target):
            found.append(output)
    return found


def _filter_outputs(pid: int) -> list[int]:
    """It returns the descriptors to which a pipe's reader passes on what it reads."""
    if _name(pid) != "tee":
        return [1]
    return [1, *(descriptor for descriptor in procfs.numbered(f"/proc/{pid}/fd") if descriptor > 2)]


def pipe_readers(pids: list[int]) -> list[int]:
    """It returns the filters, such as tee, that read what these processes print, and those that read them."""
    filters = [pid for pid in procfs.numbered("/proc") if _name(pid) in _FILTERS and pid not in pids]
    found = list(pids)
    for pid in found:  # which grows, so that each filter's readers are found too
        pipes = _output_pipes(pid)
        found += [reader for reader in filters if reader not in found and _target(reader, 0) in pipes]
    return found[len(pids) :]


def written_among(pid: int, files: dict[FileId, str]) -> list[Output]:
    """It returns those of the files that the process has open for writing."""
    return _written_among(pid, files, _real_names(files))


def writers_of(files: dict[FileId, str]) -> list[int]:
    """It returns the processes that write any of the files, directly or through a pipe into a filter such as tee."""
    if not files:
        return []
    names = _real_names(files)
    pids = [pid for pid in procfs.numbered("/proc") if pid != os.getpid()]
    writers = [pid for pid in pids if _written_among(pid, files, names)]
    for writer in writers:  # which grows, so that a chain of filters is followed to its start
        writers += [pid for pid in _feeding(writer, pids) if pid not in writers]
    return writers


def _feeding(reader: int, pids: list[int]) -> list[int]:
    """It returns those of the pids that print into the reader, if that is a filter."""
    source = _target(reader, 0)
    if not source.startswith("pipe:"):
        return []
    if _name(reader) not in _FILTERS and roles.program(reader) not in _FILTERS:
        return []
    return [pid for pid in pids if source in _output_pipes(pid)]


def _output_pipes(pid: int) -> set[str]:
    return {target for target in (_target(pid, 1), _target(pid, 2)) if target.startswith("pipe:")}


def _target(pid: int, descriptor: int) -> str:
    return procfs.link(f"/proc/{pid}/fd/{descriptor}") or ""


def _real_names(files: dict[FileId, str]) -> set[str]:
    return {os.path.basename(os.path.realpath(path)) for path in files.values()}


def _written_among(pid: int, files: dict[FileId, str], names: set[str]) -> list[Output]:
    found = []
    for descriptor in procfs.numbered(f"/proc/{pid}/fd"):
        target = _target(pid, descriptor)
        # Names first: a stat of a stranger's file can block on a dead network mount.
        if os.path.basename(target) not in names:
            continue
        output = _written_file(pid, descriptor, target)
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
