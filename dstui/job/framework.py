"""This module lists all that dstui asks of a training framework. The answers stand in `frameworks/`, a file each."""

from __future__ import annotations

import copy
import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Literal

from dstui.common.frozen import frozen
from dstui.job.command import JobCommand
from dstui.job.documents import Document
from dstui.job.models import Model
from dstui.job.script import Script
from dstui.records.diagnosis import Fix

if TYPE_CHECKING:
    from dstui.job.config import JobConfig, Zero

NumberName = Literal[
    "epoch", "learning_rate", "gradient_norm", "loss_scale", "samples_per_second", "milliseconds_per_step"
]
# This captures a count as libraries print it: 16, 124,439,808 or 1.32B.
STATED_NUMBER = r"(\d[\d,]{0,20}(?:\.\d{1,4})?B?)"


@frozen
class Hints:
    """Hints are what a framework is recognised by."""

    command: JobCommand
    script: Script
    given: Callable[[str], str | None]  # looks a flag up in the command and its arguments file
    traceback_paths: Sequence[str] = ()
    logged_on: date | None = None

    def has_path(self, part: str) -> bool:
        """It looks in the paths of the script, its folder, its wrapper and the tracebacks."""
        command = self.command
        paths = [*command.script[:1], command.directory or "", command.written_in or "", *self.traceback_paths]
        return any(part in path for path in paths)


@frozen
class SharedFlags:
    """Shared flags are read in every job, because forks and users' scripts copy them. A fix never adds one."""

    tensor_parallel: tuple[str, ...] = ()
    pipeline_parallel: tuple[str, ...] = ()
    sequence_parallel: tuple[str, ...] = ()
    lora_rank: tuple[str, ...] = ()
    lora_switch: tuple[str, ...] = ()  # where the job has one, LoRA needs it on
    tuning_method: tuple[str, ...] = ()  # where the job has one, LoRA needs it to say "lora"
    quantisation_bits: tuple[str, ...] = ()
    quantisation_switch: tuple[str, ...] = ()
    checkpointing: tuple[str, ...] = ()
    resume_folder: tuple[str, ...] = ()
    output_folder: tuple[str, ...] = ()

    def joined(self, other: SharedFlags) -> SharedFlags:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return SharedFlags(*(tuple(dict.fromkeys(first + second)) for first, second in pairs))


@frozen
class Statement:
    """A statement is a line in which a library prints numbers about the job."""

    literal: str
    pattern: str  # what follows the literal, with a STATED_NUMBER for each name
    names: tuple[str, ...]  # keys of JobConfig.stated


@frozen
class Refusal:
    """A refusal is a setting that the framework does not accept, with the way out."""

    text: str
    fix: Fix
    edited: JobConfig | None = None  # the job with the fix made, if it can be made
    fatal: bool = True


