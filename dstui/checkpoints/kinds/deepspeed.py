"""DeepSpeed's save_checkpoint fills a folder named by a tag, and then writes the tag into `latest` beside it."""

import os
import re

from dstui.checkpoints.folder import MOST_ENTRIES, Flaw, Folder, count_of
from dstui.checkpoints.pickles import Pickle
from dstui.common import words

NAME = "DeepSpeed"
LATEST = "latest"
_MODEL = r"(?:zero_pp_rank_(\d{1,6})_)?mp_rank_(\d{2,4})_model_states\.pt"  # with a rank under ZeRO-3
_OPTIMIZER = r"(bf16_)?zero_pp_rank_(\d{1,6})_mp_rank_(\d{2,4})(_?)optim_states\.pt"
_LAYER = r"layer_\d+(?:-\w+)*-model_states\.pt"
_EXPERT = r"((?:layer_\d+_)?expert_)(\d{1,5})(_mp_rank_\d+_model_states\.pt)"
_EXPERT_OPTIMIZER = r"expp_rank_(\d{1,5})(_mp_rank_\d+_optim_states\.pt)"


def recognises(folder: Folder) -> bool:
    if folder.matching("|".join((_MODEL, _OPTIMIZER, _LAYER, _EXPERT, _EXPERT_OPTIMIZER))):
        return True
    return not folder.entries and bool(re.fullmatch(r"global_step\d+", folder.name))


def check(folder: Folder) -> None:
    state = need_tag(folder)
    if state.has("global_steps"):
        folder.facts.step = state.number("global_steps")
    if not _is_universal(folder):
        _need_to_be_marked(folder)


def tags_in(folder: Folder) -> list[str]:
    return [name for name in sorted(folder.entries) if folder.has_folder(name) and recognises(folder.below(name))]


def need_marked_tag(folder: Folder) -> Pickle:
    """It is for a framework that gives each save a folder of its own, and loads it by `latest`."""
    marker = "latest_universal" if folder.has("latest_universal") and not folder.has(LATEST) else LATEST
    if not folder.has(marker):
        for begun in tags_in(folder)[:1]:
            need_tag(folder.below(begun))
    tag = folder.text(marker)
    if not folder.has_folder(tag):
        raise folder.flaw(marker, f"names {words.shortened(ascii(tag), 60)}, which is missing")
    return need_tag(folder.below(tag))


def need_tag(folder: Folder) -> Pickle:
    """It returns the engine's state."""
    models, shards = folder.matching(_MODEL), folder.matching(_OPTIMIZER)
    state = folder.pickle(models[0][0]) if models else Pickle()
    folder.facts.micro_batch = folder.facts.micro_batch or state.number("train_micro_batch_size_per_gpu")
    if _is_universal(folder):
        _need_universal(folder)
        return state
    parts = _model_parts(folder, state, max(count_of(models, 2), count_of(shards, 3), 1))
    is_stage_3 = any(found[1] for found in models)
    if shards or is_stage_3 or state.is_set("param_shapes"):
        _need_shards(folder, state, parts, is_stage_3)
    if not is_stage_3:
        folder.need(*(f"mp_rank_{part:02d}_model_states.pt" for part in range(parts)))
    folder.need(*(found[0] for found in folder.matching(_LAYER)))
    _need_experts(folder, state, parts)
    if not shards and state.is_none("optimizer") and not folder.matching(_EXPERT_OPTIMIZER):
        raise Flaw("it has no optimizer state", "weights_only")
    return state


