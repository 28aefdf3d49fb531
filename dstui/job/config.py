"""A job's settings, wherever each one stands: in a flag, an arguments file, the DeepSpeed config or the log."""

import re
from collections.abc import Mapping
from dataclasses import field

from dstui.common.frozen import frozen
from dstui.job.command import JobCommand, as_count
from dstui.job.documents import Document
from dstui.job.models import Model
from dstui.job.script import Script
from dstui.job.stacks import CHAT, Stack

MICRO, STEPS, TOTAL = "train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "train_batch_size"
STAGE = "zero_optimization.stage"
OPTIMIZER_DEVICE, PARAMETER_DEVICE = (f"zero_optimization.offload_{what}.device" for what in ("optimizer", "param"))
# What accelerate calls them, as an option of its own and under `deepspeed_config` in its YAML.
ACCELERATE_NAMES = {
    STAGE: "zero_stage",
    STEPS: STEPS,
    OPTIMIZER_DEVICE: "offload_optimizer_device",
    PARAMETER_DEVICE: "offload_param_device",
}
_OUTPUT = re.compile(
    r"--(?:save|out|output|(?:\w+[-_])?(?:out|output|save|ckpt|checkpoints?|work|exp)[-_]?(?:dir|path|folder))"
)
_LORA_RANKS = ("--lora_dim", "--actor_lora_dim", "--lora_rank", "--lora_r")


@frozen
class Zero:
    stage: int
    offloaded: int = 0  # 1 for the optimizer, 2 for the parameters too

    def __str__(self) -> str:
        return f"ZeRO-{self.stage}" + ("", ", optimizer offloaded", ", all offloaded")[self.offloaded]


