"""Change a setting in every place where it stands. Nothing is written: the result is another Job."""

from dataclasses import replace

from dstui.job.command import as_count
from dstui.job.config import (
    ACCELERATE_NAMES,
    MICRO,
    OPTIMIZER_DEVICE,
    PARAMETER_DEVICE,
    STAGE,
    STEPS,
    TOTAL,
    JobConfig,
    Zero,
)
from dstui.job.documents import Document
from dstui.job.stacks import CHAT

_AUTO = dict.fromkeys((TOTAL, MICRO, STEPS, "gradient_clipping"), "auto")
_TRAINER_CONFIG = _AUTO | {"fp16": {"enabled": "auto"}, "bf16": {"enabled": "auto"}}


def with_option(job: JobConfig, flag: str, value: object = True) -> JobConfig:
    """The option is set where `Job.given` reads it. Without a value it is a switch, and is turned on."""
    assert job.command
    command, key = job.command, flag.lstrip("-")
    if command.has(flag):
        return replace(job, command=command.with_flag(flag, value))
    if command.flags.override(key) is not None:
        if command.flags.declared_name(flag) and not job.arguments:
            why = f"the script declares that flag, so {key}=... in the command may be meant for something else"
            return replace(job, command=command.with_doubt(f"set {flag} to {value}", why))
        return replace(job, command=command.with_override(key, value))
    if job.arguments:
        return replace(job, arguments=job.arguments.with_value(key, value))
    return replace(job, command=command.with_flag(flag, value))


def with_config_value(job: JobConfig, key: str, value: object) -> JobConfig:
    """In the config file. Without one, in the config that the log shows, which can only serve as a diff."""
    if job.config:
        return replace(job, config=job.config.with_value(key, value))
    return replace(job, printed=(job.printed or Document("", {})).with_value(key, value))


def with_batch(job: JobConfig, micro: int, steps: int) -> tuple[JobConfig, bool]:
    """And whether the global batch is thereby kept."""
    stack, edited = job.stack, job
    edited = with_option(edited, stack.batch, micro) if stack.batch else with_config_value(edited, MICRO, micro)
    edited = with_option(edited, stack.accumulation, steps) if stack.accumulation else edited
    edited = _where_it_stands(_where_it_stands(edited, MICRO, micro), STEPS, steps)
    config = job.config
    if config and as_count(config.get(TOTAL)) and config.get(MICRO) is None and config.get(STEPS) is None:
        edited = with_config_value(
            with_config_value(edited, MICRO, micro), STEPS, steps
        )  # a total alone means no accumulation
    if (
        config
        and as_count(config.get(TOTAL))
        and job.data_parallel
        and as_count(config.get(MICRO)) not in (None, job.micro_batch)
    ):
        edited = with_config_value(
            edited, TOTAL, micro * steps * job.data_parallel
        )  # it was the total of another batch
    config_keeps_it = config and (
        as_count(config.get(STEPS)) or (as_count(config.get(TOTAL)) and config.get(STEPS) is None)
    )
    if (
        stack.accumulation
        or config_keeps_it
        or job.accelerate_value(STEPS)
        or (job.count(stack.global_batch) and not config)
    ):
        return edited, True
    if stack.global_batch and job.data_parallel and not job.count(stack.global_batch):
        return with_option(edited, stack.global_batch, micro * steps * job.data_parallel), True
    if (config and config.get(STEPS) != "auto") or not stack.batch:
        return with_config_value(edited, STEPS, steps), True
    return edited, bool(job.count(stack.global_batch))


def with_zero(job: JobConfig, wanted: Zero) -> JobConfig:
    stack, edited = job.stack, job
    for flag in stack.stages:
        edited = with_option(edited, flag, max(wanted.stage, job.count(flag) or 0))
    if wanted.offloaded and stack.offload:
        edited = with_option(edited, stack.offload)
    values: dict[str, object] = {STAGE: wanted.stage}
    values |= dict.fromkeys((OPTIMIZER_DEVICE, PARAMETER_DEVICE)[: wanted.offloaded], "cpu")
    if stack.name == CHAT or (stack.stages and not job.config_path and (stack.offload or not wanted.offloaded)):
        return edited
    if not job.config_path and job.accelerate_value("zero_stage"):
        for key, value in values.items():
            edited = _with_accelerate_value(edited, ACCELERATE_NAMES[key], value)
        return edited
    if stack.is_trainer and stack.config and not job.config_path and not job.accelerate:
        edited = replace(edited, config=Document("ds_config.json", _TRAINER_CONFIG))
    if wanted.stage == 3 and job.setting(STAGE) != "3":  # or the saved model would hold no weights
        values["zero_optimization.stage3_gather_16bit_weights_on_model_save"] = True
    if wanted.offloaded and not stack.is_trainer and job.config and not job.config.get("optimizer"):
        values["zero_force_ds_cpu_optimizer"] = False  # the script brings its own optimizer
    for key, value in values.items():
        edited = with_config_value(edited, key, value)
    return edited


def _where_it_stands(job: JobConfig, key: str, value: int) -> JobConfig:
    if job.config and as_count(job.config.get(key)):
        job = with_config_value(job, key, value)
    if key in ACCELERATE_NAMES and as_count(job.accelerate_value(ACCELERATE_NAMES[key])):
        job = _with_accelerate_value(job, ACCELERATE_NAMES[key], value)
    return job


def _with_accelerate_value(job: JobConfig, name: str, value: object) -> JobConfig:
    assert job.command
    if job.accelerate and not job.command.launcher_flags.has(f"--{name}"):
        return replace(job, accelerate=job.accelerate.with_value(f"deepspeed_config.{name}", value))
    return replace(job, command=job.command.with_launcher_flag(f"--{name}", value))


def with_config_path(job: JobConfig, path: str) -> JobConfig:
    if job.accelerate_value("deepspeed_config_file"):
        return _with_accelerate_value(job, "deepspeed_config_file", path)
    assert job.stack.config
    return with_option(job, job.stack.config, path)


def with_arguments_path(job: JobConfig, path: str) -> JobConfig:
    """The command names another arguments file."""
    assert job.command
    assert job.arguments
    command, old = job.command, job.arguments.name
    if command.value("--config") == old:
        return replace(job, command=command.with_flag("--config", path))
    index = command.script.index(old, 1)
    return replace(job, command=replace(command, script=(*command.script[:index], path, *command.script[index + 1 :])))


def without_option(job: JobConfig, flag: str, values: int | None = None) -> JobConfig:
    """`values` says how many the flag takes, in case the script does not declare that."""
    assert job.command
    arguments = job.arguments and job.arguments.with_value(flag.lstrip("-"), None)
    return replace(job, command=job.command.without_flag(flag, values), arguments=arguments)


def without_override(job: JobConfig, flag: str) -> JobConfig:
    """The flag's `key=value` words are dropped."""
    assert job.command
    return replace(job, command=job.command.with_override(flag.lstrip("-"), None))
