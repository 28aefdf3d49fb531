"""This module orders the fixes for a job that ran out of GPU memory, by what filled it."""

from collections.abc import Callable
from dataclasses import replace

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.fixes import activations, model_parts, weights
from dstui.fixes.change import with_variables
from dstui.fixes.filling import Filling, Work
from dstui.fixes.model_states import Hardware, more_gpus, split_weights, state_fixes
from dstui.job.config import JobConfig
from dstui.logs.oom_message import OomMessage
from dstui.records.diagnosis import SPEED, Fix

_NEW_ALLOCATOR = "PYTORCH_ALLOC_CONF"  # torch 2.9 has one name for all vendors
_FRAGMENTED = 0.03  # of the GPU
_MOSTLY_FRAGMENTED = 0.10
_LIKE_THE_LOGITS = 2 * words.GIB  # above DeepSpeed's buckets, and the gradient of nearly any matrix
_NEVER_JUST_FRAGMENTED = ("states", "estimated states", "gradients", "loading", "evaluation outputs")

_Fixes = list[Fix | None]


@frozen
class _Case:
    job: JobConfig
    message: OomMessage
    filling: Filling
    hardware: Hardware


def gpu_memory_fixes(job: JobConfig, message: OomMessage, filling: Filling, hardware: Hardware) -> list[Fix]:
    candidates = _BY_WORK[filling.work](_Case(job, message, filling, hardware))
    fixes = list({fix.title: fix for fix in candidates if fix}.values())
    fixes.sort(key=lambda fix: fix == more_gpus(job))  # it is the last resort
    if allocator := _allocator(job, message):
        is_large = (message.cached or 0) >= _MOSTLY_FRAGMENTED * (message.total or 0)
        fixes.insert(0 if is_large and filling.work not in _NEVER_JUST_FRAGMENTED else 1, allocator)
    return fixes


def _step(case: _Case) -> _Fixes:
    """The first is the batch's, or None."""
    job, filling = case.job, case.filling
    batch = model_parts.scoring_batch(job) if filling.is_scoring else None
    batch = batch or activations.smaller_batch(job, case.message)
    if filling.is_oversized:  # nothing that frees other memory can help
        return [batch, _smaller_inputs(case), model_parts.split_sequences(job)]
    return [
        batch,
        weights.resume_on_the_host(is_certain=False) if filling.follows_resume else None,
        model_parts.one_process_for_each_gpu() if filling.gathers_on_one_gpu else None,
        None if filling.has_checkpointing or filling.is_scoring else activations.checkpointing(job),
        *_beyond_checkpointing(case),
        weights.no_reference_model(job, filling),
        weights.quantised_weights(job, filling) if filling.has_adapters else None,
    ]


