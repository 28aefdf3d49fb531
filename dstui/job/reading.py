"""This module fills a JobConfig from the files that its command names. A bad file costs only its own facts."""

import base64
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import reduce

from dstui.common.errors import InputError, reason
from dstui.job import frameworks
from dstui.job.command import JobCommand, as_count
from dstui.job.command_lines import module_in
from dstui.job.config import MICRO, JobConfig
from dstui.job.documents import Document, read_document
from dstui.job.files import ANYWHERE, NEAR, Files
from dstui.job.framework import Framework, Hints, TextOf, in_words_only, without_batch_flag, without_flags
from dstui.job.installed import Installation
from dstui.job.launchers import launcher_of
from dstui.job.models import Model, model_from_name, model_of
from dstui.job.script import read_script

_KNOWN_KEY = re.compile(
    "batch|zero_opt|[fb][pf]16|deepspeed|finetuning|optimizer|accumulation|num_processes|output_dir|^train(?:er|ing|_dataloader)?$"
)
_SHELL_SCRIPTS = (".sh", ".bash", ".slurm", ".sbatch")
_PRESET = re.compile(r"(?:default-)?zero\d\w*")  # a trainer's name for a config of its own


def read_config(
    job: JobConfig, files: Files, traceback_paths: Sequence[str] = (), logged_on: date | None = None
) -> JobConfig:
    """`job` holds what the command and the log say. `logged_on` tells old versions of a framework from new ones."""
    job = replace(job, shared_flags=frameworks.shared_flags())
    job = replace(job, directory=next(iter(files.folders), None), wrappers=job.wrappers or wrappers_of(job, files))
    problems: list[str] = []
    if job.command and job.command.script:
        script = read_script(_source(job.command, files) or "")
        command = replace(job.command, grammar=script.grammar)
        job = replace(job, command=command, script=script)
        hints = Hints(command, script, job.given, traceback_paths, logged_on, job.version)
        job = _with_framework(job, hints, files, problems)
        job = replace(job, accelerate=_accelerate_config(job, command, files, problems))
        job = replace(job, config=_deepspeed_config(job, files, problems))
        job = replace(job, world_size=job.world_size or job.framework.ranks_elsewhere(job))
        if _batch_flag_means_something_else(job):
            job = replace(job, framework=without_batch_flag(job.framework))
    elif kind := frameworks.shown_by(traceback_paths):
        job = replace(job, framework=in_words_only(kind))
    return replace(job, model=_model(job, files), problems=tuple(problems))


def wrappers_of(job: JobConfig, files: Files) -> dict[str, str]:
    names = [word for word in job.typed or () if word.endswith(_SHELL_SCRIPTS)]
    if job.command and job.command.written_in:
        names.append(job.command.written_in)
    return {name: text for name in names if (text := files.optional_text(name))}


def versions_in(installation: Installation | None) -> dict[str, str]:
    return installation.versions() if installation else {}


def _with_framework(job: JobConfig, hints: Hints, files: Files, problems: list[str]) -> JobConfig:
    """The command shows which file holds the settings, and those may then show another framework."""
    by_command = frameworks.framework_of(hints)
    paths = by_command.arguments_files(hints.command)
    job = replace(job, framework=by_command, arguments=_arguments(paths, by_command, files, problems))
    if not by_command.takes_arguments_file and not frameworks.owns_arguments_file(job):
        job = replace(job, arguments=None)  # it is the script's own, in a form that dstui does not know
        problems.clear()
    framework = frameworks.framework_of(replace(hints, given=job.given))
    if framework.takes_arguments_file and paths and not job.arguments:  # any setting may stand there
        framework = without_flags(framework, framework.config_flag if job.given(framework.config_flag) else None)
    return replace(job, framework=framework)


def _arguments(paths: list[str], framework: Framework, files: Files, problems: list[str]) -> Document | None:
    documents = [_document(path, files, problems, framework.read_arguments) for path in paths]
    found = [document for document in documents if document]
    return reduce(Document.overridden_by, found) if found and len(found) == len(paths) else None


def _read_json(path: str, text_of: TextOf) -> Document:
    return read_document(path, text_of(path), as_json=True)


def _read_by_suffix(path: str, text_of: TextOf) -> Document:
    return read_document(path, text_of(path))


def _document(
    path: str | None, files: Files, problems: list[str], read: Callable[[str, TextOf], Document]
) -> Document | None:
    """It returns None for a file that cannot be used, and adds the reason to `problems`."""
    if not path or not files.folders or "://" in path:
        return None
    try:
        found = read(path, files.text)
    except InputError as error:
        problems.append(str(error))
        return None
    except OSError as error:
        problems.append(f"{path}: {reason(error)}")
        return None
    if files.reach == NEAR and not any(_KNOWN_KEY.search(str(key)) for key in found.data):
        problems.append(f"{path}: it holds no training settings")  # a stranger's log must not get any file shown
        return None
    return found


