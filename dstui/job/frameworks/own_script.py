"""A script of the user's own has those of the usual flags that it was given, or that its source declares."""

from collections.abc import Iterator, Mapping

from dstui.job.acceptance import ALONE, Disk, Input, Packages, Start
from dstui.job.activation_memory import Loss
from dstui.job.config import OFFLOADS, STAGE, JobConfig, Strategy
from dstui.job.framework import Framework, Hints, SharedFlags, Statement
from dstui.job.given_values import script_inputs
from dstui.job.launchers import launcher_of
from dstui.job.own_loading import own_loading
from dstui.job.progress_lines import ProgressLine
from dstui.job.resuming import Resuming
from dstui.job.script_loads import ACCELERATE, DEEPSPEED, TORCH, script_resuming

_MICRO_BATCHES = (
    "--per_device_train_batch_size",
    "--micro_batch_size",
    "--micro_train_batch_size",
    "--train_micro_batch_size_per_gpu",
    "--per_gpu_train_batch_size",
    "--per_device_batch_size",
)
_UNCLEAR_BATCHES = ("--batch_size", "--train_batch_size")  # beside a micro batch, these are the global one
_EVALUATION_BATCHES = ("--per_device_eval_batch_size", "--eval_batch_size", "--val_batch_size")
_ACCUMULATIONS = (
    "--gradient_accumulation_steps",
    "--grad_accum_steps",
    "--grad_accum",
    "--accumulation_steps",
    "--accumulate_grad_batches",
)
_CHECKPOINTING = ("--gradient_checkpointing", "--activation_checkpointing")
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
_SAVE_INTERVALS = ("--save_steps", "--checkpointing_steps", "--save_every_n_steps", "--checkpoint_steps")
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
_STRATEGY_TEXTS: dict[Strategy, tuple[str, ...]] = {
    "deepspeed": ("deepspeed.initialize",),
    "fsdp": ("FullyShardedDataParallel", "fully_shard"),
    "ddp": ("DistributedDataParallel",),
}