def _model_parts(folder: Folder, state: Pickle, seen: int) -> int:
    """Tensor and pipeline parallelism split the model into parts, each of which has an mp_rank."""
    stated = (state.number("pp_degree") or 1) * (state.number("tp_degree") or state.number("mp_world_size") or 1)
    replicas, world = state.number("dp_world_size"), folder.writers.world_size
    if folder.matching(_LAYER) and replicas and world:  # an older pipeline does not state its stages
        stated = max(stated, world // replicas)
    return min(max(seen, stated), MOST_ENTRIES)


def _need_shards(folder: Folder, state: Pickle, parts: int, is_stage_3: bool) -> None:
    shards = folder.matching(_OPTIMIZER)
    by_the_run = (folder.writers.world_size or 0) // parts
    replicas = state.number("dp_world_size") or max(count_of(shards, 2), by_the_run, 1)
    ranks = sorted((int(found[2]), int(found[3])) for found in shards)
    if 1 < parts <= replicas == len(ranks) and ranks == [(rank, rank % parts) for rank in range(replicas)]:
        folder.facts.world_size = replicas  # under sequence parallelism each rank has one shard, whatever its mp_rank
        folder.need(*(found[0] for found in shards))
        return
    folder.facts.world_size = replicas * parts
    prefix, joint = (shards[0][1] or "", shards[0][4]) if shards else ("", "_")

    def stem(rank: int) -> str:
        return f"zero_pp_rank_{rank // parts}_mp_rank_{rank % parts:02d}"

    if is_stage_3:
        folder.need_of_each_rank(replicas * parts, lambda rank: f"{stem(rank)}_model_states.pt")
    folder.need_of_each_rank(replicas * parts, lambda rank: f"{prefix}{stem(rank)}{joint}optim_states.pt")


def _need_experts(folder: Folder, state: Pickle, parts: int) -> None:
    """Where the state does not tell their number, only a gap shows."""
    experts, optimizers = folder.matching(_EXPERT), folder.matching(_EXPERT_OPTIMIZER)
    names = {found[0] for found in (*experts, *optimizers)}
    names |= {f"{found[1]}{max(0, int(found[2]) - 1)}{found[3]}" for found in experts}
    names |= {f"expp_rank_{max(0, int(found[1]) - 1)}{found[2]}" for found in optimizers}
    for found in optimizers[:1]:
        sizes = re.findall(rb"ep_size_([1-9]\d{0,4})", folder.pickle(found[0]).data)  # its groups are named so
        names |= {f"expp_rank_{int(size) - 1}{found[2]}" for size in sizes}
    if parts == 1 and all(found[0].startswith("layer_") for found in experts):
        for layer, count in enumerate(state.numbers("num_experts")):
            names |= {f"layer_{layer}_expert_{count - 1}_mp_rank_00_model_states.pt"} if count else set()
    folder.need(*sorted(names))


def _is_universal(folder: Folder) -> bool:
    return folder.has_folder("zero") and not folder.matching(_OPTIMIZER)


def _need_universal(folder: Folder) -> None:
    """The converter writes a folder for each parameter, then the optimizer's settings, and copies the model last."""
    zero = folder.below("zero")
    parameters = [zero.below(name) for name in sorted(zero.entries) if zero.has_folder(name)]
    for parameter in parameters:
        parameter.need_none_cut_short()
        if not parameter.entries:
            parameter.need("fp32.pt")
    zero.need("optimizer_state.pt")
    folder.need(*[found[0] for found in folder.matching(_MODEL)] or ["mp_rank_00_model_states.pt"])


def _need_to_be_marked(folder: Folder) -> None:
    """An older tag has been marked in its time. So has none that was saved with save_latest=False."""
    try:
        tag = folder.parent.text(LATEST)
    except Flaw as flaw:
        raise Flaw(f"{flaw.problem}, so load_checkpoint finds it only by its tag", "intact") from None
    is_newer = max(folder.facts.times) > os.stat(folder.parent.path_of(LATEST)).st_mtime
    if is_newer and _comes_after(folder.name, tag):
        raise Flaw(f"{LATEST} still names {words.shortened(tag, 60)}")


def _comes_after(tag: str, other: str) -> bool:
    own, others = (re.findall(r"\d{1,18}", one) for one in (tag, other))
    is_alike = re.sub(r"\d+", "", tag) == re.sub(r"\d+", "", other)
    return is_alike and list(map(int, own)) > list(map(int, others))