def _beyond_checkpointing(case: _Case) -> _Fixes:
    """Smaller inputs lead where their size is known, or is the likely trouble."""
    job, filling = case.job, case.filling
    to_free = max(case.message.wanted or 0, (case.hardware.gpu or 0) // 20)
    split, *offload = state_fixes(job, case.hardware, to_free)
    if filling.is_quantised and not split.diff:
        split, offload = weights.split_quantised(job) or split, []
    inputs, precision = _smaller_inputs(case), activations.half_precision(job)
    loss = model_parts.fused_loss(job) if filling.is_language_model else None
    engine = model_parts.smaller_engine(job, is_known_to_run=False)
    if filling.is_late or filling.sees_images or job.sequence_length:
        return [inputs, engine, precision, split, loss, *offload]
    return [engine, precision, split, inputs, loss, *offload]


def _backward(case: _Case) -> _Fixes:
    """In a language model, a very large request at this point is usually the gradient of the logits."""
    batch, *rest = _step(case)
    is_of_logits = case.filling.is_language_model and (case.message.wanted or 0) >= _LIKE_THE_LOGITS
    return [batch, model_parts.fused_loss(case.job) if is_of_logits else None, *rest]


def _smaller_inputs(case: _Case) -> Fix | None:
    """An example that is cut loses the tokens of its images, which is an error."""
    if case.filling.sees_images:
        return model_parts.fewer_pixels(case.job)
    if case.job.sequence_length:
        return activations.shorter_sequences(case.job)
    return model_parts.capped_length(case.job)


def _in_one_part(case: _Case, own: Fix | None) -> _Fixes:
    """Checkpointing and ZeRO do not make that part's tensors smaller, so they come last."""
    batch, *rest = _step(case)
    if batch and batch.unattended:
        return [batch, own, _smaller_inputs(case), *rest]
    return [own, batch, _smaller_inputs(case), *rest]


def _logits(case: _Case) -> _Fixes:
    return _in_one_part(case, model_parts.fused_loss(case.job))


def _attention(case: _Case) -> _Fixes:
    return _in_one_part(case, model_parts.efficient_attention(case.job))


def _images(case: _Case) -> _Fixes:
    attention = model_parts.efficient_attention(case.job) if case.filling.is_oversized else None
    return [model_parts.fewer_pixels(case.job), attention, *_step(case)]


def _evaluation(case: _Case) -> _Fixes:
    job = case.job
    batch = activations.smaller_evaluation_batch(job)
    if not case.filling.has_stepped and job.framework.evaluation_batch_flags:  # the training's is still untried
        both = activations.smaller_batch(job)
        batch = both if both and both.unattended and batch and batch.unattended else batch
    return [batch, model_parts.evaluation_outputs(job), _smaller_inputs(case)]


def _evaluation_outputs(case: _Case) -> _Fixes:
    return [model_parts.evaluation_outputs(case.job), activations.smaller_evaluation_batch(case.job)]


def _generation(case: _Case) -> _Fixes:
    job = case.job
    batch = activations.smaller_batch(job) if job.micro_batch else None
    return [batch, model_parts.less_generation(job), activations.shorter_sequences(job), *_splitting(case)]


def _engine(case: _Case) -> _Fixes:
    job = case.job
    return [model_parts.smaller_engine(job), model_parts.sleeping_engine(job), model_parts.smaller_engine_batches()]


def _engine_weights(case: _Case) -> _Fixes:
    return [model_parts.split_engine(case.job), model_parts.sleeping_engine(case.job)]


def _engine_cache(case: _Case) -> _Fixes:
    job = case.job
    return [model_parts.larger_engine(job), model_parts.smaller_engine_batches(), model_parts.split_engine(job)]


def _loading(case: _Case) -> _Fixes:
    job, filling = case.job, case.filling
    return [
        weights.load_in_parts(job),
        weights.no_upcast(filling),
        weights.split_quantised(job) if filling.is_quantised else split_weights(job, case.hardware),
        weights.load_in_16_bits(job, filling),
        weights.quantised_weights(job, filling),
    ]


def _splitting(case: _Case) -> _Fixes:
    return [*state_fixes(case.job, case.hardware)]


def _states(case: _Case) -> _Fixes:
    job, filling = case.job, case.filling
    return [
        *_splitting(case),
        weights.small_optimizer(job, filling),
        weights.adapters(job, filling),
        weights.step_in_place(filling),
        weights.quantised_weights(job, filling) if filling.has_adapters else None,
    ]


def _gradients(case: _Case) -> _Fixes:
    job, filling = case.job, case.filling
    return [*_splitting(case), weights.adapters(job, filling), weights.load_in_16_bits(job, filling)]


def _estimated_states(case: _Case) -> _Fixes:
    batch = activations.smaller_batch(case.job)
    return [*_states(case), replace(batch, unattended=False) if batch else None]


def _garbled_size(case: _Case) -> _Fixes:
    detail = (
        "A collective on Python objects first exchanges their sizes. Call it on every rank in the same order, after "
        "torch.cuda.set_device(local_rank). TORCH_DISTRIBUTED_DEBUG=DETAIL names the call that differs."
    )
    return [Fix("If it failed in a collective, make every rank call the same one", detail)]


_BY_WORK: dict[Work, Callable[[_Case], _Fixes]] = {
    "starting": lambda case: [],  # it is all a matter of the GPU's other users
    "loading": _loading,
    "resuming": lambda case: [weights.resume_on_the_host(), *_splitting(case)],
    "states": _states,
    "estimated states": _estimated_states,
    "gradients": _gradients,
    "buckets": lambda case: [weights.smaller_buckets(case.job), *_step(case)],
    "forward": _step,
    "backward": _backward,
    "logits": _logits,
    "attention": _attention,
    "images": _images,
    "evaluation": _evaluation,
    "evaluation outputs": _evaluation_outputs,
    "generation": _generation,
    "engine": _engine,
    "engine weights": _engine_weights,
    "engine cache": _engine_cache,
    "saving": lambda case: [weights.save_in_parts(case.job), weights.room_for_saving()],
    "garbled size": _garbled_size,
    "unknown": _step,
}


def is_fragmented(message: OomMessage) -> bool:
    """The request would have fitted into what torch holds unused, and that is more than the usual slack."""
    if not message.wanted or not message.total or message.counts_released_memory:
        return False
    cached = message.cached or 0
    room = cached + (message.free or 0)
    if message.allowed and message.allocated is not None:  # the process has set itself a limit
        room = min(room, message.allowed - message.allocated)
    return room >= message.wanted and cached >= _FRAGMENTED * message.total


def _allocator_settings(job: JobConfig, names: tuple[str, ...]) -> str:
    if job.typed is None:  # the variables are then not the job's
        return ""
    return next((settings for name in names if (settings := job.variables.get(name))), "")


def _allocator(job: JobConfig, message: OomMessage) -> Fix | None:
    """An inference engine that sleeps refuses expandable segments."""
    names = (_NEW_ALLOCATOR, f"PYTORCH_{message.platform}_ALLOC_CONF")
    may_sleep = job.framework.always_has_engine or "Sleep mode" in job.echoes
    setting = "expandable_segments:True" if message.has_expandable_segments else "max_split_size_mb:512"
    present = _allocator_settings(job, names)
    if not is_fragmented(message) or setting in present or (may_sleep and message.has_expandable_segments):
        return None
    name = setting.partition(":")[0]
    kept = [part for part in present.split(",") if part and not part.startswith(name)]
    if job.on_rocm and message.has_expandable_segments and "max_split_size_mb" not in present:
        kept.append("max_split_size_mb:512")  # most ROCm builds only warn that they have no expandable segments
    detail = (
        f"torch held {words.size(message.cached or 0)} unused, in pieces too small for "
        f"{words.size(message.wanted or 0)}."
    )
    fix = Fix("Keep the allocator from fragmenting", detail, effect=SPEED, unattended=True)
    used = names if message.has_expandable_segments else names[1:]
    return with_variables(fix, job, **dict.fromkeys(used, ",".join([*kept, setting])))