class OwnScript(Framework):
    shared_flags = SharedFlags(
        sequence_parallel=("--sequence_parallel_size",),
        lora_rank=("--lora_rank", "--lora_r"),
        lora_switch=("--use_lora", "--lora_enable", "--use_peft"),
        lora_targets=("--lora_target_modules", "--target_modules"),
        lora_dropout=("--lora_dropout",),
        attention=("--attn_implementation", "--use_flash_attn"),
        quantisation_bits=("--bits",),
        quantisation_switch=("--load_in_4bit", "--load_in_8bit", "--q_lora"),
        checkpointing=("--gradient_checkpointing",),
    )

    # These are the lines of loops that many scripts have copied.
    progress_lines: tuple[ProgressLine, ...] = (
        ProgressLine("Start training for ", r"for (?P<epochs>\d{1,6}) epochs"),
        ProgressLine("Num Epochs = ", r"= (?P<epochs>\d{1,6})\b"),
    )
    first_epochs: Mapping[str, int] = {"  max mem: ": 0}
    launch_texts = ("nohup: ignoring input",)
    # DeepSpeed prints these under any script.
    statements = (
        Statement(" ZeRO stage ", r"([123]) optimizer\b", (STAGE,)),
        Statement("Detected DeepSpeed ZeRO-", "(3): activating", (STAGE,)),
        Statement("Parameter Offload: Total persistent", "", (), ((STAGE, 3),)),  # also without any offload
        Statement("Optimizer = DeepSpeedCPUAdam", "", (), ((OFFLOADS, 1),)),
        Statement("Adam Optimizer #", r"\d+ is created with", (), ((OFFLOADS, 1),)),
    )

    @classmethod
    def recognises(cls, hints: Hints) -> bool:
        return True

    def adapt(self, hints: Hints) -> None:
        micro = _first_taken(hints, _MICRO_BATCHES)
        self.batch_flag = micro or _first_taken(hints, _UNCLEAR_BATCHES)
        if micro:
            totals = _taken(hints, ("--global_batch_size", *_UNCLEAR_BATCHES))
            self.global_batch_flag = next((flag for flag in totals if flag not in _names(hints, micro)), None)
        self.evaluation_batch_flags = _taken(hints, _EVALUATION_BATCHES)
        self.accumulation_flag = _first_taken(hints, _ACCUMULATIONS)
        switches = {_as_declared(hints, flag) for flag in _CHECKPOINTING} & hints.script.switches
        if switches:
            self.checkpointing_flags = (min(switches),)
        self.length_flags = usual_length_flags(hints)
        self.stage_flags = _taken(hints, ("--zero_stage",))
        if self.stage_flags and "--offload" in hints.script.switches:
            self.offload_flag = "--offload"
        self.workers_flag = _first_taken(hints, _WORKERS)
        self.config_flag = _config_flag(hints)
        self.model_flag = usual_model_flag(hints)

    def strategy(self, job: JobConfig) -> Strategy | None:
        """The source shows it if it names only one."""
        found = [name for name, texts in _STRATEGY_TEXTS.items() if job.script.mentions(*texts)]
        if len(found) != 1 or (found == ["ddp"] and job.script.mentions("deepspeed", "ccelerat")):
            return None
        return found[0]

    def loss(self, job: JobConfig) -> Loss | None:
        return "whole"

    def resuming(self, job: JobConfig) -> Resuming:
        from dstui.job.frameworks import from_all  # that module imports this one

        trainers = from_all(lambda framework: framework.loaders(job))
        found = script_resuming(job, trainers) or script_resuming(job, (DEEPSPEED, ACCELERATE, TORCH))
        return found or own_loading(job) or Resuming()

    def save_interval(self, job: JobConfig) -> int | None:
        return next(filter(None, map(job.count, _SAVE_INTERVALS)), None)

    def start(self, job: JobConfig, gpus: int | None, packages: Packages | None) -> Start | None:
        return ALONE

    def inputs(self, job: JobConfig, disk: Disk) -> Iterator[Input]:
        """Any other flag may name a file that the script makes."""
        return script_inputs(job, "model_name_or_path", r"from_pretrained\(")


class AccelerateScript(OwnScript):
    name = "accelerate"
    supplies_missing_batch = True

    @classmethod
    def recognises(cls, hints: Hints) -> bool:
        return launcher_of(hints.command) == "accelerate"


def usual_length_flags(hints: Hints) -> tuple[str, ...]:
    return _taken(hints, _LENGTHS)[:1]


def usual_model_flag(hints: Hints) -> str | None:
    return _first_taken(hints, _MODELS, str)


def _config_flag(hints: Hints) -> str | None:
    flag = _first_taken(hints, _CONFIGS, str)
    if flag and (hints.given(flag) or "").lower() in ("true", "false"):
        return None
    return flag


def _taken(hints: Hints, flags: tuple[str, ...], kind: type[int | str] = int) -> tuple[str, ...]:
    """It returns the flags that were given a value of that kind, then those with such a default in the source."""
    used = [flag for flag in flags if (value := hints.given(flag)) and (kind is str or value.isdecimal())]
    declared = [flag for flag in flags if isinstance(hints.script.flags.get(_as_declared(hints, flag)), kind)]
    found: dict[tuple[str, ...], str] = {}
    for flag in used + declared:
        name = _as_declared(hints, flag)
        found.setdefault(_names(hints, name), name)  # two names of one option count once
    return tuple(found.values())


def _first_taken(hints: Hints, flags: tuple[str, ...], kind: type[int | str] = int) -> str | None:
    taken = _taken(hints, flags, kind)
    return taken[0] if taken else None


def _as_declared(hints: Hints, flag: str) -> str:
    return hints.command.flags.declared_name(flag) or flag


def _names(hints: Hints, flag: str) -> tuple[str, ...]:
    for option in hints.script.grammar.options:
        if flag in option.names:
            return option.names
    return (flag,)
