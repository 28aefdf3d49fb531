"""This module finds what may be checkpoints below a folder."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from dstui.checkpoints import names
from dstui.checkpoints.folder import Folder
from dstui.checkpoints.judge import judge, kind_of
from dstui.checkpoints.kinds import deepspeed
from dstui.records.checkpoints import CheckpointOnDisk

_DEEPEST = 5
_MOST_ENTRIES = 20_000
_VIEW = r"/fixes/view-[0-9a-f]{8}$"  # dstui's own folder of links into a checkpoint


def checkpoints_in(root: str, deepest: int = _DEEPEST) -> list[CheckpointOnDisk]:
    """It judges all at or below the path, whoever wrote them. The earliest step is first."""
    found = filter(None, map(judge, paths_below(root, deepest)))
    return sorted(found, key=lambda one: (one.step or 0, one.written))


def paths_below(root: str, deepest: int = _DEEPEST) -> Iterator[str]:
    """It yields the root itself if that is one. A large data set cannot use up the search of the folders beside it."""
    if os.path.isfile(root):
        yield root
    folders, count = [(Folder(os.path.abspath(root)), 0)], 0
    for folder, depth in folders:
        if _is_checkpoint(folder):
            yield from [] if depth and _is_second_name(folder) else [folder.path]
            continue
        with suppress(OSError):
            count += min(len(folder.entries), _MOST_ENTRIES // 20)
            for name, entry in folder.entries.items():
                if not _is_folder(entry):
                    yield from [entry.path] if names.is_checkpoint_file(name) else []
                elif depth < deepest and len(folders) < _MOST_ENTRIES // 10 and _may_hold_checkpoints(entry):
                    folders.append((Folder(entry.path), depth + 1))
        if count > _MOST_ENTRIES:
            return


def enclosing(path: str) -> str:
    """A log may name a file or a tag inside a checkpoint. It returns that checkpoint's path, or else the same one."""
    above = os.path.dirname(path)
    for place in (os.path.dirname(above), above):
        is_named_so = names.is_numbered(os.path.basename(place)) or place.endswith(".ckpt")
        if _is_checkpoint(Folder(place)) or (is_named_so and not os.path.lexists(place)):
            return place
    return path


def _is_second_name(folder: Folder) -> bool:
    """It is a link such as `last-checkpoint`, to one beside it."""
    if not os.path.islink(folder.path):
        return False
    return os.path.dirname(os.path.realpath(folder.path)) == os.path.realpath(folder.parent.path)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """A link in a loop is none."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _is_checkpoint(folder: Folder) -> bool:
    is_numbered = names.is_numbered(folder.name)
    try:
        if kind_of(folder):
            return True
        return is_numbered and not any(map(names.is_numbered, folder.entries)) and not deepspeed.tags_in(folder)
    except OSError:
        return is_numbered and os.path.lexists(folder.path)


def traces_below(root: str) -> Iterator[os.DirEntry[str]]:
    """It yields all that a new start could overwrite: checkpoints, loose weights, and pointers such as `latest`."""
    folders = [(root, 0)]
    count = 0
    for folder, depth in folders:
        with suppress(OSError), os.scandir(folder) as listing:
            for entry in listing:
                count += 1
                if count > _MOST_ENTRIES:
                    return
                if names.is_trace(entry.name):
                    yield entry
                elif depth < _DEEPEST and _may_hold_checkpoints(entry) and entry.is_dir():
                    folders.append((entry.path, depth + 1))


def _may_hold_checkpoints(entry: os.DirEntry[str]) -> bool:
    if re.search(_VIEW, entry.path):
        return False
    return not entry.name.startswith(".") and entry.name not in ("site-packages", "__pycache__", "node_modules")
