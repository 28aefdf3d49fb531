"""This is the state that accelerate saves for FSDP, in any of its three forms."""

from dstui.checkpoints.folder import Folder, count_of
from dstui.checkpoints.kinds import distributed

_MODEL, _OPTIMIZER = "pytorch_model_fsdp", "optimizer"


def is_in(folder: Folder) -> bool:
    return bool(folder.matching(rf"{_MODEL}(?:_0)?(?:_rank\d+)?(?:\.bin)?"))


def need_state(folder: Folder, ranks: int) -> None:
    for stem in (_MODEL, _OPTIMIZER):
        _need_part(folder, stem, ranks)


def _need_part(folder: Folder, stem: str, ranks: int) -> None:
    if folder.has_folder(f"{stem}_0"):
        distributed.need_shards(folder.below(f"{stem}_0"))
    elif local := folder.matching(rf"({stem}(?:_0)?)_rank(\d{{1,6}})\.bin"):
        folder.facts.world_size = max(ranks, count_of(local, 2))
        folder.need_of_each_rank(folder.facts.world_size, lambda rank: f"{local[0][1]}_rank{rank}.bin")
    else:
        folder.need(f"{stem}_0" if folder.has(f"{_MODEL}_0") else f"{stem}.bin")
