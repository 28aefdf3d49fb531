"""accelerate's save_state writes the model, the optimizer and the scheduler, and then each rank's random state."""

from dstui.checkpoints.folder import Flaw, Folder, count_of
from dstui.checkpoints.kinds import deepspeed, fsdp, weights

NAME = "accelerate"
_RANDOM = r"random_states_(\d{1,6})\.pkl"


def recognises(folder: Folder) -> bool:
    if folder.matching(_RANDOM) or (folder.has("optimizer.bin") and weights.are_in(folder)):
        return True
    return folder.has_folder("pytorch_model") and deepspeed.recognises(folder.below("pytorch_model"))


def check(folder: Folder) -> None:
    ranks = max(count_of(folder.matching(_RANDOM)), folder.writers.world_size or 1)
    weights.need_those_begun(folder)
    folder.need_none_cut_short()
    if folder.has_folder("pytorch_model"):
        deepspeed.need_marked_tag(folder)
    elif fsdp.is_in(folder):
        fsdp.need_state(folder, ranks)
    folder.need_of_each_rank(folder.facts.world_size or ranks, lambda rank: f"random_states_{rank}.pkl")
    if folder.has_folder("pytorch_model") or fsdp.is_in(folder):
        return
    if not folder.has("optimizer.bin"):
        raise Flaw("it has no optimizer.bin", "weights_only")
    folder.need("optimizer.bin")
    if not weights.are_in(folder):
        raise Flaw("the script saves its model in a way of its own", "intact")
