"""This module knows mmengine, whose config is Python and is overridden with --cfg-options. It runs none of that."""

import ast
import posixpath
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

from dstui.common.errors import InputError
from dstui.job.command import JobCommand
from dstui.job.config import JobConfig, Strategy
from dstui.job.declarations import name_of
from dstui.job.documents import Document, checked_document
from dstui.job.framework import Framework, Hints, TextOf
from dstui.job.levers import NONE, Lever, LeverName
from dstui.job.progress_lines import ProgressLine
from dstui.job.resuming import Pick, Resuming, Way, named, path_in

_OPTIONS = "--cfg-options"
_BATCH = "--train_dataloader.batch_size"
_ACCUMULATION = "--optim_wrapper.accumulative_counts"
_KEEPS_WORKERS = "--train_dataloader.persistent_workers"
_MOST_FILES = 32  # that a config may be built from
_POINTER = "last_checkpoint"
_UNKNOWN = "?"  # stands for a value that only running the config would give


class Mmengine(Framework):
    name = "mmengine"
    traceback_texts = ("/mmengine/runner/",)

    batch_flag: str | None = _BATCH
    evaluation_batch_flags = ("--val_dataloader.batch_size",)
    accumulation_flag: str | None = _ACCUMULATION
    workers_flag = "--train_dataloader.num_workers"
    learning_rate_flags = ("--optim_wrapper.optimizer.lr",)

    takes_arguments_file = True
    flags_override_file = True
    levers: Mapping[LeverName, Lever] = {
        "length": Lever(advice="In the config's pipeline, lower the scale or the crop, or for text max_length."),
        "pixels": Lever(advice="In the config's pipeline, lower the scale or the crop."),
        **dict.fromkeys(("fused loss", "small optimizer", "adapters", "quantisation"), NONE),
    }
    has_deepspeed = False
    batch_advice = "In mmengine's config these are train_dataloader.batch_size and optim_wrapper.accumulative_counts."
    accumulation_advice = (
        "mmengine counts each batch as an iteration, so raise max_iters and the schedules that count iterations to "
        "match. BatchNorm sees the smaller batch."
    )
    checkpointing_advice = "Many backbones take with_cp=True in the config."
    bf16_advice = "Set dtype='bfloat16' in the config's AmpOptimWrapper."

    checkpoint_name_patterns = pointer_names = (_POINTER,)

    keeps_workers = False

    progress_lines = (
        ProgressLine("Iter(train)", r"Iter\(train\) +\[ *(?P<step>\d{1,12})/(?P<total>\d{1,12})\]"),
        ProgressLine("resumed epoch", r"resumed epoch:? \d{1,6}, iter:? (?P<resumed>\d{1,12})"),
        ProgressLine("max_epochs", r"\bmax_epochs ?= ?(?P<epochs>\d{1,6})\b"),
        ProgressLine("workflow: ", r", max: (?P<epochs>\d{1,6}) epochs"),
        ProgressLine("Saving checkpoint at ", r"at (?P<done_epochs>\d{1,6}) epochs"),
    )
    start_patterns: Mapping[str, str] = {"System environment:": "", " - INFO - Environment info:": ""}

    @classmethod
    def recognises(cls, hints: Hints) -> bool:
        if not _config_path(hints.command):
            return False
        if hints.script.source:
            return hints.script.mentions("mmengine") and _OPTIONS in hints.script.flags
        return hints.has_path("/mmengine/runner/")

    def adapt(self, hints: Hints) -> None:
        if hints.given("--optim_wrapper") in (None, _UNKNOWN) or hints.given(_ACCUMULATION) == _UNKNOWN:
            self.accumulation_flag = None
        self.keeps_workers = hints.is_on(_KEEPS_WORKERS)

    def arguments_files(self, command: JobCommand) -> list[str]:
        path = _config_path(command)
        return [path] if path else []

    def read_arguments(self, path: str, text_of: TextOf) -> Document:
        return _with_bases(path, text_of, [])

    def value_in(self, command: JobCommand, flag: str) -> str | None:
        return command.assigned(flag.lstrip("-")) or command.value(flag)

    def with_setting(self, command: JobCommand, flag: str, value: object) -> JobCommand:
        if flag == self.workers_flag and value == 0 and self.keeps_workers:  # a loader without workers refuses that
            command = self.with_setting(command, _KEEPS_WORKERS, False)
        key, words = flag.lstrip("-"), command.script
        if command.assigned(key) is not None:
            return command.with_assigned(key, value)
        uses = command.flags.uses(_OPTIONS)
        if not uses:
            return replace(command, script=(*words, _OPTIONS, f"{key}={value}"))
        if uses[-1].prefix is not None:
            return command.with_doubt(f"set {key}", f"a second {_OPTIONS} would replace the first")
        place = len(words) - len(command.flags.words) + uses[-1].start + 1
        return replace(command, script=(*words[:place], f"{key}={value}", *words[place:]))

    def resuming(self, job: JobConfig) -> Resuming:
        """The script's own --resume would override these keys of the config."""
        if job.command and (path := job.command.value("--resume")) is not None:
            newest = Pick("pointer", self.output_folder(job), _POINTER)
            return Resuming(Way(assurance="likely"), pick=newest if path in ("", "auto") else named(path))
        way = Way(path_in("--load_from"), (("--resume", True),), "likely", override_form=None)
        pick = named(job.given("--load_from")) or Pick("pointer", self.output_folder(job), _POINTER)
        return Resuming(way, pick=pick if job.is_on("--resume") else None)

    def output_folder(self, job: JobConfig) -> str | None:
        folder = job.given("--work_dir")
        if folder or not job.arguments:
            return None if folder == _UNKNOWN else folder
        return f"work_dirs/{posixpath.basename(job.arguments.name).removesuffix('.py')}"

    def strategy(self, job: JobConfig) -> Strategy | None:
        named = f"{job.given('--strategy')} {job.given('--model_wrapper_cfg')}"
        if "DeepSpeed" in named or job.given("--deepspeed"):
            return "deepspeed"
        if "FSDP" in named or "FullySharded" in named:
            return "fsdp"
        return "ddp" if job.arguments and named == "None None" else None


