"""Megatron fills iter_0000100, and then writes that number into the tracker file beside it."""

import os
import re
from itertools import islice, product

from dstui.checkpoints.folder import MOST_ENTRIES, Flaw, Folder
from dstui.checkpoints.kinds import distributed
from dstui.checkpoints.pickles import Pickle

NAME = "Megatron"
TRACKER = "latest_checkpointed_iteration.txt"
_FOLDER = r"iter_(\d{7,12})"
_PART = r"mp_rank_(\d{2,3})(?:_(\d{3}))?(?:_(\d{3}))?"  # the tensor, the pipeline and the expert rank
_STATE, _COMMON = "model_optim_rng.pt", "common.pt"


def recognises(folder: Folder) -> bool:
    if not re.fullmatch(_FOLDER, folder.name):
        return False
    is_begun = folder.matching(_PART) or folder.has(_COMMON) or distributed.recognises(folder)
    return bool(is_begun) or folder.parent.has(TRACKER)


def check(folder: Folder) -> None:
    arguments = _need_parts(folder) if folder.matching(_PART) else _need_distributed(folder)
    folder.facts.micro_batch = arguments.number("micro_batch_size")
    _need_to_be_tracked(folder)
    if arguments.is_true("no_save_optim"):
        raise Flaw("it was saved with --no-save-optim", "weights_only")


def _need_distributed(folder: Folder) -> Pickle:
    """This is the format torch_dist."""
    if not distributed.recognises(folder) and folder.has("metadata.json"):
        folder.need_none_cut_short()
        if folder.json("metadata.json").get("sharded_backend") == "zarr":
            _need_to_be_tracked(folder)
            raise Flaw("its zarr arrays are not checked", "intact")
    listed = distributed.need_shards(folder)
    if folder.has(_COMMON) or b"common_state" not in listed:
        folder.need(_COMMON)
    folder.json("metadata.json")
    return folder.pickle(_COMMON)


def _need_parts(folder: Folder) -> Pickle:
    """This is the format torch, with a folder for each part of the model."""
    parts = folder.matching(_PART)
    first = folder.below(parts[0][0])
    state = "model_rng.pt" if first.has("model_rng.pt") else _STATE  # for a time the optimizer had a file of its own
    arguments = first.pickle(state)
    has_own_file = arguments.is_true("use_distributed_optimizer") and not arguments.is_true("no_save_optim")
    names = [found[0] for found in parts] if state != _STATE else _all_parts(parts, arguments)
    for name in names:
        if not folder.has_folder(name):
            raise folder.flaw(name, "is missing")
        part = folder.below(name)
        part.need_none_cut_short()
        if state == _STATE:
            part.need(_STATE, *(["distrib_optim.pt"] if has_own_file or first.has("distrib_optim.pt") else []))
        else:
            part.need(state if part.has(state) else "optim.pt")
    return arguments


def _all_parts(parts: list[re.Match[str]], arguments: Pickle) -> list[str]:
    seen = [max(int(found[group] or 0) for found in parts) + 1 for group in range(1, (parts[0].lastindex or 1) + 1)]
    tensor, pipeline, expert = (
        arguments.number(f"{kind}_model_parallel_size") or 1 for kind in ("tensor", "pipeline", "expert")
    )
    stated = [tensor, *(size for size in (pipeline, expert) if size > 1)]
    sizes = list(map(max, seen, stated)) if len(stated) == len(seen) else seen
    grid = islice(product(*(range(min(size, 1000)) for size in sizes)), MOST_ENTRIES)
    return [f"mp_rank_{first:02d}" + "".join(f"_{rank:03d}" for rank in rest) for first, *rest in grid]


def _need_to_be_tracked(folder: Folder) -> None:
    """An older one was tracked in its time, and so was one that the user has since stepped back from."""
    tracked = folder.parent.text(TRACKER)
    if tracked != "release" and not re.fullmatch(r"\d{1,12}", tracked):
        raise Flaw(f"{TRACKER} holds no number", "unreadable")
    is_later = tracked == "release" or int(folder.name.removeprefix("iter_")) > int(tracked)
    if is_later and max(folder.facts.times, default=0) >= os.stat(folder.parent.path_of(TRACKER)).st_mtime:
        raise Flaw(f"{TRACKER} still names {tracked}")
