"""Build a Job from its command and the files that this names. A file that cannot be used costs only its own facts."""

import base64
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from dstui.job.command import JobCommand, as_count
from dstui.job.documents import Document, read_document
from dstui.job.files import Files
from dstui.job.job import Job
from dstui.job.launchers import is_factory, launcher_of
from dstui.job.models import Model, find_model, model_of
from dstui.job.script import read_script
from dstui.job.stacks import stack_of
from dstui.model.errors import InputError, reason

_DOCUMENTS = (".yaml", ".yml", ".json")


def understood(job: Job, files: Files, paths: Sequence[str] = (), old_chat: bool = False) -> Job:
    """`job` holds what the command and the log say. `paths` are those of a traceback."""
    command, problems = job.command, list[str]()

    def document(path: str | None, as_json: bool = False) -> Document | None:
        try:
            return read_document(path, files.text(path), as_json) if path and files.folders else None
        except InputError as error:
            problems.append(str(error))
        except OSError as error:
            problems.append(f"{path}: {reason(error)}")
        return None

    if command and command.script:
        source = files.optional_text(command.script[0]) if command.script[0].endswith(".py") else None
        job = replace(job, script=read_script(source or ""), arguments=document(arguments_file(command)))
        job = replace(job, accelerate=document(_accelerate_file(job, command, files)))
        job = replace(job, stack=stack_of(command, job.script, job.given, paths, old_chat))
        job = replace(job, config=_inline(job.config_path) or document(job.config_path, as_json=True))
    return replace(job, model=_model(job, files), problems=tuple(problems))


def arguments_file(command: JobCommand) -> str | None:
    """HfArgumentParser and LLaMA-Factory take one in place of flags."""
    words = [word for word in command.script[1:3] if word != "train"][:1]
    is_alone = len(command.script) == 2 or is_factory(command)
    return next((word for word in words if word.endswith(_DOCUMENTS) and is_alone and word[0] != "-"), None)


def _accelerate_file(job: Job, command: JobCommand, files: Files) -> str | None:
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


def _model(job: Job, files: Files) -> Model | None:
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