class Framework:
    """The base class is a script of the user's own, of which nothing is known. No flag is ever invented for it.

    A subclass overrides what it knows. Names that end in `_text` or `_texts` hold plain text, and names that end in
    `_pattern` or `_patterns` hold regular expressions.
    """

    name: str | None = None

    # How it is recognised.

    programs: tuple[str, ...] = ()  # these start torchrun themselves, so a fix edits the typed command
    subcommands: tuple[str, ...] = ()  # these may stand between the program and its arguments file

    @classmethod
    def is_program(cls, command: JobCommand) -> bool:
        return bool(command.script) and posixpath.basename(command.script[0]) in cls.programs

    @classmethod
    def recognises(cls, hints: Hints) -> bool:
        return cls.is_program(hints.command)

    def adapt(self, hints: Hints) -> None:
        """It is called once, after `recognises`, to set the flags that differ from job to job."""

    # Its flags, which a fix may set.

    defaults: Mapping[str, object] = {}
    batch_flag: str | None = None  # for each GPU
    evaluation_batch_flags: tuple[str, ...] = ()
    generation_batch_flag: str | None = None
    accumulation_flag: str | None = None
    global_batch_flag: str | None = None
    checkpointing_flags: tuple[str, ...] = ()  # all are turned on together
    length_flags: tuple[str, ...] = ()  # their values add up
    stage_flags: tuple[str, ...] = ()
    offload_flag: str | None = None
    workers_flag: str | None = None
    config_flag: str | None = None
    model_flag: str | None = None
    no_checkpointing_flag: str | None = None  # for a framework in which checkpointing is on by default

    # How it treats its settings.

    takes_arguments_file = False
    builds_config = False  # it makes DeepSpeed's config from its flags, and reads none
    passes_config_unchanged = False
    supplies_missing_batch = False  # the config need not name a batch
    checks_batch_itself = False  # its `refusals` take the place of DeepSpeed's check of the batch
    chooses_offload_optimizer = False
    offload_flag_moves_parameters = False

    def default_precision(self, job: JobConfig) -> Literal["fp32"] | None:
        """It returns what holds when nothing asks for 16 bits, or None if that is unknown."""
        return None

    def runs_without_zero(self, job: JobConfig) -> bool:
        """It is asked when nothing names a stage. False means that it is unknown."""
        return False

    def uses_pipeline(self, job: JobConfig) -> bool:
        return False

    def may_freeze_model(self, job: JobConfig) -> bool:
        """It returns False if the settings alone tell how much of the model is trained."""
        return True

    def trains_layers_beside_lora(self, job: JobConfig) -> bool:
        return False

    def refusals(self, job: JobConfig) -> Iterable[Refusal]:
        return ()

    # How it is edited.

    evaluation_advice = ""  # a sentence for a job whose evaluation does not fit
    offload_advice = ""  # a sentence for a fix that adds offload

    def allows_zero(self, job: JobConfig, zero: Zero) -> bool:
        return True

    def allows_checkpointing(self, job: JobConfig) -> bool:
        return True

    def new_config(self, job: JobConfig) -> Document | None:
        """It returns a DeepSpeed config to start from, for a job that has none and can be given one."""
        return None

    def with_zero(self, job: JobConfig, zero: Zero) -> JobConfig | None:
        """None asks for the usual edit, of the flags above and of the config."""
        return None

    def from_fp16_to_bf16(self, job: JobConfig) -> JobConfig | None:
        """None asks for the usual edit, of --dtype or of the config."""
        return None

    def from_fp32_to_bf16(self, job: JobConfig) -> JobConfig | None:
        """None means that no such fix is offered."""
        return None

    # What follows is applied to every job and every log, whatever was recognised: scripts copy a framework's flags
    # and lines, and a log is read before its command is known.

    shared_flags = SharedFlags()
    shape_flag: str | None = None  # a job with this flag describes its model in flags

    @classmethod
    def owns_arguments_file(cls, job: JobConfig) -> bool:
        """It returns True if the keys of the file that the command names stand for flags."""
        return cls.takes_arguments_file and job.command is not None and cls.is_program(job.command)

    @staticmethod
    def model_from_flags(job: JobConfig) -> Model | None:
        """It is asked if the job has `shape_flag`, and the model's name is then passed over."""
        return None

    # Its progress lines. The usual words for a step, a loss and the other numbers need no entry.

    step_text: str | None = None  # every match of step_pattern holds this, so that other lines are passed over fast
    step_pattern: str | None = None  # it may have the groups `step`, `total` and `loss`
    loss_prefix_texts: tuple[str, ...] = ()  # these are glued to "loss" in the name of the training's loss
    number_patterns: Mapping[NumberName, str] = {}  # the words before each number
    stepless_patterns: tuple[str, ...] = ()  # lines that give such numbers without a step or a loss
    preparing_patterns: tuple[str, ...] = ()  # lines that it prints while it prepares data
    phase_end_patterns: tuple[str, ...] = ()  # lines that end an evaluation or a save
    statements: tuple[Statement, ...] = ()
    summary_texts: tuple[str, ...] = ()  # lines that sum the training up, so their loss is not a step's
    finished_texts: tuple[str, ...] = ()  # lines that prove that the training reached its end

    @staticmethod
    def is_pipeline_step(log_name: str, tails_of_recent_logs: Sequence[bytes]) -> bool:
        """It returns True for the log of an earlier step of a pipeline that the recent logs belong to."""
        return False

    # Its checkpoints. The usual words and names need no entry.

    saving_texts: tuple[str, ...] = ()
    saved_texts: tuple[str, ...] = ()
    saved_step_patterns: tuple[str, ...] = ()  # the words before the step in those lines
    checkpoint_name_patterns: tuple[str, ...] = ()  # of a file or a folder; each may have the group `step`

    @staticmethod
    def resumes_by_itself(job: JobConfig) -> bool:
        """It returns True if the same command goes on from the latest checkpoint, and so overwrites none."""
        return False

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)


def without_batch_flag(framework: Framework) -> Framework:
    changed = copy.copy(framework)
    changed.batch_flag = None
    return changed


def without_flags(framework: Framework, config_flag: str | None) -> Framework:
    """The copy has no defaults, and no flag that a fix could add but for `config_flag`."""
    changed = copy.copy(framework)
    changed.defaults = {}
    changed.batch_flag = changed.generation_batch_flag = changed.accumulation_flag = changed.global_batch_flag = None
    changed.offload_flag = changed.workers_flag = changed.model_flag = None
    changed.evaluation_batch_flags = changed.checkpointing_flags = changed.length_flags = changed.stage_flags = ()
    changed.config_flag = config_flag
    return changed
