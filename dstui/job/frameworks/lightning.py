"""This module knows Lightning. LightningCLI has flags for its settings, and a plain script only those of its own."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from dstui.job.command import JobCommand
from dstui.job.config import JobConfig, Precision, Strategy, Zero
from dstui.job.documents import Document
from dstui.job.edits import with_option
from dstui.job.framework import Framework, Hints, Layout, Remedy, TextOf
from dstui.job.frameworks.own_script import OwnScript
from dstui.job.progress_lines import ProgressLine
from dstui.job.resuming import Pick, Resuming, Way, named, path_in
from dstui.job.script_loads import Loader, script_resuming
from dstui.records.diagnosis import SPEED, Fix

_IMPORT = r"(?m)^\s*(?:import|from) (?:pytorch_)?lightning\b"
_STRATEGY = "--trainer.strategy"
_ACCUMULATION = "--trainer.accumulate_grad_batches"
_SECTIONS = ("data", "data.init_args", "model", "model.init_args")  # where a class's arguments stand
# Its bar counts the batches of an epoch, which go on but are no steps.
_FIT = Loader("fit", ("ckpt_path",), -1, "[Tt]rainer", newest=("last",), newest_names="last*", trains=True)
_OFFLOAD_ADVICE = "configure_optimizers must then return DeepSpeedCPUAdam."


def precision_named(name: str | None) -> Precision | None:
    """It reads a value such as `bf16-mixed`."""
    precisions: dict[str, Precision] = {"bf16": "bf16", "16": "fp16", "32": "fp32"}
    return precisions.get((name or "").partition("-")[0])


def _strategy_in(text: str) -> Strategy | None:
    """The text is a strategy's name, or its class."""
    names: tuple[Strategy, ...] = ("deepspeed", "fsdp", "ddp")
    return next((name for name in names if name in text.lower()), None)


class Lightning(OwnScript):
    """This is a script that builds its Trainer in code. No flag is invented for it."""

    name = "Lightning"
    traceback_texts = ("/lightning/pytorch/", "/pytorch_lightning/")

    has_deepspeed = False  # its DeepSpeed strategy takes arguments in place of a config
    batch_advice = "In Lightning these are the DataLoader's batch_size and the Trainer's accumulate_grad_batches."
    bf16_advice = 'Give the Trainer precision="bf16-mixed".'

    # Its default bar is written to a file once, at the end. The second number is that of the last epoch.
    progress_lines = (
        ProgressLine(
            "━",
            r"Epoch (?P<epoch>\d{1,6})(?:/(?P<last_epoch>\d{1,6})|/-\d)? [ ━╸╺]{1,200}"
            r"(?P<batch>\d{1,12})/(?P<batches>\d{1,12})",
        ),
        ProgressLine("`Trainer.fit` stopped", r"max_epochs=(?P<epochs>\d{1,6})"),
        ProgressLine("`Trainer.fit` stopped", r"max_steps=(?P<total>\d{1,12})"),
    )
    first_epochs: Mapping[str, int] = {"v_num": 0, "━": 0}
    zero_based_events_pattern = r"/version_\d+/[^/]+$"
    finished_texts = ("`Trainer.fit` stopped: `max_", "Signaling Trainer to stop")
    start_patterns: Mapping[str, str] = {"GPU available: ": ", used: "}

    @classmethod
    def recognises(cls, hints: Hints) -> bool:
        if cls.is_shown_by(hints.traceback_paths):
            return True
        return hints.script.mentions("Trainer(") and bool(re.search(_IMPORT, hints.script.source))

    def adapt(self, hints: Hints) -> None:
        super().adapt(hints)
        self.has_deepspeed = self.config_flag is not None or bool(self.stage_flags)

    @staticmethod
    def loaders(job: JobConfig) -> tuple[Loader, ...]:
        """Before version 2, the Trainer itself could be given the checkpoint."""
        is_used = job.script.mentions("lightning") and not job.script.mentions(
            "resume_from_checkpoint=", "from_argparse_args"
        )
        return (_FIT,) if is_used else ()

    def output_folder(self, job: JobConfig) -> str | None:
        """This is the default logger's, for a script that names no other."""
        names_another = job.script.mentions("default_root_dir", "Logger(", "logger=")
        return "lightning_logs" if job.script.source and not names_another else None

    def strategy(self, job: JobConfig) -> Strategy | None:
        if job.printed:
            return "deepspeed"
        named = re.findall(r"""strategy *= *(['"]\w+|\w+Strategy\()""", job.script.source)
        return _strategy_in(job.option("--strategy") or (named[0] if len(named) == 1 else ""))

    def state_remedies(self, job: JobConfig) -> Iterator[Remedy]:
        if self.has_deepspeed or job.strategy == "fsdp":
            return
        if job.strategy == "deepspeed":
            detail = f'The strategies are "deepspeed_stage_3", and then "deepspeed_stage_3_offload". {_OFFLOAD_ADVICE}'
            yield Remedy(Fix("Raise the stage of the Trainer's strategy", detail, effect=SPEED))
        elif (job.world_size or 1) > 1:
            detail = 'Give the Trainer strategy="fsdp". That splits weights, gradients and the optimizer\'s state.'
            yield Remedy(Fix("Split the model across the GPUs", detail, effect=SPEED))


