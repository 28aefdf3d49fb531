"""A spare is dstui's own copy of a checkpoint, kept while a resumed attempt might start over and destroy the original.

A large one is made of hard links. They outlast a deletion, but not a file that is overwritten in place.
"""

import os
import shutil
import tempfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dstui.checkpoints.search import paths_below
from dstui.control.resuming import thresholds
from dstui.probes.disks import disks_of
from dstui.records.checkpoints import CheckpointOnDisk
from dstui.records.watch import Spare
from dstui.rundir.run_directory import Attempt

_PREFIX = ".dstui-spare-"
_POINTERS = "latest*"  # the files by which a script finds its newest checkpoint


def in_danger(own: Sequence[CheckpointOnDisk]) -> list[Path]:
    """It returns all checkpoints in the folders of the run's own, and the files that point to one."""
    paths = [Path(checkpoint.path) for checkpoint in own]
    for folder in {path.parent for path in paths}:
        paths += map(Path, paths_below(str(folder), deepest=1))
        paths += (path for path in folder.glob(_POINTERS) if path.is_file())
    return [path for path in dict.fromkeys(paths) if os.access(path, os.R_OK)]


def can_be_copied(checkpoints: Sequence[Path]) -> bool:
    size = sum(size for checkpoint in checkpoints for _, size, _ in _listing(checkpoint))
    disks = disks_of(list(map(str, checkpoints)))
    fits = bool(disks) and all(size <= thresholds.COPY_SHARE * disk.free for disk in disks)
    return fits and size <= thresholds.LARGEST_COPY


def make_spares(checkpoints: Sequence[Path], attempt: Attempt) -> tuple[Spare, ...]:
    """It makes all or none, and raises OSError for none."""
    copies = can_be_copied(checkpoints)
    folders: dict[Path, Path] = {}
    spares = []
    try:
        for original in checkpoints:
            if original.parent not in folders:
                folders[original.parent] = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_place(original.parent, attempt)))
            spare = folders[original.parent] / original.name
            _duplicate(original, spare, copies or original.match(_POINTERS))
            spares.append(Spare(str(original), str(spare), _fingerprint(spare)))
    except OSError:
        for folder in folders.values():
            shutil.rmtree(folder, ignore_errors=True)
        raise
    return tuple(spares)


def is_changed(spare: Spare) -> bool:
    """It tells whether the original is gone, or no longer what it was."""
    return _fingerprint(Path(spare.original)) != spare.fingerprint


def is_usable(spare: Spare) -> bool:
    return _fingerprint(Path(spare.path)) == spare.fingerprint


def put_back(spare: Spare) -> None:
    """What stands in the original's place is moved aside, not deleted. It raises OSError."""
    original, path = Path(spare.original), Path(spare.path)
    if os.path.lexists(original):
        original.rename(path.with_name(f"started-over-{path.name}"))
    original.parent.mkdir(parents=True, exist_ok=True)
    path.rename(original)
    _remove_if_empty(path.parent)


def release(spare: Spare) -> None:
    path = Path(spare.path)
    if not path.parent.name.startswith(_PREFIX):
        return
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
    _remove_if_empty(path.parent)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _place(output: Path, attempt: Attempt) -> Path:
    """It must be on the checkpoints' file system, and is best outside their folder, which a script may clear."""
    inside_output = attempt.folder.resolve().is_relative_to(output.resolve())
    places = [output.parent, attempt.folder] if inside_output else [attempt.folder, output.parent]
    for place in places:
        if place.stat().st_dev == output.stat().st_dev and os.access(place, os.W_OK):
            return place
    return output


def _duplicate(original: Path, spare: Path, copies: bool) -> None:
    duplicate_file = shutil.copy2 if copies else os.link
    if original.is_symlink():
        shutil.copy2(original, spare, follow_symlinks=False)
    elif original.is_dir():
        shutil.copytree(original, spare, symlinks=True, copy_function=duplicate_file)
    else:
        duplicate_file(original, spare)


def _fingerprint(path: Path) -> int:
    return zlib.crc32(ascii(_listing(path)).encode())


def _listing(path: Path) -> list[tuple[str, int, int]]:
    """It returns each file's name, size and time."""
    files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names]
    listing = []
    for file in sorted(files) if path.is_dir() and not path.is_symlink() else [path]:
        with suppress(OSError):
            found = file.lstat()
            listing.append((str(file.relative_to(path)), found.st_size, found.st_mtime_ns))
    return listing
