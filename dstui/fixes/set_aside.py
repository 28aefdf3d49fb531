"""A job that takes the newest checkpoint by itself, and no path, gets past a torn one only if that has another name."""

import posixpath
import zlib
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from dstui.fixes.saved import Saved, name_of, picked_by
from dstui.job.command import shell_line
from dstui.job.resuming import Pick
from dstui.records.checkpoints import CheckpointOnDisk
from dstui.records.diagnosis import Fix


def torn_in_the_way(pick: Pick | None, saved: Saved) -> list[CheckpointOnDisk]:
    """These are the run's own torn ones that the job would pick, one after the other."""
    wanted = saved.checkpoints.last_usable
    if not pick or pick.how != "newest" or not wanted:
        return []
    found = picked_by(pick, wanted, saved)
    if not found or found not in saved.checkpoints.torn or found.state != "torn":
        return []
    if not fnmatchcase(name_of(found), pick.names):  # a link to it would be left dangling
        return []
    return [found, *torn_in_the_way(pick, without(saved, [found]))]


def without(saved: Saved, torn: Sequence[CheckpointOnDisk]) -> Saved:
    own = tuple(one for one in saved.checkpoints.own if one not in torn)
    return replace(saved, checkpoints=replace(saved.checkpoints, own=own))


def with_renames(fix: Fix, torn: Sequence[CheckpointOnDisk], pick: Pick) -> Fix:
    renames = tuple((one.path, _new_path(one, pick)) for one in torn)
    moves = [shell_line(("mv", "-T", old, new)) for old, new in renames]
    told = [f"The job would pick {posixpath.basename(old)}, so that is first renamed to {new}." for old, new in renames]
    return replace(
        fix,
        title=f"{fix.title}, with {' and '.join(map(name_of, torn))} set aside",
        detail=" ".join([fix.detail, *told]),
        command=fix.command and " && ".join([*moves, fix.command]),
        diff=(*(f"+ {move}" for move in moves), *fix.diff),
        renames=renames,
    )


def _new_path(torn: CheckpointOnDisk, pick: Pick) -> str:
    """The name holds no word that a script looks for. One that takes any name must not find it in the folder."""
    mark = zlib.crc32(f"{torn.path} {torn.written}".encode(errors="replace"))
    name = f".torn-{mark:08x}" if torn.step is None else f".torn-{torn.step}-{mark:08x}"
    folder = posixpath.dirname(torn.path)
    return posixpath.join(posixpath.dirname(folder) if fnmatchcase(name, pick.names) else folder, name)