class LightningCli(Framework):
    name = "Lightning"

    defaults: Mapping[str, object] = {_ACCUMULATION: 1, "--trainer.precision": "32-true", _STRATEGY: "auto"}
    accumulation_flag: str | None = _ACCUMULATION
    learning_rate_flags = tuple(
        f"--{section}.{name}"
        for section in ("optimizer", "optimizer.init_args", *_SECTIONS)
        for name in ("lr", "learning_rate")
    )

    takes_arguments_file = True
    flags_override_file = True
    batch_advice = Lightning.batch_advice
    bf16_advice = Lightning.bf16_advice

    @classmethod
    def recognises(cls, hints: Hints) -> bool:
        if hints.script.mentions("LightningCLI") or hints.has_path("lightning/pytorch/cli.py"):
            return True
        flags = hints.command.flags
        has_its_flags = any(token.name.startswith("--trainer.") for token in flags.options)
        return hints.has_path("pytorch_lightning/cli.py") or (has_its_flags and "fit" in flags.words)

    def adapt(self, hints: Hints) -> None:
        """The batch and the workers are arguments of the user's classes, so they count only where they are given."""
        self.batch_flag = hints.first_given(*(f"--{section}.batch_size" for section in _SECTIONS))
        self.workers_flag = hints.first_given(*(f"--{section}.num_workers" for section in _SECTIONS))
        if hints.script.mentions("trainer_defaults", "default_config_files", "set_defaults"):
            self.defaults = {}
            self.accumulation_flag = hints.first_given(_ACCUMULATION)
        if hints.script.mentions("automatic_optimization"):  # a manual optimization refuses it
            self.accumulation_flag = None

    def arguments_files(self, command: JobCommand) -> list[str]:
        return [path for token in command.flags.options if token.name in ("--config", "-c") for path in token.values]

    def read_arguments(self, path: str, text_of: TextOf) -> Document:
        """A file before the subcommand has a section for it. A key may hold dots."""
        document = super().read_arguments(path, text_of)
        section: Any = document.data.get("fit", document.data)
        nested = Document(path, {})
        for key, value in section.items() if isinstance(section, dict) else ():
            nested = nested.overridden_by(Document(path, {}).with_value(str(key), value))
        return nested

    def value_in(self, command: JobCommand, flag: str) -> str | None:
        """`init_args` may be left out of a flag."""
        value = command.value(flag)
        return command.value(flag.replace(".init_args", "")) if value is None else value

    def output_folder(self, job: JobConfig) -> str | None:
        named = job.given("--trainer.logger.init_args.save_dir") or job.given("--trainer.default_root_dir")
        return named or ("lightning_logs" if self.defaults else None)

    def resuming(self, job: JobConfig) -> Resuming:
        """Without the subcommand, the script calls `fit` itself."""
        if not job.command or "fit" not in job.command.flags.words:
            return script_resuming(job, [_FIT]) or Resuming()
        path = job.given("--ckpt_path")
        pick = Pick("newest", names=_FIT.newest_names) if path == "last" else named(None if path == "null" else path)
        return Resuming(Way(path_in("--ckpt_path")), pick=pick, overwrites=False)

    def starts_ranks(self, job: JobConfig) -> bool:
        return job.command is not None

    def layout(self, job: JobConfig) -> Layout:
        devices = job.given("--trainer.devices") or ""
        listed = len(re.findall(r"\d+", devices)) if re.search(r"[\[,]", devices) else None
        return listed or job.count("--trainer.devices"), job.count("--trainer.num_nodes") or 1

    def runs_on_cpu(self, job: JobConfig) -> bool:
        return job.given("--trainer.accelerator") == "cpu"

    def strategy(self, job: JobConfig) -> Strategy | None:
        name = job.option(_STRATEGY) or ""
        return "ddp" if name == "auto" else _strategy_in(name)

    def zero(self, job: JobConfig) -> Zero | None:
        found = re.fullmatch(r"deepspeed(?:_stage_([123])(_offload)?)?", job.given(_STRATEGY) or "")
        if not found:
            return None
        stage = int(found[1] or 2)
        return Zero(stage, stage - 1 if found[2] else 0)  # stage 3 offloads the weights too

    def runs_without_zero(self, job: JobConfig) -> bool:
        return job.strategy == "ddp"

    def default_precision(self, job: JobConfig) -> Precision | None:
        return precision_named(job.option("--trainer.precision"))

    def _has_plain_strategy(self, job: JobConfig) -> bool:
        """A strategy that is given as a class may have arguments, which a name would drop."""
        return bool(re.fullmatch(r"auto|ddp\w*|deepspeed(?:_stage_\d(?:_offload)?)?", job.option(_STRATEGY) or ""))

    def allows_zero(self, job: JobConfig, zero: Zero) -> bool:
        """Offload needs a change to the user's code, unless the job has it already."""
        has_offload = bool(job.zero and job.zero.offloaded)
        is_named = zero == Zero(3, 2) if has_offload else not zero.offloaded
        return is_named and self._has_plain_strategy(job)

    def with_zero(self, job: JobConfig, zero: Zero) -> JobConfig:
        return with_option(job, _STRATEGY, f"deepspeed_stage_{zero.stage}{'_offload' if zero.offloaded else ''}")

    def state_remedies(self, job: JobConfig) -> Iterator[Remedy]:
        if job.zero and not job.zero.offloaded and (job.zero.stage == 3 or job.data_parallel == 1):
            detail = f"Give {_STRATEGY} deepspeed_stage_3_offload. {_OFFLOAD_ADVICE}"
            yield Remedy(Fix("Offload the optimizer and the weights to host memory", detail, effect=SPEED))

    def from_fp16_to_bf16(self, job: JobConfig) -> JobConfig:
        is_pure = job.given("--trainer.precision") == "16-true"
        return with_option(job, "--trainer.precision", "bf16-true" if is_pure else "bf16-mixed")

    def from_fp32_to_bf16(self, job: JobConfig) -> JobConfig:
        return with_option(job, "--trainer.precision", "bf16-mixed")
