"""This module lists what a job was set to do, in the form in which two jobs can be compared."""

import posixpath
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import field
from typing import Literal

from dstui.common.errors import InputError
from dstui.common.frozen import frozen
from dstui.job.config import OPTIMIZER_DEVICE, PARAMETER_DEVICE, STAGE, JobConfig
from dstui.job.documents import Document, read_document
from dstui.job.frameworks.trainer_defaults import further_defaults
from dstui.job.launchers import launcher_of
from dstui.job.setting_values import Value, exactly, setting_name, value_of, values_in
from dstui.job.typed_settings import POSITIONAL, settings_files, typed_values

Source = Literal["arguments", "deepspeed", "accelerate", "launch", "variables", "gpus", "versions"]

_DEEPSPEED_DEFAULTS = {
    STAGE: 0,
    OPTIMIZER_DEVICE: "none",
    PARAMETER_DEVICE: "none",
    "fp16.enabled": False,
    "bf16.enabled": False,
    "wall_clock_breakdown": False,
}
# These say where a run is written, what it is called, how its ranks meet and from where it goes on.
_OF_ONE_RUN = (
    r"(?:.*\.)?(?:"
    r"save|out|output|run_?(?:name|id)|(?:job|exp|experiment)_?name|hub_model_id|overwrite_output_dir|log_file"
    r"|(?:\w+_)?(?:out|output|save|work|exp|run|log|logs|logging|tensorboard|tb)_?(?:dir|path|folder)"
    r"|(?:ckpt|checkpoints?)_?(?:dir|folder)|default_(?:local|root)_dir|dump_folder"
    r"|(?:wandb|swanlab|mlflow|comet)[._](?:\w+_)?(?:name|id)|hydra\.run\.dir"
    r"|(?:\w+_)?port|master_addr|main_process_ip|rdzv_(?:id|endpoint)|dist_url|init_method|pid"
    r"|(?:local|node|machine)_rank|gpu_ids|(?:auto_)?resume(?:_from\w*|_path|_mode)?"
    r")"
)
# The content of these is compared, or the layout says the same.
_ACCELERATE_ELSEWHERE = ("config_file", "deepspeed_config_file", "num_processes", "num_machines", POSITIONAL)


@frozen
class Section:
    """A section holds the settings from one source."""

    values: Mapping[str, Value] = field(default_factory=dict)
    is_whole: bool = False  # a setting that it lacks was not set; otherwise that one is unknown
    defaults: Mapping[str, Value] = field(default_factory=dict)
    fills_auto: bool = False  # a framework puts its arguments where this says "auto"


@frozen
class Settings:
    sections: Mapping[Source, Section] = field(default_factory=dict)
    unknown: tuple[Source, ...] = ()  # the sources that the job may have, and that are not wholly known
    of_one_run: frozenset[str] = frozenset()  # further names that are no difference, in its framework

    def section(self, source: Source) -> Section:
        return self.sections.get(source, Section())


def is_of_one_run(name: str) -> bool:
    return bool(re.fullmatch(_OF_ONE_RUN, name))


def settings_of(job: JobConfig, copies: Mapping[str, str], edited: Collection[str], is_resumed: bool) -> Settings:
    """`copies` are the files as they were at the start, by path. Those named in `edited` have changed since."""
    reader = _Reader(job, copies, edited)
    sections: dict[Source, Section] = {
        "arguments": reader.arguments(),
        "deepspeed": reader.deepspeed(),
        "accelerate": reader.accelerate(),
    }
    sections["launch"] = Section(_launch(job) | reader.unread)
    return Settings(sections, tuple(reader.unknown), _names_of_one_run(job, is_resumed))


