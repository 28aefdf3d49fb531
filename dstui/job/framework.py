"""This module lists all that dstui asks of a training framework. The answers stand in `frameworks/`, a file each."""

from __future__ import annotations

import copy
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING, Literal

from dstui.common.frozen import frozen
from dstui.common.tokens import Kind
from dstui.job.acceptance import Disk, Input, Packages, Parser, Start, Unlisted
from dstui.job.activation_memory import Loss
from dstui.job.command import JobCommand, as_count
from dstui.job.documents import Document, read_document
from dstui.job.levers import Lever, LeverName
from dstui.job.models import Model
from dstui.job.progress_lines import ProgressLine
from dstui.job.resuming import Resuming
from dstui.job.script import Script
from dstui.records.diagnosis import Fix

if TYPE_CHECKING:
    from dstui.job.config import JobConfig, Precision, Strategy, Version, Zero
    from dstui.job.script_loads import Loader

NumberName = Literal[
    "epoch", "learning_rate", "gradient_norm", "loss_scale", "samples_per_second", "milliseconds_per_step"
]
# This captures a count as libraries print it: 16, 124,439,808 or 1.32B.
STATED_NUMBER = r"(\d[\d,]{0,20}(?:\.\d{1,4})?B?)"
_ARGUMENTS_FILES = (".yaml", ".yml", ".json")

TextOf = Callable[[str], str]  # reads a file by the path that the job gives
Layout = tuple[int | None, int | None]  # the ranks on a host, and the hosts


def is_true(value: str | None) -> bool:
    """The value of a switch is empty."""
    return value is not None and value.lower() not in ("false", "no", "0", "none", "null")


@frozen
class Hints:
    """Hints are what a framework is recognised by."""

    command: JobCommand
    script: Script
    given: Callable[[str], str | None]  # looks a flag up in the command and its arguments file
    traceback_paths: Sequence[str] = ()
    logged_on: date | None = None
    version: Callable[[str], Version | None] = lambda distribution: None  # of one of the job's packages

    def is_on(self, flag: str) -> bool:
        return is_true(self.given(flag))

    def first_given(self, *flags: str) -> str | None:
        return next((flag for flag in flags if self.given(flag) is not None), None)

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
    lora_targets: tuple[str, ...] = ()
    lora_dropout: tuple[str, ...] = ()
    attention: tuple[str, ...] = ()  # its value names the kind, or else its own name does
    fused_loss: tuple[str, ...] = ()
    activation_offload: tuple[str, ...] = ()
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
    implies: tuple[tuple[str, int], ...] = ()  # further keys, with the values that the line itself shows


@frozen
class Refusal:
    """A refusal is a setting that the framework does not accept, with the way out."""

    text: str
    fix: Fix
    edited: JobConfig | None = None  # the job with the fix made, if it can be made
    fatal: bool = True


@frozen
class Remedy:
    """A remedy is a fix in the framework's own terms. Without an edited job it is words alone."""

    fix: Fix
    edited: JobConfig | None = None


