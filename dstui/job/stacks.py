"""Which flags a training script is known to take, and their defaults. A flag is never invented for another script."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace

from dstui.common.frozen import frozen
from dstui.job.command import JobCommand
from dstui.job.launchers import is_factory, launcher_of
from dstui.job.script import Script

CHAT, TRAINER, FACTORY, MEGATRON = "DeepSpeed-Chat", "HF Trainer", "LLaMA-Factory", "Megatron-DeepSpeed"

_TRAIN, _EVAL = "--per_device_train_batch_size", "--per_device_eval_batch_size"
_ACCUMULATION, _CHECKPOINTING = "--gradient_accumulation_steps", "--gradient_checkpointing"
_CHAT_FLAGS = (
    "--zero_stage",
    "--data_split",
    "--lora_dim",
    "--max_seq_len",
    "--model_name_or_path",
    "--num_padding_at_beginning",
)
_TRAINER_FLAGS = (
    "--do_train --save_strategy --eval_strategy --evaluation_strategy --save_total_limit --logging_steps --report_to "
    "--overwrite_output_dir --dataloader_num_workers --warmup_ratio --ddp_timeout --remove_unused_columns --tf32"
).split()
_MICRO_BATCHES = (
    _TRAIN,
    "--micro_batch_size",
    "--micro_train_batch_size",
    "--train_micro_batch_size_per_gpu",
    "--per_gpu_train_batch_size",
    "--per_device_batch_size",
)
_ANY_BATCHES = ("--global_batch_size", "--batch_size", "--train_batch_size")
_ACCUMULATIONS = (
    _ACCUMULATION,
    "--grad_accum_steps",
    "--grad_accum",
    "--accumulation_steps",
    "--accumulate_grad_batches",
)
_LENGTHS = (
    "--model_max_length",
    "--max_seq_length",
    "--max_seq_len",
    "--seq_length",
    "--seq_len",
    "--block_size",
    "--max_length",
    "--cutoff_len",
    "--max_len",
)
_WORKERS = ("--dataloader_num_workers", "--num_workers", "--workers", "--num_dataloader_workers", "--loader_workers")
_CONFIGS = ("--deepspeed_config", "--deepspeed", "--ds_config", "--deepspeed_config_file", "--deepspeed_config_path")
_MODELS = (
    "--model_name_or_path",
    "--pretrained_model_name_or_path",
    "--model_name",
    "--model_path",
    "--model_id",
    "--base_model",
    "--pretrain",
    "--model",
)


@frozen
class Stack:
    """Each field but the first two names flags."""

    name: str | None = None
    defaults: Mapping[str, object] = field(default_factory=dict)
    batch: str | None = None
    evaluation: tuple[str, ...] = ()
    generation: str | None = None
    accumulation: str | None = None
    global_batch: str | None = None
    checkpointing: tuple[str, ...] = ()
    lengths: tuple[str, ...] = ()
    stages: tuple[str, ...] = ()
    offload: str | None = None
    workers: str | None = None
    config: str | None = None
    model: str | None = None

    @property
    def is_trainer(self) -> bool:
        return self.name in (TRAINER, FACTORY)


def stack_of(
    command: JobCommand, script: Script, given: Callable[[str], str | None], paths: Sequence[str], old_chat: bool
) -> Stack:
    """`given` looks a flag up in the command and its arguments file. `paths` are those of a traceback."""
    own = _own_flags(command, script, given)
    places = " ".join([*command.script[:1], command.directory or "", command.written_in or "", *paths])
    is_main = bool(command.script) and os.path.basename(command.script[0]) == "main.py"
    declares_others = len(script.flags) >= 4 and not any("per_device" in flag for flag in script.flags)
    if is_main and command.has("--actor_model_name_or_path") and not declares_others:
        return _chat_step_3(command, script, old_chat)
    if is_factory(command) or "/llamafactory/" in places or given("--finetuning_type"):
        trainer = _trainer(own)
        defaults = {**trainer.defaults, "--cutoff_len": 2048, "--finetuning_type": "lora", "--lora_rank": 8}
        return replace(trainer, name=FACTORY, defaults=defaults, checkpointing=(), lengths=("--cutoff_len",))
    if _takes_trainer_flags(script, given, paths):
        return _trainer(own)
    if command.has("--micro-batch-size") and ("/megatron/" in places or command.has("--num-layers")):
        return _megatron(command)
    looks_like_chat = "DeepSpeed-Chat" in places or "/dschat/" in places or sum(map(command.has, _CHAT_FLAGS)) >= 2
    if is_main and looks_like_chat and not declares_others:
        defaults = {_TRAIN: 16, _EVAL: 16, _ACCUMULATION: 1, "--max_seq_len": 512, "--zero_stage": 0, "--dtype": "fp16"}
        return Stack(
            CHAT,
            defaults,
            _TRAIN,
            (_EVAL,),
            None,
            _ACCUMULATION,
            None,
            (_CHECKPOINTING,),
            ("--max_seq_len",),
            ("--zero_stage",),
            "--offload",
            model="--model_name_or_path",
        )
    return own


def _own_flags(command: JobCommand, script: Script, given: Callable[[str], str | None]) -> Stack:
    """For a script of the user's own: the flags that it was given, or that its source declares."""

    def spelt(flag: str) -> str:
        return command.flags.declared_name(flag) or flag

    def names(flag: str) -> tuple[str, ...]:
        return next((option.names for option in script.grammar.options if flag in option.names), (flag,))

    def taken(*flags: str, numeric: bool = True) -> tuple[str, ...]:
        used = [flag for flag in flags if (value := given(flag)) and (value.isdecimal() or not numeric)]
        unused = [flag for flag in flags if isinstance(script.flags.get(spelt(flag)), int if numeric else str)]
        found: dict[tuple[str, ...], str] = {}
        for flag in map(spelt, used + unused):
            found.setdefault(names(flag), flag)  # two names of one option count once
        return tuple(found.values())

    def first(*flags: str, numeric: bool = True) -> str | None:
        return next(iter(taken(*flags, numeric=numeric)), None)

    micro = first(*_MICRO_BATCHES)
    switches = {spelt(flag) for flag in (_CHECKPOINTING, "--activation_checkpointing")} & script.switches
    totals = [flag for flag in taken(*_ANY_BATCHES) if micro and flag not in names(micro)]
    config = first(*_CONFIGS, numeric=False)
    return Stack(
        "accelerate" if launcher_of(command) == "accelerate" else None,
        batch=micro or first(*_ANY_BATCHES[1:]),
        evaluation=taken(_EVAL, "--eval_batch_size", "--val_batch_size"),
        accumulation=first(*_ACCUMULATIONS),
        global_batch=totals[0] if totals else None,
        checkpointing=tuple(sorted(switches)[:1]),
        lengths=taken(*_LENGTHS)[:1],
        stages=taken("--zero_stage"),
        offload="--offload" if "--offload" in script.switches and taken("--zero_stage") else None,
        workers=first(*_WORKERS),
        config=config if config and (given(config) or "").lower() not in ("true", "false") else None,
        model=first(*_MODELS, numeric=False),
    )