def _deepspeed_config(job: JobConfig, files: Files, problems: list[str]) -> Document | None:
    inner = job.arguments.get("deepspeed") if job.arguments else None
    if isinstance(inner, dict):
        return Document("ds_config.json", inner)
    if _PRESET.fullmatch(job.config_path or ""):
        return job.framework.config_presets.get(job.config_path or "", job.config)
    return _inline(job.config_path) or _document(job.config_path, files, problems, _read_json)


def _source(command: JobCommand, files: Files) -> str | None:
    """It returns the text of the script, or of a module below the working directory."""
    name = command.script[0]
    if name.endswith(".py"):
        return files.optional_text(name)
    is_module = command.launcher_flags.has("--module") or module_in(command.argv) == name
    module = name if is_module else module_in(("python", *command.script))
    if not module:
        return None
    path = module.replace(".", "/")
    return files.optional_text(f"{path}.py") or files.optional_text(f"{path}/__main__.py")


def _batch_flag_means_something_else(job: JobConfig) -> bool:
    """A flag such as --batch_size does, if it differs from the config's micro batch."""
    flag = job.framework.batch_flag
    if not flag or re.search("micro|per_device|per_gpu", flag):
        return False
    micro = as_count(job.setting(MICRO)) or job.stated.get(MICRO) or job.micro_batch_from_total
    return bool(micro) and job.count(flag) != micro


def _accelerate_config(job: JobConfig, command: JobCommand, files: Files, problems: list[str]) -> Document | None:
    if launcher_of(command) != "accelerate" and not job.framework.runs_accelerate(job):
        return None
    path = job.launcher_value("--config_file") or _default_accelerate_file(job, files)
    if path and path in job.framework.accelerate_presets and not files.optional_text(path):
        return job.framework.accelerate_presets[path]
    return _document(path, files, problems, _read_by_suffix)


def _default_accelerate_file(job: JobConfig, files: Files) -> str | None:
    default = os.path.join(job.variables.get("HF_HOME") or "~/.cache/huggingface", "accelerate/default_config.yaml")
    return default if files.optional_text(default) else None


def _inline(value: str | None) -> Document | None:
    """DeepSpeed also takes the config itself in base64, and some frameworks take it as JSON."""
    if value and value.startswith("{"):
        with suppress(InputError):
            return read_document("ds_config.json", value)
    if value and value.startswith(("ey", "ew")) and "." not in value:
        with suppress(ValueError, InputError):
            return read_document("ds_config.json", base64.urlsafe_b64decode(value).decode())
    return None


def _model(job: JobConfig, files: Files) -> Model | None:
    if describing := frameworks.describing_model(job):
        found = describing.model_from_flags(job)
    elif name := job.framework.model_name(job):
        found = _find_model(name, files, job.variables, job.given("--cache_dir"))
    else:
        found = None
    stated = _stated_parameters(job, found)
    if not stated:
        return found
    if not found:
        return Model(stated, "the log")
    return replace(found, parameters=stated, source="the log", guessed=False)


def _stated_parameters(job: JobConfig, found: Model | None) -> int:
    """It returns 0 if the log does not give the model's size."""
    if stated := job.stated.get("parameters") or job.stated.get("shard", 0) * job.model_parallel:
        return stated
    if job.lora_rank:
        return 0
    trainable = job.stated.get("trainable", 0)
    if not found or (found.guessed and trainable > found.parameters / 2):
        return trainable
    return 0


def _find_model(name: str, files: Files, variables: Mapping[str, str], cache_dir: str | None) -> Model | None:
    cached = files
    if files.reach == NEAR:  # the cache is this user's own, and a log only names a model in it
        cached = replace(files, reach=ANYWHERE)
        cache_dir = None
    folders = [(files, name)]
    for cache in _caches(variables, cache_dir):
        repository = f"{cache}/models--{name.replace('/', '--')}"
        if revision := cached.optional_text(f"{repository}/refs/main"):
            folders.append((cached, f"{repository}/snapshots/{revision.strip()}"))
    for source, folder in folders:
        with suppress(OSError, ValueError, RecursionError):
            config = json.loads(source.text(f"{folder}/config.json").lstrip("\ufeff"))
            if isinstance(config, dict) and (model := model_of(config, "its config.json")):
                return model
    return model_from_name(name)


def _caches(variables: Mapping[str, str], cache_dir: str | None) -> list[str]:
    home = variables.get("HF_HOME") or os.path.join(variables.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    named = [variables.get(name) for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE")]
    return [folder for folder in (cache_dir, *named, f"{home}/hub") if folder]
