"""This module fills a JobConfig from the files that its command names. A bad file costs only its own facts."""

import base64
import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date

from dstui.common.errors import InputError, reason
from dstui.common.tokens import Kind
from dstui.job import frameworks
from dstui.job.command import JobCommand, as_count
from dstui.job.command_lines import module_in
from dstui.job.config import MICRO, JobConfig
from dstui.job.documents import Document, read_document
from dstui.job.files import ANYWHERE, NEAR, Files
from dstui.job.framework import Hints, without_batch_flag, without_flags
from dstui.job.launchers import launcher_of
from dstui.job.models import Model, model_from_name, model_of
from dstui.job.script import read_script

_KNOWN_KEY = re.compile(
    "batch|zero_opt|[fb][pf]16|deepspeed|finetuning|optimizer|accumulation|num_processes|output_dir"
)
_DOCUMENTS = (".yaml", ".yml", ".json")
_PRESET = re.compile(r"(?:default-)?zero\d\w*")  # a trainer's name for a config of its own


def read_config(
    job: JobConfig, files: Files, traceback_paths: Sequence[str] = (), logged_on: date | None = None
) -> JobConfig:
    """`job` holds what the command and the log say. `logged_on` tells old versions of a framework from new ones."""
    job = replace(job, shared_flags=frameworks.shared_flags())
    problems: list[str] = []
    if job.command and job.command.script:
        script = read_script(_source(job.command, files) or "")
        command = replace(job.command, grammar=script.grammar)
        job = replace(job, command=command, script=script)
        arguments_path = _arguments_file(command)
        job = replace(job, arguments=_document(arguments_path, files, problems))
        if not frameworks.owns_arguments_file(job):  # it is the script's own, in a form that dstui does not know
            job = replace(job, arguments=None)
            problems.clear()
        job = replace(job, accelerate=_document(_accelerate_file(job, command, files), files, problems))
        framework = frameworks.framework_of(Hints(command, script, job.given, traceback_paths, logged_on))
        if framework.takes_arguments_file and arguments_path and not job.arguments:  # any setting may stand there
            config_flag = framework.config_flag if job.given(framework.config_flag) else None
            framework = without_flags(framework, config_flag)
        job = replace(job, framework=framework)
        job = replace(job, config=_deepspeed_config(job, files, problems))
        if _batch_flag_means_something_else(job):
            job = replace(job, framework=without_batch_flag(framework))
    return replace(job, model=_model(job, files), problems=tuple(problems))


def _document(path: str | None, files: Files, problems: list[str], as_json: bool = False) -> Document | None:
    """It returns None for a file that cannot be used, and adds the reason to `problems`."""
    if not path or not files.folders:
        return None
    try:
        found = read_document(path, files.text(path), as_json)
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


def _arguments_file(command: JobCommand) -> str | None:
    """HfArgumentParser, and the programs that are built on it, take one in place of flags."""
    config = command.value("--config")
    if config and config.endswith((".yaml", ".yml")):  # TRL's
        return config
    program = frameworks.launching_framework(command)
    if not program and len(command.flags.words) != 1:
        return None
    subcommands = program.subcommands if program else ()
    for token in command.flags.tokens[:2]:
        if " ".join(token.values) in subcommands:
            continue
        is_file = token.kind is Kind.POSITIONAL and token.values[0].endswith(_DOCUMENTS)
        return token.values[0] if is_file else None
    return None


def _deepspeed_config(job: JobConfig, files: Files, problems: list[str]) -> Document | None:
    inner = job.arguments.get("deepspeed") if job.arguments else None
    if isinstance(inner, dict):
        return Document("ds_config.json", inner)
    if _PRESET.fullmatch(job.config_path or ""):
        return job.config
    return _inline(job.config_path) or _document(job.config_path, files, problems, as_json=True)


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


def _accelerate_file(job: JobConfig, command: JobCommand, files: Files) -> str | None:
    if launcher_of(command) != "accelerate":
        return None
    if named := command.launcher_flags.value("--config_file"):
        return named
    default = os.path.join(job.variables.get("HF_HOME") or "~/.cache/huggingface", "accelerate/default_config.yaml")
    return default if files.optional_text(default) else None


def _inline(value: str | None) -> Document | None:
    """DeepSpeed also takes the config itself, in base64."""
    if value and value.startswith(("ey", "ew")) and "." not in value:
        with suppress(ValueError, InputError):
            return read_document("ds_config.json", base64.urlsafe_b64decode(value).decode())
    return None


def _model(job: JobConfig, files: Files) -> Model | None:
    if describing := frameworks.describing_model(job):
        found = describing.model_from_flags(job)
    elif name := job.option(job.framework.model_flag):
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
