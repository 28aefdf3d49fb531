"""A JobConfig holds a job's settings, be they in a flag, an arguments file, the DeepSpeed config or the log."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import field
from functools import cached_property
from typing import Literal

from dstui.common.frozen import frozen
from dstui.job.command import JobCommand, as_count
from dstui.job.documents import Document
from dstui.job.echoes import echoed
from dstui.job.framework import Framework, SharedFlags, is_true
from dstui.job.models import Model
from dstui.job.resuming import Resuming
from dstui.job.script import Script
from dstui.job.traced import Strategy as Strategy
from dstui.job.traced import Traced

MICRO = "train_micro_batch_size_per_gpu"
STEPS = "gradient_accumulation_steps"
TOTAL = "train_batch_size"
STAGE = "zero_optimization.stage"
OPTIMIZER_DEVICE = "zero_optimization.offload_optimizer.device"
PARAMETER_DEVICE = "zero_optimization.offload_param.device"
OFFLOADS = "offloads"  # a key of `stated`: the optimizer runs on the host
OFFLOAD_DEVICES = ("cpu", "nvme")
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

Precision = Literal["bf16", "fp16", "fp32"]
Version = tuple[int, ...]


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
    framework: Framework = field(default_factory=Framework)
    shared_flags: SharedFlags = field(default_factory=SharedFlags)  # of all frameworks
    script: Script = field(default_factory=Script)
    arguments: Document | None = None  # a file in place of flags
    accelerate: Document | None = None
    config: Document | None = None  # DeepSpeed's, where the job names a file that could be read
    printed: Document | None = None  # DeepSpeed's, as the log shows it
    stated: Mapping[str, int] = field(default_factory=dict)  # by the log
    echoes: str = field(default="", repr=False)  # a log's text, in which `known` looks
    traced: Traced = field(default_factory=Traced)
    model: Model | None = None
    world_size: int | None = None
    local_size: int | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    directory: str | None = None  # where its relative paths start
    wrappers: Mapping[str, str] = field(default_factory=dict, repr=False)  # the texts of the shell scripts around it
    fix_folder: str | None = None  # where a changed file can be written
    problems: tuple[str, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)  # of torch, DeepSpeed and the frameworks, where known
    on_rocm: bool = False  # it is known to run on AMD's GPUs

    def version(self, distribution: str) -> Version | None:
        """It returns the version of one of the job's packages, such as (5, 27, 1). None is unknown or absent."""
        numbers = re.match(r"\d{1,9}(?:\.\d{1,9})*", self.versions.get(distribution, ""))
        return tuple(map(int, numbers[0].split("."))) if numbers else None

    def variable(self, name: str) -> str | None:
        """It returns a variable that the job is known to have. Those of a log alone are the reader's own."""
        if self.command and name in self.command.variables:
            return self.command.variables[name]
        return None if self.typed is None else self.variables.get(name)

    def given(self, flag: str | None) -> str | None:
        """It returns the flag's value, or that of the same key in the arguments file. A switch's is empty."""
        if not flag or not self.command:
            return None
        value = self.framework.value_in(self.command, flag)
        if value is None and self.arguments:
            value = self.arguments.get(flag.lstrip("-"))
        return None if value is None else str(value)

    def option(self, flag: str | None) -> str | None:
        """It returns the value that was given, or else the flag's default."""
        if not flag:
            return None
        for value in (self.given(flag), self.script.flags.get(flag), self.framework.default(self, flag)):
            if value is not None:
                return str(value)
        return None

    def known(self, flag: str | None) -> str | None:
        """It returns the flag's `option`, or else what the log repeats of it."""
        value = self.option(flag)
        return echoed(self.echoes, flag) if flag and value is None else value

    def count(self, flag: str | None) -> int | None:
        return as_count(self.option(flag))

    def is_on(self, flag: str | None) -> bool:
        return is_true(self.option(flag))

    def launcher_value(self, flag: str) -> str | None:
        return self.framework.launcher_value(self, flag)

    def accelerate_value(self, name: str) -> str | None:
        if on_line := self.launcher_value(f"--{name}"):
            return on_line
        in_file = self.accelerate.get(f"deepspeed_config.{name}") if self.accelerate else None
        return None if in_file is None else str(in_file)

    def setting(self, key: str) -> str | None:
        """It returns a key of the DeepSpeed config, as far as that is known after "auto" has been filled in."""
        values = [document.get(key) for document in (self.printed, self.config) if document]
        if key in ACCELERATE_NAMES:
            values.append(self.accelerate_value(ACCELERATE_NAMES[key]))
        for value in values:
            if value not in (None, "auto"):
                return str(as_count(value) or value)
        return None

    @property
    def whole(self) -> JobCommand | None:
        return JobCommand((), self.typed) if self.typed else self.command

    @property
    def config_path(self) -> str | None:
        return self.accelerate_value("deepspeed_config_file") or self.option(self.framework.config_flag) or None

    @property
    def resume_folder(self) -> str | None:
        """This is the checkpoint that the command line asks to go on from."""
        return self._on_command_line(self.shared_flags.resume_folder)

    @cached_property
    def resuming(self) -> Resuming:
        return self.framework.resuming(self) if self.command else Resuming()

    @property
    def save_interval(self) -> int | None:
        """This is the number of steps from one save to the next, where the settings show it."""
        return self.framework.save_interval(self)

    @property
    def output_folder(self) -> str | None:
        """This is where the framework writes, if its settings show that. `output_folders` looks further."""
        return self.framework.output_folder(self) or self._on_command_line(self.shared_flags.output_folder)

    @property
    def output_folders(self) -> list[str]:
        flags = [token.name for token in self.command.flags.options] if self.command else []
        flags += self.script.flags
        if self.arguments:
            flags += [f"--{key}" for key in self.arguments.data]
        folders = [self.framework.output_folder(self)]
        folders += [self.option(flag) for flag in flags if self._names_output(flag)]
        return list(dict.fromkeys(folder for folder in folders if folder))

    @property
    def strategy(self) -> Strategy | None:
        """This is how the ranks share the model, or None if that is unknown."""
        if not self.framework.has_deepspeed:
            return self.framework.strategy(self) or self.shown_strategy
        kind = str(self.accelerate.get("distributed_type")).upper() if self.accelerate else None
        has_config = self.config or self.printed or self.given(self.framework.config_flag)
        if has_config or kind == "DEEPSPEED" or self.launcher_value("--use_deepspeed") is not None:
            return "deepspeed"
        if kind == "FSDP" or self.launcher_value("--use_fsdp") is not None or self.is_on("--fsdp"):
            return "fsdp"
        if self.framework.builds_config or self.accelerate_value("zero_stage"):
            return "deepspeed"
        if self.shown_strategy in ("deepspeed", "fsdp"):  # a script can turn these on in its own code
            return self.shown_strategy
        return self.framework.strategy(self) or self.shown_strategy

    @property
    def shown_strategy(self) -> Strategy | None:
        """This is what the log's lines and tracebacks show, whatever the settings say."""
        return "deepspeed" if STAGE in self.stated or OFFLOADS in self.stated else self.traced.strategy

    @property
    def may_use_deepspeed(self) -> bool:
        """A fix may name a DeepSpeed key only if this holds, and with "if" unless the strategy is known."""
        return self.framework.has_deepspeed and self.strategy in (None, "deepspeed")

    @property
    def offloads(self) -> bool | None:
        """It tells whether DeepSpeed keeps states on the host. A stage that only the log shows leaves that open."""
        if (self.zero and self.zero.offloaded) or self._shows_offload():
            return True
        if self.strategy not in (None, "deepspeed"):
            return False
        is_set = self.config or self.printed or self.framework.zero(self) or self._zero_stage() is not None
        return False if is_set or 0 in self.traced.stages else None

    @property
    def data_parallel(self) -> int | None:
        if not self.world_size:
            return None
        sizes = [self.count(flag) or 1 for flag in self.shared_flags.sequence_parallel]
        sizes.append(as_count(self.setting("sequence_parallel_size")) or 1)
        return max(1, self.world_size // self.model_parallel // max(sizes))

    @property
    def model_parallel(self) -> int:
        tensor = self._first_count(self.shared_flags.tensor_parallel)
        tensor = tensor or as_count(self.setting("tensor_parallel.autotp_size")) or 1
        pipeline = self._first_count(self.shared_flags.pipeline_parallel) or 1
        return tensor * pipeline

    @property
    def nodes(self) -> int:
        if not self.world_size or not self.local_size:
            return 1
        return max(1, self.world_size // self.local_size)

    @property
    def micro_batch(self) -> int | None:
        known = self.count(self.framework.batch_flag) or self.stated.get(MICRO) or as_count(self.setting(MICRO))
        return known or self.micro_batch_from_total

    @property
    def micro_batch_from_total(self) -> int | None:
        total = as_count(self.setting(TOTAL))
        if not total or not self.data_parallel:
            return None
        steps = as_count(self.setting(STEPS)) or 1
        return total // steps // self.data_parallel or None

    @property
    def accumulation(self) -> int | None:
        if self.framework.derives_accumulation:
            return None
        flag = self.framework.accumulation_flag
        known = as_count(self.given(flag)) or self.stated.get(STEPS) or as_count(self.setting(STEPS))
        return known or self.count(flag) or self._accumulation_from_total()

    @property
    def sequence_length(self) -> int | None:
        return sum(self.count(flag) or 0 for flag in self.framework.length_flags) or None

    @property
    def workers(self) -> int | None:
        return self.count(self.framework.workers_flag)

    @property
    def precision(self) -> Precision | None:
        if self._asks_for("bf16"):
            return "bf16"
        if self._asks_for("fp16"):
            return "fp16"
        if self.printed or (self.config and not self.config.get("bf16") and not self.config.get("fp16")):
            return "fp32"
        return self.framework.default_precision(self)

    @property
    def zero(self) -> Zero | None:
        if own := self.framework.zero(self):
            return own
        stage = self._zero_stage()
        if stage is None:
            return self._zero_without_a_setting()
        if stage == 0:
            return Zero(0)
        return Zero(min(stage, 3), self._offloaded_at(stage))

    @property
    def lora_rank(self) -> int | None:
        flags = self.shared_flags
        if not self.framework.may_use_lora(self):
            return None
        if any(self.option(flag) not in (None, "lora") for flag in flags.tuning_method):
            return None
        if any(self.option(flag) is not None and not self.is_on(flag) for flag in flags.lora_switch):
            return None
        return self._first_count(flags.lora_rank)

    @property
    def quantised(self) -> bool:
        if any(self.is_on(flag) for flag in self.shared_flags.quantisation_switch):
            return True
        return any(self.count(flag) in (4, 8) for flag in self.shared_flags.quantisation_bits)

    def _first_count(self, flags: Iterable[str]) -> int | None:
        for flag in flags:
            if count := self.count(flag):
                return count
        return None

    def _on_command_line(self, flags: Iterable[str]) -> str | None:
        for flag in flags:
            if self.command and (value := self.command.value(flag)):
                return value
        return None

    def _names_output(self, flag: str) -> bool:
        return flag in self.shared_flags.output_folder or bool(_OUTPUT.fullmatch(flag))

    def _accumulation_from_total(self) -> int | None:
        total = self.count(self.framework.global_batch_flag) or as_count(self.setting(TOTAL))
        if not total:
            return 1
        if not self.micro_batch or not self.data_parallel:
            return None
        return total // (self.micro_batch * self.data_parallel) or None

    def _asks_for(self, precision: Precision) -> bool:
        named = [self.option("--dtype"), self.launcher_value("--mixed_precision")]
        if self.accelerate:
            named.append(self.accelerate.get("mixed_precision"))
        if precision in named or self.is_on(f"--{precision}"):
            return True
        return (self.setting(f"{precision}.enabled") or "").lower() == "true"

    def _zero_stage(self) -> int | None:
        configured = as_count(self.setting(STAGE))
        if configured is not None:
            return configured
        stages = [self.count(flag) for flag in self.framework.stage_flags]
        return min((stage for stage in stages if stage is not None), default=None)

    def _zero_without_a_setting(self) -> Zero | None:
        stages = (self.stated[STAGE],) if STAGE in self.stated else self.traced.stages
        if len(stages) == 1:
            return Zero(stages[0], self._offloaded_at(stages[0]) or int(self._shows_offload()))
        if stages:
            return None
        if self.config or self.printed:
            return Zero(0)
        is_off = self.shown_strategy not in ("deepspeed", "fsdp") and self.framework.runs_without_zero(self)
        return Zero(0) if is_off else None

    def _shows_offload(self) -> bool:
        return OFFLOADS in self.stated or self.traced.offloads

    def _offloaded_at(self, stage: int) -> int:
        by_flag = self.is_on(self.framework.offload_flag)
        flag_moves_parameters = by_flag and self.framework.offload_flag_moves_parameters
        if stage >= 3 and (flag_moves_parameters or self.setting(PARAMETER_DEVICE) in OFFLOAD_DEVICES):
            return 2
        if by_flag or self.setting(OPTIMIZER_DEVICE) in OFFLOAD_DEVICES:
            return 1
        return 0