class Framework:
    """The base class is a script of the user's own, of which nothing is known. No flag is ever invented for it.

    A subclass overrides what it knows. Names that end in `_text` or `_texts` hold plain text, and names that end in
    `_pattern` or `_patterns` hold regular expressions.
    """

    name: str | None = None

    # How it is recognised.

    programs: tuple[str, ...] = ()  # these start the ranks themselves, so a fix edits the typed command
    subcommands: tuple[str, ...] = ()  # one of these follows the program when it trains
    entry_pattern: str | None = None  # it is found in the script or the module that the ranks run
    traceback_texts: tuple[str, ...] = ()  # parts of its files' paths, which name it where no command is known

    @classmethod
    def is_program(cls, command: JobCommand) -> bool:
        """Without a subcommand that trains, the name may be that of a folder, or the program does something else."""
        trains = not cls.subcommands or "".join(command.flags.words[:1]) in cls.subcommands
        return posixpath.basename(command.program) in cls.programs and trains

    @classmethod
    def is_entry(cls, command: JobCommand) -> bool:
        return bool(cls.entry_pattern and re.search(cls.entry_pattern, command.program))

    @classmethod
    def is_shown_by(cls, traceback_paths: Sequence[str]) -> bool:
        return any(text in path for text in cls.traceback_texts for path in traceback_paths)

    @classmethod
    def recognises(cls, hints: Hints) -> bool:
        return cls.is_program(hints.command) or cls.is_entry(hints.command)

    def adapt(self, hints: Hints) -> None:
        """It is called once, after `recognises`, to set the flags that differ from job to job."""

    # Its flags, which a fix may set. A key of an arguments file or an override is written as a flag too.

    defaults: Mapping[str, object] = {}
    batch_flag: str | None = None  # for each GPU
    evaluation_batch_flags: tuple[str, ...] = ()
    generation_batch_flag: str | None = None
    accumulation_flag: str | None = None
    global_batch_flag: str | None = None
    token_budget_flags: tuple[str, ...] = ()  # for a job that fills each batch up to a number of tokens
    follows_accumulation_flags: tuple[str, ...] = ()  # these count micro batches, and grow with the accumulation
    checkpointing_flags: tuple[str, ...] = ()  # all are turned on together
    length_flags: tuple[str, ...] = ()  # their values add up
    stage_flags: tuple[str, ...] = ()
    offload_flag: str | None = None
    workers_flag: str | None = None
    config_flag: str | None = None
    model_flag: str | None = None
    no_checkpointing_flag: str | None = None  # for a framework in which checkpointing is on by default
    optimizer_flag: str | None = None
    learning_rate_flags: tuple[str, ...] = ("--learning_rate", "--lr")
    output_flag: str | None = None
    save_interval_flag: str | None = None  # in steps
    evens_out_batches = False  # every rank gets the same number of them
    timeout_flag: str | None = None  # of the collectives, in seconds

    def default(self, job: JobConfig, flag: str) -> object:
        return self.defaults.get(flag)

    def model_name(self, job: JobConfig) -> str | None:
        return job.option(self.model_flag)

    def output_folder(self, job: JobConfig) -> str | None:
        return job.option(self.output_flag)

    # Where its settings stand.

    takes_arguments_file = False
    flags_override_file = False  # a fix then adds a flag, and makes no copy of the file
    config_presets: Mapping[str, Document] = {}  # names that it takes in place of a DeepSpeed config
    accelerate_presets: Mapping[str, Document] = {}  # and in place of accelerate's

    def arguments_files(self, command: JobCommand) -> list[str]:
        """It returns the files that hold settings in place of flags. A later one overrides an earlier one."""
        config = command.value("--config")
        if config and config.endswith((".yaml", ".yml")):
            return [config]
        if len(command.flags.words) != 1 and not (self.is_program(command) or self.is_entry(command)):
            return []
        for token in command.flags.tokens[:2]:
            if " ".join(token.values) not in self.subcommands:
                is_file = token.kind is Kind.POSITIONAL and token.values[0].endswith(_ARGUMENTS_FILES)
                return [token.values[0]] if is_file else []
        return []

    def read_arguments(self, path: str, text_of: TextOf) -> Document:
        """It raises OSError or InputError."""
        return read_document(path, text_of(path))

    def value_in(self, command: JobCommand, flag: str) -> str | None:
        """It returns what the command line says of a setting."""
        value = command.value(flag)
        return command.flags.override(flag.lstrip("-")) if value is None else value

    def with_setting(self, command: JobCommand, flag: str, value: object) -> JobCommand | None:
        """None asks for the usual edit, of the flag or of the arguments file."""
        return None

    # How its ranks start.

    launch_variables: tuple[str, ...] = ()  # its program reads these to start the ranks, so a fix repeats them

    def starts_ranks(self, job: JobConfig) -> bool:
        """It returns True if the command starts ranks on this host, although it shows no launcher."""
        return job.command is not None and self.is_program(job.command)

    def layout(self, job: JobConfig) -> Layout:
        """It is asked if `starts_ranks`. None for the ranks on a host means one for each GPU."""
        return as_count(job.variable("NPROC_PER_NODE")), as_count(job.variable("NNODES")) or 1

    def ranks_elsewhere(self, job: JobConfig) -> int | None:
        """It returns the number of ranks that the job asks a cluster for."""
        return None

    def is_one_process(self, job: JobConfig) -> bool:
        """It returns True if the job is known to run without ranks."""
        return False

    def runs_on_cpu(self, job: JobConfig) -> bool:
        return False

    def launcher_value(self, job: JobConfig, flag: str) -> str | None:
        """It returns an option of the launcher, which a program may take among its own and pass on."""
        return job.command.launcher_flags.value(flag) if job.command else None

    def with_launcher_option(self, job: JobConfig, flag: str, value: object = True) -> JobConfig:
        assert job.command
        return replace(job, command=job.command.with_launcher_flag(flag, value))

    def runs_accelerate(self, job: JobConfig) -> bool:
        """It returns True if its program starts the ranks through `accelerate launch`."""
        return False

    def port_option(self, job: JobConfig) -> str | None:
        """It returns the launcher's option that its program passes on. None means MASTER_PORT."""
        return None

    # How it treats its settings.

    has_deepspeed = True  # False where no fix may name a DeepSpeed key
    derives_accumulation = False  # it keeps the global batch whatever the micro batch is
    builds_config = False  # it makes DeepSpeed's config from its flags, and reads none
    passes_config_unchanged = False
    supplies_missing_batch = False  # the config need not name a batch
    checks_batch_itself = False  # its `refusals` take the place of DeepSpeed's check of the batch
    chooses_offload_optimizer = False
    offload_flag_moves_parameters = False

    def strategy(self, job: JobConfig) -> Strategy | None:
        """It is asked when no config and no launcher's option shows DeepSpeed or FSDP."""
        return None

    def zero(self, job: JobConfig) -> Zero | None:
        """It returns a stage that stands neither in a config nor in `stage_flags`."""
        return None

    def default_precision(self, job: JobConfig) -> Precision | None:
        """It returns what holds when no usual flag asks for 16 bits, or None if that is unknown."""
        return None

    def loads_in_fp32(self, job: JobConfig) -> bool:
        """It returns True if it asks for fp32 weights, whatever the model was saved in."""
        return False

    def has_fp32_weights(self, job: JobConfig) -> bool | None:
        """It tells whether the optimizer works on an fp32 copy of the weights. None means that it may or may not."""
        return True

    def loss(self, job: JobConfig) -> Loss | None:
        """None means that a step is not known to be one pass of a transformers model over the micro batch."""
        return None

    def may_use_lora(self, job: JobConfig) -> bool:
        """It returns False if a LoRA rank among the settings is not used."""
        return True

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

    levers: Mapping[LeverName, Lever] = {}  # for one that is missing, a fix speaks of torch and transformers
    takes_levers = True  # False where its settings could not be read
    setting_form = "--{key} {value}"  # as its users write one
    trains_language_models = False  # and nothing else
    always_has_engine = False  # an inference engine shares the training's GPUs
    host_flags: tuple[str, ...] = ()  # switches, beside ZeRO's, that keep weights or states in host memory
    offload_advice = ""  # a sentence for a fix that adds offload
    batch_advice = ""  # a sentence that says where the batch is set, for a job in which it cannot be edited
    accumulation_advice = ""  # a sentence for a framework in which more accumulation changes the training
    # This is for a job without a flag to turn it on. It is empty where checkpointing is on by default.
    checkpointing_advice = "For a Hugging Face model, call model.gradient_checkpointing_enable()."
    bf16_advice = ""  # a sentence for a job whose precision cannot be edited

    def allows_zero(self, job: JobConfig, zero: Zero) -> bool:
        return True

    def allows_checkpointing(self, job: JobConfig) -> bool:
        return True

    def with_checkpointing(self, job: JobConfig) -> JobConfig | None:
        """None asks for the usual edit, of the flags above. The job itself means that it is on already."""
        return None

    def state_remedies(self, job: JobConfig) -> Iterable[Remedy]:
        """These are its own ways to take weights and optimizer state off a GPU, beside ZeRO."""
        return ()

    def with_deepspeed(self, job: JobConfig) -> JobConfig:
        """It returns the job with the launcher that DeepSpeed needs, for a job that is given DeepSpeed."""
        return job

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
        """It returns True if the file that the command names shows the framework, which the command does not."""
        return False

    @staticmethod
    def model_from_flags(job: JobConfig) -> Model | None:
        """It is asked if the job has `shape_flag`, and the model's name is then passed over."""
        return None

    # Its progress lines. The usual words for a step, a loss and the other numbers need no entry.

    progress_lines: tuple[ProgressLine, ...] = ()
    batch_texts: tuple[str, ...] = ()  # lines that it prints for each batch, without a number
    first_epochs: Mapping[str, int] = {}  # by a text in its lines, the number that it gives the first epoch
    other_bar_texts: tuple[str, ...] = ()  # the titles of bars that sound like the training's, and are not
    loss_names: tuple[str, ...] = ()  # of the training's loss, in lower case and the best first
    other_loss_patterns: tuple[str, ...] = ()  # lines whose loss is not the training's
    unknown_losses_below: Mapping[str, float] = {}  # by a text in its lines; it prints such values where it has no loss
    progress_file_names: tuple[str, ...] = ()  # of JSON lines in its output folder
    progress_keys: tuple[tuple[str, str], ...] = ()  # of the step and the total there; one key if it holds "5/20"
    zero_based_events_pattern: str | None = None  # the paths of TensorBoard's files in which it counts from 0
    number_patterns: Mapping[NumberName, str] = {}  # the words before each number; any digit as \d
    skipped_patterns: tuple[str, ...] = ()  # their group counts the steps skipped since the last such line
    stepless_patterns: tuple[str, ...] = ()  # lines that give such numbers without a step or a loss
    preparing_patterns: tuple[str, ...] = ()  # lines that it prints while it prepares data
    phase_end_patterns: tuple[str, ...] = ()  # lines that end an evaluation or a save
    statements: tuple[Statement, ...] = ()
    summary_texts: tuple[str, ...] = ()  # lines that sum the training up, so their loss is not a step's
    finished_texts: tuple[str, ...] = ()  # lines that prove that the training reached its end
    finished_patterns: Mapping[str, str] = {}  # the same, by a text that is not enough alone
    # By a text in each, the lines of a start. A plain `print` will not do: its line can come after the job's error.
    start_patterns: Mapping[str, str] = {}  # which every rank may print
    launch_texts: tuple[str, ...] = ()  # which stand once, before any rank has started

    @staticmethod
    def is_pipeline_step(log_name: str, tails_of_recent_logs: Sequence[bytes]) -> bool:
        """It returns True for the log of an earlier step of a pipeline that the recent logs belong to."""
        return False

    # Its checkpoints. The usual words and names need no entry.

    saving_texts: tuple[str, ...] = ()
    saved_texts: tuple[str, ...] = ()
    saved_step_patterns: tuple[str, ...] = ()  # the words before the step in those lines
    checkpoint_name_patterns: tuple[str, ...] = ()  # of a file or a folder; each may have the group `step`

    pointer_names: tuple[str, ...] = ()  # of the files that name its newest checkpoint, beside DeepSpeed's

    @staticmethod
    def loaders(job: JobConfig) -> tuple[Loader, ...]:
        """These are its functions that load a checkpoint, which any script may call."""
        return ()

    def resuming(self, job: JobConfig) -> Resuming:
        return Resuming()

    def save_interval(self, job: JobConfig) -> int | None:
        return job.count(self.save_interval_flag)

    # What the doctor asks before the start.

    def parser(self, job: JobConfig, packages: Packages) -> Parser | None:
        """It returns where the valid keys stand in the installed source, or None if that is unknown."""
        return None

    def inputs(self, job: JobConfig, disk: Disk) -> Iterable[Input | Unlisted]:
        """It returns the models and the data that the settings name."""
        return ()

    def start(self, job: JobConfig, gpus: int | None, packages: Packages | None) -> Start | None:
        """It is asked for a job with DeepSpeed and no launcher in its command. None means that it is unknown."""
        return None

    def launcher_variables(self, gpus: int) -> Mapping[str, str]:
        """It returns the variables that make the framework's program start a launcher."""
        return {}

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
    changed.takes_levers = False
    changed.batch_flag = changed.generation_batch_flag = changed.accumulation_flag = changed.global_batch_flag = None
    changed.offload_flag = changed.workers_flag = changed.model_flag = None
    changed.evaluation_batch_flags = changed.checkpointing_flags = changed.length_flags = changed.stage_flags = ()
    changed.token_budget_flags = ()
    changed.config_flag = config_flag
    return changed


def in_words_only(kind: type[Framework]) -> Framework:
    """This stands for a framework whose job shows no command: it has a name and advice, and no settings."""
    framework = Framework()
    framework.name = kind.name
    framework.has_deepspeed = kind.has_deepspeed
    framework.batch_advice = kind.batch_advice
    framework.checkpointing_advice = kind.checkpointing_advice
    framework.bf16_advice = kind.bf16_advice
    framework.levers = kind.levers
    framework.setting_form = kind.setting_form
    framework.always_has_engine = kind.always_has_engine
    framework.trains_language_models = kind.trains_language_models
    framework.host_flags = kind.host_flags
    return framework
