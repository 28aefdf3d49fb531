"""torch.distributed.checkpoint lets each rank write files of its own. Rank 0 then lists them all in .metadata."""

import re

from dstui.checkpoints import formats
from dstui.checkpoints.folder import Flaw, Folder
from dstui.checkpoints.reading import start_of

NAME = "torch.distributed.checkpoint"
_LIST = ".metadata"
_SHARD = r"__\d{1,6}_\d{1,6}\.distcp"
_LONGEST_LIST = 256 << 20


def recognises(folder: Folder) -> bool:
    return bool(folder.matching(_SHARD))


def check(folder: Folder) -> None:
    if b"optim" not in need_shards(folder):
        raise Flaw("none of its keys names an optimizer", "intact")


def need_shards(folder: Folder) -> bytes:
    """It returns the list, which has the keys of all that was saved."""
    folder.need(_LIST)
    listed = start_of(folder.path_of(_LIST), _LONGEST_LIST)
    named = {name.decode() for name in re.findall(_SHARD.encode(), listed)}
    for name in sorted(named or (found[0] for found in folder.matching(_SHARD))):
        # A shard is a row of torch archives, unless it is compressed.
        if (flaw := folder.flaw_in(name, is_needed=True)) and flaw != formats.FOREIGN:
            raise folder.flaw(name, flaw)
    return listed
