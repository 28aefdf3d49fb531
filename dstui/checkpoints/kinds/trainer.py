"""The Trainer writes the weights, the optimizer, the scheduler, each rank's random state, and last its own state."""

import math
import os
import re
from contextlib import suppress

from dstui.checkpoints.folder import Flaw, Folder, count_in, count_of
from dstui.checkpoints.kinds import deepspeed, fsdp, weights

NAME = "Trainer"
_FOLDER = r"(tmp-)?checkpoint-\d+(?:-\w+)?"
_STATE, _ARGUMENTS, _MARKER = "trainer_state.json", "training_args.bin", "checkpoint-is-incomplete.txt"
_RANDOM = r"rng_state_(\d{1,6})\.pth"
_MOST_LOSSES = 2_000


def recognises(folder: Folder) -> bool:
    """An output folder has the final weights and a state too, and is no checkpoint."""
    if folder.has(_MARKER) or (folder.has(_STATE, _ARGUMENTS) and _has_random_state(folder)):
        return True
    if not (named := re.fullmatch(_FOLDER, folder.name)):
        return False
    if named[1] or folder.has(_STATE, _ARGUMENTS) or _has_random_state(folder):
        return True
    beside = folder.parent.matching(_FOLDER)
    return any(os.path.exists(folder.parent.path_of(f"{other[0]}/{_STATE}")) for other in beside)


def check(folder: Folder) -> None:
    with suppress(Flaw):  # it is the last to be written, so other flaws say more
        _read_state(folder)
    if folder.has(_MARKER):
        raise Flaw(f"{_MARKER} is still in it")
    if folder.name.startswith("tmp-"):
        raise Flaw("it has not been given its final name")
    weights.need_those_begun(folder)
    folder.need_none_cut_short()
    if _was_saved_without_state(folder):
        _need_weights(folder)
        _read_state(folder)
        raise Flaw("it has no optimizer, scheduler or random state, as with save_only_model", "weights_only")
    _need_training_state(folder)
    _need_random_state(folder)
    if folder.facts.total_steps is None:
        _read_state(folder)


def _has_random_state(folder: Folder) -> bool:
    return folder.has("rng_state.pth") or bool(folder.matching(_RANDOM))


def _was_saved_without_state(folder: Folder) -> bool:
    if _has_random_state(folder) or folder.has("optimizer.pt", "optimizer.bin", "optimizer_0", "scheduler.pt"):
        return False
    if folder.pickle(_ARGUMENTS).is_true("save_only_model"):
        return True
    return folder.has(_STATE) and not _uses_deepspeed(folder)


def _uses_deepspeed(folder: Folder) -> bool:
    return folder.has(deepspeed.LATEST) or bool(folder.matching(r"global_step\d+\w*"))


def _need_training_state(folder: Folder) -> None:
    if _uses_deepspeed(folder):
        if not deepspeed.need_marked_tag(folder).is_set("lr_scheduler"):  # or else the engine has saved it
            folder.need("scheduler.pt")
        return
    if fsdp.is_in(folder):
        fsdp.need_state(folder, _ranks(folder))
    elif not folder.has(_STATE, "optimizer.pt", "optimizer.bin"):
        raise Flaw(f"the optimizer's state and {_STATE} are missing")
    else:
        _need_weights(folder)
        folder.need("optimizer.bin" if folder.has("optimizer.bin") else "optimizer.pt")
    folder.need("scheduler.pt")


def _need_weights(folder: Folder) -> None:
    """Each of several adapters has a folder of its own."""
    adapters = [folder.below(name) for name in folder.entries if folder.has_folder(name)]
    holders = [one for one in (folder, *adapters) if weights.are_in(one)]
    for holder in holders:
        weights.need_those_begun(holder)
    if not holders and not fsdp.is_in(folder) and not _uses_deepspeed(folder):
        raise Flaw("the model's weights are missing")


def _need_random_state(folder: Folder) -> None:
    """The loader goes on without it, but with other dropout and other samples."""
    ranks = _ranks(folder)
    if ranks > 1 or folder.has("rng_state_0.pth"):
        folder.need_of_each_rank(ranks, lambda rank: f"rng_state_{rank}.pth")
    else:
        folder.need("rng_state.pth")


def _ranks(folder: Folder) -> int:
    """What the checkpoint says of itself comes first. A single process numbers no file."""
    stated = folder.pickle(_ARGUMENTS).number("num_processes") or folder.facts.world_size
    seen = count_of(folder.matching(_RANDOM))
    if not stated and not seen and folder.has("rng_state.pth"):
        return 1
    return stated or max(seen, folder.writers.world_size or 0, 2 if seen else 1)


def _read_state(folder: Folder) -> None:
    state, facts = folder.json(_STATE), folder.facts
    if (step := count_in(state.get("global_step"))) is None:
        raise folder.flaw(_STATE, "has no whole number as its global_step")
    facts.step, facts.total_steps = step, count_in(state.get("max_steps")) or None
    facts.micro_batch = count_in(state.get("train_batch_size"))
    history = state.get("log_history")
    if isinstance(history, list):
        facts.losses = tuple(filter(None, map(_loss_in, history[-_MOST_LOSSES:])))


def _loss_in(entry: object) -> tuple[int, float] | None:
    if not isinstance(entry, dict):
        return None
    step, loss = count_in(entry.get("step")), entry.get("loss")
    return (step, loss) if step is not None and isinstance(loss, float) and math.isfinite(loss) else None
