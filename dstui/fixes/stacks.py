"""Which memory flags a training script is known to take. A flag is never invented for another script."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from dstui.fixes.command import JobCommand

_TRAIN, _EVAL = "--per_device_train_batch_size", "--per_device_eval_batch_size"
_ACCUMULATION = "--gradient_accumulation_steps"
_CHAT_FLAGS = (
    "--zero_stage",
    "--data_split",
    "--lora_dim",
    "--max_seq_len",
    "--model_name_or_path",
    "--num_padding_at_beginning",
)
_OTHER_BATCH_FLAGS = (
    _TRAIN,
    "--micro-batch-size",
    "--micro_batch_size",
    "--micro_train_batch_size",
    "--train_micro_batch_size_per_gpu",
    "--per_gpu_train_batch_size",
    "--batch_size",
    "--batch-size",
    "--train_batch_size",
)


@dataclass(frozen=True)
class Knobs:
    stack: str | None = None
    batch: str | None = None
    other_batches: tuple[str, ...] = ()  # evaluation or generation
    default_batch: int | None = None
    accumulation: str | None = None
    stages: tuple[str, ...] = ()
    offload: str | None = None
    checkpointing: tuple[str, ...] = ()


def knobs_of(command: JobCommand, frame_paths: Sequence[str], before_chat_rename: bool) -> Knobs:
    """`before_chat_rename`: step 3 of DeepSpeed-Chat renamed its batch flags on 2023-08-17."""
    is_main = bool(command.script) and os.path.basename(command.script[0]) == "main.py"
    places = " ".join([*command.script, command.directory or "", command.written_in or "", *frame_paths])
    if is_main and command.has("--actor_model_name_or_path"):
        return _chat_step_3(command, before_chat_rename)
    if is_main and ("DeepSpeed-Chat" in places or "/dschat/" in places or sum(map(command.has, _CHAT_FLAGS)) >= 2):
        checkpointing = ("--gradient_checkpointing",)
        return Knobs(
            "DeepSpeed-Chat", _TRAIN, (_EVAL,), 16, _ACCUMULATION, ("--zero_stage",), "--offload", checkpointing
        )
    takes_trainer_flags = command.has("--output_dir") and any(map(command.has, (_TRAIN, "--do_train", "--deepspeed")))
    if takes_trainer_flags and any(path.endswith("transformers/trainer.py") for path in frame_paths):
        return Knobs("HF Trainer", _TRAIN, (_EVAL,), 8, _ACCUMULATION, checkpointing=("--gradient_checkpointing",))

    def present(*flags: str) -> tuple[str, ...]:
        return tuple(flag for flag in flags if command.number(flag) is not None)

    return Knobs(
        batch=next(iter(present(*_OTHER_BATCH_FLAGS)), None),
        other_batches=present(_EVAL, "--eval_batch_size"),
        accumulation=next(iter(present(_ACCUMULATION, "--gradient-accumulation-steps")), None),
        stages=present("--zero_stage", "--zero-stage"),
    )


def _chat_step_3(command: JobCommand, before_rename: bool) -> Knobs:
    old = ("--per_device_mini_train_batch_size", _TRAIN)
    new = ("--per_device_training_batch_size", "--per_device_generation_batch_size")
    training, generation = (
        old if any(map(command.has, old)) or (before_rename and not any(map(command.has, new))) else new
    )
    stages = ("--actor_zero_stage", "--critic_zero_stage")
    checkpointing = ("--actor_gradient_checkpointing", "--critic_gradient_checkpointing")
    return Knobs("DeepSpeed-Chat", training, (generation,), 16, _ACCUMULATION, stages, "--offload", checkpointing)
