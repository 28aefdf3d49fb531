"""Fixes for a job that ran out of GPU memory."""

from dstui.fixes.command import JobCommand
from dstui.fixes.stacks import Knobs
from dstui.model.findings import Fix


def gpu_memory_fixes(command: JobCommand | None, knobs: Knobs, gpus: int | None, model_state: bool) -> list[Fix]:
    """With `model_state`, the allocation was weights or optimizer state, which no batch size changes."""
    state = [_higher_stage(command, knobs, gpus), _offload(command, knobs)]
    activations = [] if model_state else [_smaller_batch(command, knobs), _checkpointing(command, knobs)]
    return [fix for fix in activations + state if fix] or [
        Fix(
            "Use more GPUs or a smaller model",
            "This command already partitions and offloads what it can. Training only adapters (LoRA) also helps.",
        )
    ]


def _smaller_batch(command: JobCommand | None, knobs: Knobs) -> Fix | None:
    if not command or not knobs.batch:
        config = command and (command.value("--deepspeed_config") or command.value("--deepspeed"))
        return Fix(
            "Halve the micro batch and double the accumulation",
            f"In {config or 'the DeepSpeed config'} these are train_micro_batch_size_per_gpu and "
            'gradient_accumulation_steps; where they say "auto", or the script builds its own DataLoader, change the '
            "script's batch setting. The global batch stays the same. "
            + ("The command has no batch flag to edit." if command else "The log does not show the command."),
        )
    batch = command.number(knobs.batch) or knobs.default_batch
    if not batch or batch == 1:
        return None
    steps = (command.number(knobs.accumulation) or 1) if knobs.accumulation else 1
    smaller = next(size for size in range(min(batch // 2, 4096), 0, -1) if batch * steps % size == 0)
    edited = command.with_flag(knobs.batch, smaller)
    detail = "" if command.has(knobs.batch) else f"The command has no batch flag, so {knobs.stack} used {batch}. "
    for flag in knobs.other_batches:
        other = command.number(flag) or knobs.default_batch or 1
        edited = edited.with_flag(flag, max(1, other // 2))
    if knobs.accumulation:
        edited = edited.with_flag(knobs.accumulation, batch * steps // smaller)
        detail += f"Accumulation goes from {steps} to {batch * steps // smaller}, so the global batch stays the same."
    elif command.has("--global-batch-size"):
        detail += "--global-batch-size keeps the global batch the same."
    else:
        detail += "This shrinks the global batch too, unless you raise the script's gradient accumulation to match."
    return Fix(f"Lower the batch per GPU from {batch} to {smaller}", detail + command.where_to_edit, edited.line())


def _checkpointing(command: JobCommand | None, knobs: Knobs) -> Fix | None:
    if not command or not knobs.checkpointing or any(map(command.has, knobs.checkpointing)):
        return None
    if command.has("--only_optimize_lora"):  # older DeepSpeed-Chat refuses the two together
        return None
    edited = command
    for flag in knobs.checkpointing:
        edited = edited.with_flag(flag)
    detail = "Same result, slower steps: activations are computed twice and not kept."
    return Fix("Turn on gradient checkpointing", detail + command.where_to_edit, edited.line())


def _higher_stage(command: JobCommand | None, knobs: Knobs, gpus: int | None) -> Fix | None:
    if gpus == 1:  # there is nothing to partition across
        return None
    if not command or not knobs.stages:
        return Fix(
            "Raise the ZeRO stage",
            'In the DeepSpeed config, "zero_optimization": {"stage": 2} splits optimizer state and gradients across '
            "the GPUs, and stage 3 the weights too. On a single GPU it saves nothing.",
        )
    stage = min(command.number(flag) or 0 for flag in knobs.stages)
    if stage >= 3:
        return None
    higher = max(2, stage + 1)
    split = "optimizer state and gradients" if higher == 2 else "the weights too"
    detail = f"Splits {split} across the {f'{gpus} ' if gpus else ''}GPUs. Same result, more communication."
    edited = _at_least_stage(command, knobs, higher)
    return Fix(f"Raise the ZeRO stage from {stage} to {higher}", detail + command.where_to_edit, edited.line())


def _offload(command: JobCommand | None, knobs: Knobs) -> Fix | None:
    title = "Offload the optimizer to host memory"
    price = "Slower steps, and about 16 bytes of host memory for each trained parameter."
    if not command or not knobs.offload:
        setting = '"offload_optimizer": {"device": "cpu"}'
        return Fix(title, f'In the DeepSpeed config, add {setting} under "zero_optimization", at stage 2 or 3. {price}')
    if command.has(knobs.offload):
        return None
    # Step 3 refuses offload with the hybrid engine at stage 2.
    edited = _at_least_stage(command, knobs, 3 if command.has("--enable_hybrid_engine") else 2)
    detail = f"{price} DeepSpeed-Chat from before 2023-05-26 refuses --offload.{command.where_to_edit}"
    return Fix(title, detail, edited.with_flag(knobs.offload).line())


def _at_least_stage(command: JobCommand, knobs: Knobs, stage: int) -> JobCommand:
    for flag in knobs.stages:
        command = command.with_flag(flag, max(stage, command.number(flag) or 0))
    return command