@frozen
class JobConfig:
    command: JobCommand | None = None
    typed: tuple[str, ...] | None = None  # what the user gave dstui, wrappers and all; empty when attached
    stack: Stack = field(default_factory=Stack)
    script: Script = field(default_factory=Script)
    arguments: Document | None = None  # a file in place of flags
    accelerate: Document | None = None
    config: Document | None = None  # DeepSpeed's, where the job names a file that could be read
    printed: Document | None = None  # DeepSpeed's, as the log shows it
    stated: Mapping[str, int] = field(default_factory=dict)  # by the log
    model: Model | None = None
    world_size: int | None = None
    local_size: int | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    fix_folder: str | None = None  # where a changed file can be written
    problems: tuple[str, ...] = ()

    def given(self, flag: str | None) -> str | None:
        """The flag's value, or that of the same key in the arguments file. Empty for a switch."""
        if not flag or not self.command:
            return None
        key = flag.lstrip("-")
        in_file = self.arguments.data.get(key) if self.arguments else None
        values = [self.command.value(flag), self.command.flags.override(key), None if in_file is None else str(in_file)]
        return next((value for value in values if value is not None), None)

    def option(self, flag: str | None) -> str | None:
        """As `given`, or else its default."""
        if not flag or self.given(flag) is not None:
            return self.given(flag)
        default = self.script.flags.get(flag)
        default = self.stack.defaults.get(flag) if default is None else default
        return None if default is None else str(default)

    def count(self, flag: str | None) -> int | None:
        return as_count(self.option(flag))

    def is_on(self, flag: str | None) -> bool:
        value = self.option(flag)
        return value is not None and value.lower() not in ("false", "no", "0", "none")

    def accelerate_value(self, name: str) -> str | None:
        on_line = self.command.launcher_flags.value(f"--{name}") if self.command else None
        in_file = self.accelerate.get(f"deepspeed_config.{name}") if self.accelerate else None
        return on_line or (None if in_file is None else str(in_file))

    def setting(self, key: str) -> str | None:
        """A key of the DeepSpeed config, as far as it is known after "auto" has been filled in."""
        values = [document.get(key) for document in (self.printed, self.config) if document]
        values += [self.accelerate_value(ACCELERATE_NAMES[key])] if key in ACCELERATE_NAMES else []
        return next((str(as_count(value) or value) for value in values if value not in (None, "auto")), None)

    @property
    def whole(self) -> JobCommand | None:
        return JobCommand((), self.typed) if self.typed else self.command

    @property
    def config_path(self) -> str | None:
        return self.accelerate_value("deepspeed_config_file") or self.option(self.stack.config) or None

    @property
    def output_folders(self) -> list[str]:
        given = [token.name for token in self.command.flags.options] if self.command else []
        names = [*given, *self.script.flags, *(f"--{key}" for key in (self.arguments.data if self.arguments else ()))]
        return list(dict.fromkeys(filter(None, (self.option(name) for name in names if _OUTPUT.fullmatch(name)))))

    @property
    def data_parallel(self) -> int | None:
        flags = ("--ds-sequence-parallel-size", "--context-parallel-size", "--sequence_parallel_size")
        sequence = max(
            1, *(self.count(flag) or 1 for flag in flags), as_count(self.setting("sequence_parallel_size")) or 1
        )
        return max(1, self.world_size // self.model_parallel // sequence) if self.world_size else None

    @property
    def model_parallel(self) -> int:
        return (
            self.count("--tensor-model-parallel-size") or as_count(self.setting("tensor_parallel.autotp_size")) or 1
        ) * (self.count("--pipeline-model-parallel-size") or 1)

    @property
    def nodes(self) -> int:
        return max(1, (self.world_size or 1) // (self.local_size or self.world_size or 1))

    @property
    def micro_batch(self) -> int | None:
        total, steps = as_count(self.setting(TOTAL)), as_count(self.setting(STEPS)) or 1
        derived = total // steps // self.data_parallel if total and self.data_parallel else None
        known = [self.stated.get(MICRO), as_count(self.setting(MICRO))]
        return next(
            filter(None, [as_count(self.given(self.stack.batch)), self.count(self.stack.batch), *known, derived]), None
        )

    @property
    def accumulation(self) -> int | None:
        total = self.count(self.stack.global_batch) or as_count(self.setting(TOTAL))
        each_step = (self.micro_batch or 0) * (self.data_parallel or 0)
        known = [as_count(self.given(self.stack.accumulation)), self.stated.get(STEPS), as_count(self.setting(STEPS))]
        derived = total // each_step if total and each_step else None if total else 1
        return next(filter(None, [*known, self.count(self.stack.accumulation), derived]), None)

    @property
    def sequence_length(self) -> int | None:
        return sum(self.count(flag) or 0 for flag in self.stack.lengths) or None

    @property
    def workers(self) -> int | None:
        return self.count(self.stack.workers)

    @property
    def precision(self) -> str | None:
        mixed = self.command.launcher_flags.value("--mixed_precision") if self.command else None
        named = [self.option("--dtype"), mixed, self.accelerate.get("mixed_precision") if self.accelerate else None]
        for name in ("bf16", "fp16"):
            if name in named or self.is_on(f"--{name}") or (self.setting(f"{name}.enabled") or "").lower() == "true":
                return name
        is_known = (
            self.printed
            or (self.stack.is_trainer and not self.accelerate)
            or (self.config and not self.config.get("bf16") and not self.config.get("fp16"))
        )
        return "fp32" if is_known else None

    @property
    def zero(self) -> Zero | None:
        stages = [count for flag in self.stack.stages if (count := self.count(flag)) is not None]
        configured = as_count(self.setting(STAGE))
        if (stage := min(stages) if stages and configured is None else configured) is None:
            without = (
                self.config
                or self.printed
                or (
                    self.stack.is_trainer
                    and not self.config_path
                    and not self.accelerate
                    and self.given("--fsdp") is None
                )
            )
            return Zero(0) if without else None
        optimizer, parameters = (self.setting(key) in ("cpu", "nvme") for key in (OPTIMIZER_DEVICE, PARAMETER_DEVICE))
        if self.is_on(self.stack.offload):
            optimizer, parameters = True, parameters or self.stack.name == CHAT
        return Zero(min(stage, 3), (2 if parameters and stage >= 3 else int(optimizer)) if stage else 0)

    @property
    def lora_rank(self) -> int | None:
        off = (flag for flag in ("--use_lora", "--lora_enable", "--use_peft") if self.option(flag) is not None)
        if self.option("--finetuning_type") not in (None, "lora") or not all(map(self.is_on, off)):
            return None
        return next(filter(None, map(self.count, _LORA_RANKS)), None)

    @property
    def quantised(self) -> bool:
        bits = [self.count(flag) for flag in ("--quantization_bit", "--bits")]
        return any(map(self.is_on, ("--load_in_4bit", "--load_in_8bit", "--q_lora"))) or 4 in bits or 8 in bits