def _takes_trainer_flags(script: Script, given: Callable[[str], str | None], paths: Sequence[str]) -> bool:
    if script.takes_trainer_flags is not None or given("--output_dir") is None:
        return bool(script.takes_trainer_flags)
    telling = sum(given(flag) is not None for flag in _TRAINER_FLAGS)
    in_trainer = any(path.endswith("transformers/trainer.py") for path in paths)
    return telling >= 3 or (
        in_trainer and any(given(flag) is not None for flag in (_TRAIN, "--do_train", "--deepspeed"))
    )


def _trainer(own: Stack) -> Stack:
    defaults = {_TRAIN: 8, _EVAL: 8, _ACCUMULATION: 1, "--dataloader_num_workers": 0}
    return Stack(
        TRAINER,
        defaults,
        _TRAIN,
        (_EVAL,),
        None,
        _ACCUMULATION,
        None,
        (_CHECKPOINTING,),
        own.lengths,
        workers="--dataloader_num_workers",
        config="--deepspeed",
        model=own.model,
    )


def _megatron(command: JobCommand) -> Stack:
    with_deepspeed = command.has("--deepspeed") or command.has("--deepspeed_config")
    checkpointing = ("--checkpoint-activations", "--deepspeed-activation-checkpointing")
    return Stack(
        MEGATRON if with_deepspeed else "Megatron",
        {"--num-workers": 2},
        batch="--micro-batch-size",
        global_batch="--global-batch-size",
        checkpointing=checkpointing if with_deepspeed else ("--recompute-activations",),
        lengths=("--seq-length",),
        stages=("--zero-stage",) * with_deepspeed,
        offload="--cpu-optimizer" if with_deepspeed else None,
        workers="--num-workers",
        config="--deepspeed_config" if with_deepspeed else None,
    )


def _chat_step_3(command: JobCommand, script: Script, before_rename: bool) -> Stack:
    """Its batch flags were renamed on 2023-08-17."""
    old = ("--per_device_mini_train_batch_size", _TRAIN)
    new = ("--per_device_training_batch_size", "--per_device_generation_batch_size")
    known = [pair for pair in (old, new) if any(command.has(flag) or flag in script.flags for flag in pair)]
    training, generation = known[0] if known else old if before_rename else new
    stages, lengths = ("--actor_zero_stage", "--critic_zero_stage"), ("--max_prompt_seq_len", "--max_answer_seq_len")
    defaults = {
        training: 16,
        generation: 16,
        _ACCUMULATION: 1,
        "--dtype": "fp16",
        **dict.fromkeys(stages, 0),
        **dict.fromkeys(lengths, 256),
    }
    checkpointing = ("--actor_gradient_checkpointing", "--critic_gradient_checkpointing")
    return Stack(
        CHAT,
        defaults,
        training,
        (),
        generation,
        _ACCUMULATION,
        None,
        checkpointing,
        lengths,
        stages,
        "--offload",
        model="--actor_model_name_or_path",
    )
