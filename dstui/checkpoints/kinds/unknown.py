"""Of a script's own kind of checkpoint, only this much can be told: whether a file that is there is cut short."""

import os
import re

from dstui.checkpoints import formats
from dstui.checkpoints.folder import Flaw, Folder
from dstui.checkpoints.kinds import weights

_DEEPEST = 3
_SETTINGS = (".json", ".txt", ".md", ".model", ".jinja", ".py", ".yaml")
_OF_A_RANK = r"(.*rank[_-]?)(0|[1-9]\d{0,5})(\.\w+)"


def check(folder: Folder) -> None:
    if not folder.entries:
        raise Flaw("it is empty")
    _need_files(folder, _DEEPEST)
    if folder.has("config.json"):
        weights.need_those_begun(folder)
    others = [name for name in folder.entries if not name.endswith(_SETTINGS) and not weights.is_part(name)]
    if not others and weights.are_in(folder):
        raise Flaw("it has no optimizer state", "weights_only")
    if not others and folder.has("config.json", "adapter_config.json"):
        raise Flaw("the model's weights are missing")


def need_file(folder: Folder, name: str) -> None:
    folder.need_none_cut_short([name])
    if name.endswith(formats.TORCH_SUFFIXES) and formats.lacks_tensors(folder.path_of(name)):
        raise folder.flaw(name, "was closed before all its tensors were written")


def _need_files(folder: Folder, depth: int) -> None:
    for name in sorted(folder.entries):
        if not folder.has_folder(name):
            need_file(folder, name)
        elif depth and not os.path.islink(folder.path_of(name)):
            _need_files(folder.below(name), depth - 1)
    for found in folder.matching(_OF_A_RANK):
        if (size := re.search(r"world_size_(\d{1,6})_", found[1])) and found[2] == "0":
            _need_all_ranks(folder, found, int(size[1]))


def _need_all_ranks(folder: Folder, first: re.Match[str], count: int) -> None:
    folder.facts.world_size = count
    folder.need_of_each_rank(count, lambda rank: f"{first[1]}{rank}{first[3]}")
