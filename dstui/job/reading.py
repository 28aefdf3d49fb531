"""Build a Job from its command and the files that this names. A file that cannot be used costs only its own facts."""

import base64
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from dstui.common.errors import InputError, reason
from dstui.common.tokens import Kind
from dstui.job.command import JobCommand, as_count
from dstui.job.command_lines import module_in
from dstui.job.config import MICRO, STEPS, TOTAL, JobConfig
from dstui.job.documents import Document, read_document
from dstui.job.files import NEAR, Files
from dstui.job.launchers import is_factory, launcher_of
from dstui.job.models import Model, find_model, model_of
from dstui.job.script import read_script
from dstui.job.stacks import Stack, stack_of

_KNOWN_KEY = re.compile(
    "batch|zero_opt|[fb][pf]16|deepspeed|finetuning|optimizer|accumulation|num_processes|output_dir"
)
_DOCUMENTS = (".yaml", ".yml", ".json")


def understood(job: JobConfig, files: Files, paths: Sequence[str] = (), old_chat: bool = False) -> JobConfig:
    """`job` holds what the command and the log say. `paths` are those of a traceback."""
    command, problems = job.command, list[str]()

    def document(path: str | None, as_json: bool = False) -> Document | None:
        try:
            found = read_document(path, files.text(path), as_json) if path and files.folders else None
            if found and files.reach == NEAR and not any(_KNOWN_KEY.search(str(key)) for key in found.data):
                raise OSError("it holds no training settings")  # a stranger's log must not get any file shown
            return found
        except InputError as error:
            problems.append(str(error))
        except OSError as error:
            problems.append(f"{path}: {reason(error)}")
        return None

    if command and command.script:
        script = read_script(_source(command, files) or "")
        command = replace(command, grammar=script.grammar)
        job = replace(job, command=command, script=script, arguments=document(arguments_file(command)))
        is_trainers = (
            is_factory(command)
            or script.takes_trainer_flags
            or (job.arguments and "per_device_train_batch_size" in job.arguments.data)
        )
        if not is_trainers:  # it is a file of the script's own, in a form that dstui does not know
            job = replace(job, arguments=None)
            problems.clear()
        job = replace(job, accelerate=document(_accelerate_file(job, command, files)))
        job = replace(job, stack=stack_of(command, script, job.given, paths, old_chat))
        if job.stack.is_trainer and arguments_file(command) and not job.arguments:  # any setting may stand there
            job = replace(
                job, stack=Stack(job.stack.name, config=job.stack.config if job.given(job.stack.config) else None)
            )
        inner = job.arguments.get("deepspeed") if job.arguments else None
        if isinstance(inner, dict):
            job = replace(job, config=Document("ds_config.json", inner))
        elif not re.fullmatch(r"(?:default-)?zero\d\w*", job.config_path or ""):  # a trainer's name for a preset
            job = replace(job, config=_inline(job.config_path) or document(job.config_path, as_json=True))
        job = _with_global_batch_flag(job)
    return replace(job, model=_model(job, files), problems=tuple(problems))


def arguments_file(command: JobCommand) -> str | None:
    """HfArgumentParser and LLaMA-Factory take one in place of flags."""
    if (config := command.value("--config") or "").endswith((".yaml", ".yml")):  # TRL's
        return config
    tokens = [token for token in command.flags.tokens[:2] if token.values != ("train",)]
    is_alone = len(command.flags.words) == 1 or is_factory(command)
    if is_alone and tokens and tokens[0].kind is Kind.POSITIONAL and tokens[0].values[0].endswith(_DOCUMENTS):
        return tokens[0].values[0]
    return None


def _source(command: JobCommand, files: Files) -> str | None:
    """The text of the script, or of a module below the working directory."""
    name = command.script[0]
    if name.endswith(".py"):
        return files.optional_text(name)
    is_module = command.launcher_flags.has("--module") or module_in(command.argv) == name
    module = name if is_module else module_in(("python", *command.script))
    if not module:
        return None
    path = module.replace(".", "/")
    return files.optional_text(f"{path}.py") or files.optional_text(f"{path}/__main__.py")


def _with_global_batch_flag(job: JobConfig) -> JobConfig:
    """A flag such as --batch_size that differs from the config's micro batch means something else."""
    flag, micro = job.stack.batch, as_count(job.setting(MICRO)) or job.stated.get(MICRO)
    total, steps = as_count(job.setting(TOTAL)), as_count(job.setting(STEPS)) or 1
    micro = micro or (total // steps // job.data_parallel if total and job.data_parallel else None)
    if flag and not re.search("micro|per_device|per_gpu", flag) and micro and job.count(flag) != micro:
        return replace(job, stack=replace(job.stack, batch=None))
    return job


def _accelerate_file(job: JobConfig, command: JobCommand, files: Files) -> str | None:
    if launcher_of(command) != "accelerate":
        return None
    default = os.path.join(job.variables.get("HF_HOME") or "~/.cache/huggingface", "accelerate/default_config.yaml")
    return command.launcher_flags.value("--config_file") or (default if files.optional_text(default) else None)


def _inline(value: str | None) -> Document | None:
    """DeepSpeed also takes the config itself, in base64."""
    if value and value.startswith(("ey", "ew")) and "." not in value:
        with suppress(ValueError, InputError):
            return read_document("ds_config.json", base64.urlsafe_b64decode(value).decode())
    return None


def _model(job: JobConfig, files: Files) -> Model | None:
    name = job.option(job.stack.model)
    found = find_model(name, files, job.variables, job.given("--cache_dir")) if name else None
    if job.given("--num-layers"):
        names = {"num_layers": "--num-layers", "hidden_size": "--hidden-size", "ffn_hidden_size": "--ffn-hidden-size"}
        names |= {"num_heads": "--num-attention-heads", "num_key_value_heads": "--num-key-value-heads"}
        shape: dict[str, object] = {key: as_count(job.given(flag)) for key, flag in names.items()}
        shape["vocab_size"] = job.count("--vocab-size") or 50_304
        shape["model_type"] = "gated" if job.is_on("--swiglu") else "megatron"
        shape["tie_word_embeddings"] = not job.is_on("--untie-embeddings-and-output-weights")
        found = model_of(shape, "the command")
    stated = job.stated.get("parameters") or job.stated.get("shard", 0) * job.model_parallel
    if not stated and not job.lora_rank and (not found or found.guessed):
        trainable = job.stated.get("trainable", 0)
        stated = trainable if not found or trainable > found.parameters / 2 else 0
    if stated:
        return replace(found, parameters=stated, source="the log", guessed=False) if found else Model(stated, "the log")
    return found
