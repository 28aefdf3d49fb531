"""This is the registry of frameworks. A new one takes a file in this folder and a line in FRAMEWORKS."""

import posixpath
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TypeVar

from dstui.job.command import JobCommand
from dstui.job.command_lines import is_python
from dstui.job.config import JobConfig
from dstui.job.framework import Framework, Hints, SharedFlags
from dstui.job.frameworks.axolotl import Axolotl
from dstui.job.frameworks.deepspeed_chat import DeepSpeedChat, DeepSpeedChatStep3
from dstui.job.frameworks.lightning import Lightning, LightningCli
from dstui.job.frameworks.litgpt import Litgpt
from dstui.job.frameworks.llama_factory import LlamaFactory
from dstui.job.frameworks.megatron import Megatron, MegatronDeepSpeed
from dstui.job.frameworks.mmengine import Mmengine
from dstui.job.frameworks.openrlhf import OpenRlhf
from dstui.job.frameworks.own_script import AccelerateScript, OwnScript
from dstui.job.frameworks.swift import Swift
from dstui.job.frameworks.torchtitan import Torchtitan
from dstui.job.frameworks.trainer import TrainerScript
from dstui.job.frameworks.trl import Trl
from dstui.job.frameworks.verl import Verl, VerlSft

T = TypeVar("T")

# The first that recognises a job has it, so each stands before any that it is built on.
FRAMEWORKS: tuple[type[Framework], ...] = (
    DeepSpeedChatStep3,
    LlamaFactory,
    Swift,
    Axolotl,
    Trl,
    OpenRlhf,
    VerlSft,
    Verl,
    Torchtitan,
    Mmengine,
    Litgpt,
    LightningCli,
    TrainerScript,
    MegatronDeepSpeed,
    Megatron,
    DeepSpeedChat,
    Lightning,
    AccelerateScript,
    OwnScript,  # recognises every job
)


def from_all(values_of: Callable[[type[Framework]], Iterable[T]]) -> tuple[T, ...]:
    """It gathers one attribute from all frameworks, in order and without repeats."""
    return tuple(dict.fromkeys(value for framework in FRAMEWORKS for value in values_of(framework)))


# These programs start their own launcher.
PROGRAMS = from_all(lambda framework: framework.programs)


def framework_of(hints: Hints) -> Framework:
    kind = next(kind for kind in FRAMEWORKS if kind.recognises(hints))
    framework = kind()
    framework.adapt(hints)
    return framework


def shown_by(traceback_paths: Sequence[str]) -> type[Framework] | None:
    return next((framework for framework in FRAMEWORKS if framework.is_shown_by(traceback_paths)), None)


def own_command(typed: Sequence[str]) -> JobCommand | None:
    """It returns the command if that runs a framework's program, or its module with Python, behind any wrapper."""
    for index in range(len(typed)):
        is_module = typed[index] == "-m" and index > 0 and is_python(typed[index - 1])
        if not is_module and posixpath.basename(typed[index]) not in PROGRAMS:
            continue
        command = JobCommand(tuple(typed[:index]), tuple(typed[index:]))
        if any(framework.is_program(command) or framework.is_entry(command) for framework in FRAMEWORKS):
            return command
    return None


@cache
def shared_flags() -> SharedFlags:
    flags = SharedFlags()
    for framework in FRAMEWORKS:
        flags = flags.joined(framework.shared_flags)
    return flags


def owns_arguments_file(job: JobConfig) -> bool:
    return any(framework.owns_arguments_file(job) for framework in FRAMEWORKS)


def describing_model(job: JobConfig) -> type[Framework] | None:
    """It returns the framework in whose flags the job describes its model."""
    return next((framework for framework in FRAMEWORKS if job.given(framework.shape_flag)), None)


def resumes_by_itself(job: JobConfig) -> bool:
    """The same command goes on from where its own saves point, with any micro batch, and so overwrites none."""
    resuming = Megatron().resuming(job) if job.given(Megatron.output_flag) else job.resuming
    way, pick = resuming.way, resuming.pick
    return bool(way and way.keeps_place and pick and pick.how == "pointer" and pick.path == job.output_folder)


def is_pipeline_step(log_name: str, tails_of_recent_logs: Sequence[bytes]) -> bool:
    """A pipeline's first step may be days older than the rest of its run."""
    return any(framework.is_pipeline_step(log_name, tails_of_recent_logs) for framework in FRAMEWORKS)