def _config_path(command: JobCommand) -> str | None:
    return next((word for word in command.flags.words if word.endswith(".py") and "=" not in word), None)


def _with_bases(path: str, text_of: TextOf, read: list[str]) -> Document:
    """A config overrides the files that its `_base_` names."""
    read.append(path)
    if len(read) > _MOST_FILES:
        raise InputError(f"{read[0]}:1: it is built from too many files")
    values = _assignments(path, text_of(path))
    bases = values.pop("_base_", [])
    own = checked_document(path, values)
    documents = []
    for base in bases if isinstance(bases, list) else [bases]:
        if not isinstance(base, str) or not base.endswith(".py") or "::" in base:  # it may hold any setting
            return _with_unknown_accumulation(own)
        documents.append(_with_bases(posixpath.join(posixpath.dirname(path), base), text_of, read))
    return reduce(Document.overridden_by, [*documents, own])


def _with_unknown_accumulation(config: Document) -> Document:
    key = _ACCUMULATION.lstrip("-")
    return config if config.get(key) else config.with_value(key, _UNKNOWN)


def _assignments(path: str, text: str) -> dict[str, Any]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            statements = ast.parse(text.lstrip("\ufeff")).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{path}:{getattr(error, 'lineno', None) or 1}: it is no Python") from error
    values: dict[str, Any] = {}
    for statement in statements:
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
            values[statement.targets[0].id] = _value(statement.value, values)
        elif isinstance(statement, ast.With):  # `with read_base():` imports other configs
            values["_base_"] = _UNKNOWN
        else:
            values |= {name: _UNKNOWN for name in _names_changed_by(statement) if name in values}
    return values


def _names_changed_by(statement: ast.stmt) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}


def _value(node: ast.expr, known: dict[str, Any]) -> Any:
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        return known.get(node.id, node.id)
    if isinstance(node, ast.List | ast.Tuple):
        return [one.value if isinstance(one, ast.Constant) else _UNKNOWN for one in node.elts]
    if isinstance(node, ast.Call) and name_of(node.func) == "dict":
        return {word.arg: _value(word.value, known) for word in node.keywords if word.arg}
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {str(key.value): _value(value, known) for key, value in pairs if isinstance(key, ast.Constant)}
    return _UNKNOWN