class _Reader:
    def __init__(self, job: JobConfig, copies: Mapping[str, str], edited: Collection[str]) -> None:
        self._job = job
        self._copies = copies
        self._edited = edited
        self.unknown: list[Source] = []
        self.unread: dict[str, Value] = {}  # the names of files, which count where their content cannot

    def arguments(self) -> Section:
        job = self._job
        if not job.command or not job.command.script:
            self.unknown.append("arguments")
            return Section()
        configs = (job.config_path, job.accelerate.name if job.accelerate else None)
        files = [name for name in settings_files(job.command.flags) if name not in configs]
        in_files = self._in_files(files)
        defaults = _defaults(job)
        values = (in_files or {}) | typed_values(job.command.flags, defaults, files)
        if in_files is None:
            self.unknown.append("arguments")
            self.unread["arguments_file"] = value_of(" ".join(files))
        return Section(_without_the_config(values, job), in_files is not None, defaults)

    def deepspeed(self) -> Section:
        job = self._job
        prefers_the_log = job.printed and job.typed is None  # the file beside a log may be a later run's
        is_choice_lost = self._is_choice_of_config_lost()
        if job.config and job.config.name not in self._edited and not prefers_the_log and not is_choice_lost:
            defaults = {key: value_of(value, is_default=True) for key, value in _DEEPSPEED_DEFAULTS.items()}
            fills_auto = job.framework.checks_batch_itself or job.accelerate_value("deepspeed_config_file") is not None
            return Section(self._values(job.config), True, defaults, fills_auto)
        if job.printed:
            return Section(values_in(job.printed))
        if is_choice_lost:
            self.unknown.append("deepspeed")
        elif job.config_path:
            self.unknown.append("deepspeed")
            self.unread["deepspeed_config_file"] = value_of(job.config_path)
        return Section()

    def _is_choice_of_config_lost(self) -> bool:
        """A file that was edited after the run may have named another DeepSpeed config then, or none."""
        job = self._job
        if not job.command or job.command.launcher_flags.has("--deepspeed_config_file"):
            return False
        if job.framework.config_flag and job.command.has(job.framework.config_flag):
            return False
        return any(file.name in self._edited for file in (job.arguments, job.accelerate) if file)

    def accelerate(self) -> Section:
        job = self._job
        is_launcher = job.command is not None and launcher_of(job.command) == "accelerate"
        if not job.command or not (is_launcher or job.accelerate):
            return Section()
        is_read = job.accelerate is not None and job.accelerate.name not in self._edited
        in_file = self._values(job.accelerate) if job.accelerate and is_read else {}
        values = {re.sub(r"^\w+_config\.", "", name): value for name, value in in_file.items()}  # as its options
        if is_launcher:
            values |= typed_values(job.command.launcher_flags, {}, [])
        is_whole = is_read or not (job.accelerate or job.launcher_value("--config_file"))
        if not is_whole:
            self.unknown.append("accelerate")
        return Section({name: value for name, value in values.items() if name not in _ACCELERATE_ELSEWHERE}, is_whole)

    def _in_files(self, files: list[str]) -> dict[str, Value] | None:
        """It returns None if one of them is not known as it was."""
        job = self._job
        values: dict[str, Value] = {}
        its_own = job.framework.arguments_files(job.command) if job.command and job.arguments else []
        for name in files:
            if name in its_own:
                continue
            document = self._copied(name)
            if not document:
                return None
            values |= self._values(document)
        if job.arguments and job.arguments.name in self._edited:
            return None
        return values | (self._values(job.arguments) if job.arguments else {})

    def _copied(self, name: str) -> Document | None:
        with suppress(InputError):
            if text := self._text(name):
                return read_document(name, text)
        return None

    def _values(self, document: Document) -> dict[str, Value]:
        return values_in(document, self._text(document.name))

    def _text(self, name: str) -> str | None:
        return self._copies.get(path_of(self._job, name))


def path_of(job: JobConfig, name: str) -> str:
    return posixpath.normpath(posixpath.join(job.directory or "", name))


def _without_the_config(values: dict[str, Value], job: JobConfig) -> dict[str, Value]:
    """Here it only counts whether there is a DeepSpeed config, be that a file or a table."""
    name = setting_name(job.framework.config_flag or "")
    kept = {key: value for key, value in values.items() if key != name and not key.startswith(f"{name}.")}
    if len(kept) == len(values) or not job.config_path:
        return values
    return kept | {name: Value(values[name].text if name in values else "{...}", ("given",))}


def _defaults(job: JobConfig) -> dict[str, Value]:
    """The script's own declaration holds before its framework's, also where it does not show the default."""
    found = dict(further_defaults(job.framework))
    found |= {setting_name(flag): job.framework.default(job, flag) for flag in job.framework.defaults}
    found |= {setting_name(flag): default for flag, default in job.script.flags.items()}
    found |= {setting_name(flag): False for flag in job.script.switches}
    return {name: value_of(default, is_default=True) for name, default in found.items() if default is not None}


def _launch(job: JobConfig) -> dict[str, Value]:
    found = {}
    if job.command and job.command.script:
        found["script"] = exactly(posixpath.basename(job.command.program))
        if job.typed is not None:  # that of a log alone is a guess
            found["launcher"] = exactly(launcher_of(job.command) or "none")
    if ranks := job.world_size or (1 if job.framework.is_one_process(job) else None):
        found["ranks"] = value_of(ranks)
        if job.local_size or ranks == 1:
            found["hosts"] = value_of(job.nodes)
    return found


def _names_of_one_run(job: JobConfig, is_resumed: bool) -> frozenset[str]:
    flags = [*job.shared_flags.output_folder, *job.shared_flags.resume_folder, job.framework.output_flag or ""]
    if way := job.resuming.way:
        flags += [flag for flag, _ in way.parts]
        flags += [flag for flag, value in way.fixed if is_resumed or value is not None]
    return frozenset(map(setting_name, flags))
