"""What DeepSpeed, the Trainer or accelerate will refuse in a job's configuration, and the corrected file."""

from collections.abc import Iterator
from dataclasses import replace

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.fixes.change import changed
from dstui.job.command import as_count
from dstui.job.config import ACCELERATE_NAMES, MICRO, OPTIMIZER_DEVICE, PARAMETER_DEVICE, STAGE, STEPS, TOTAL, JobConfig
from dstui.job.edits import with_config_value, with_option
from dstui.job.stacks import CHAT, MEGATRON
from dstui.records.diagnosis import RESULT, SPEED, Fix


@frozen
class Conflict:
    text: str
    fixes: tuple[Fix, ...]
    fatal: bool = True  # or else it is ignored, or depends on what the script does


def conflicts(job: JobConfig) -> list[Conflict]:
    found = [*_accelerate(job), *_chat(job)]
    if job.config:
        found += [*(_against_trainer(job) if job.stack.is_trainer else _batch(job)), *_options(job)]
    return found


def batch_fixes(job: JobConfig, total: int, micro: int, steps: int, ranks: int) -> tuple[Fix, ...]:
    """For train_batch_size != micro x steps x ranks. The one that keeps the stated global batch comes first."""
    product = micro * steps * ranks
    name = job.config_path or "the DeepSpeed config"
    if not job.config and not job.printed:
        job = with_config_value(with_config_value(job, TOTAL, total), STEPS, steps)
    alone = " If you meant to use several GPUs, start the script through a launcher." * (ranks == 1)
    detail = (
        f"That is {micro} per GPU x {steps} accumulation steps x {words.plural(ranks, 'rank')}, and not {total}.{alone}"
    )
    fixes = [_set(job, f"Set {TOTAL} to {product} in {name}", detail, RESULT, {TOTAL: product})]
    if total % (micro * ranks) == 0:
        needed = total // (micro * ranks)
        detail = f"{micro} per GPU x {needed} x {words.plural(ranks, 'rank')} keeps the global batch of {total}.{alone}"
        fixes.insert(0, _set(job, f"Set {STEPS} to {needed} in {name}", detail, SPEED, {STEPS: needed}))
    return tuple(fixes)


def _set(job: JobConfig, title: str, detail: str, effect: str, values: dict[str, object]) -> Fix:
    edited = job
    for key, value in values.items():
        edited = with_config_value(edited, key, value)
    return changed(Fix(title, detail, effect=effect), job, edited)


def _batch(job: JobConfig) -> Iterator[Conflict]:
    assert job.config
    values = [job.config.get(key) for key in (TOTAL, MICRO, STEPS)]
    total, micro, steps = map(as_count, values)
    # A script that hands DeepSpeed a dict may have changed it first.
    as_written = job.stack.name == MEGATRON or not job.script.mentions(
        TOTAL, MICRO, "mpu", "PipelineModule", "num_stages"
    )
    if "auto" in values:
        if job.script.mentions("deepspeed.initialize") and not job.script.mentions("Trainer", "ccelerat", "auto"):
            fix = Fix('Write numbers for "auto"', "Only the HF Trainer and accelerate fill it in.")
            yield Conflict(
                'The batch settings say "auto", which deepspeed.initialize does not accept.', (fix,), as_written
            )
    elif not (total or micro) or any(value is not None and not as_count(value) for value in values):
        fix = _set(
            job,
            f"Set {MICRO}",
            "1 fits most easily; raise it as memory allows.",
            RESULT,
            {MICRO: micro or 1, TOTAL: None, STEPS: steps or None},
        )
        yield Conflict(
            f"It needs a {TOTAL} or a {MICRO}, and whole numbers above 0.",
            (fix,),
            as_written and job.stack.name != "accelerate",
        )
    elif total and (ranks := job.data_parallel):
        steps = steps or (max(1, total // micro // ranks) if micro else 1)
        micro = micro or max(1, total // steps // ranks)
        if total != micro * steps * ranks:
            text = (
                f"{TOTAL} is {total}, but {micro} per GPU x {steps} accumulation x {words.plural(ranks, 'rank')} is "
                f"{micro * steps * ranks}."
            )
            yield Conflict(text, batch_fixes(job, total, micro, steps, ranks), as_written)


def _against_trainer(job: JobConfig) -> Iterator[Conflict]:
    assert job.config
    micro, steps = job.count(job.stack.batch), job.count(job.stack.accumulation)
    total = micro * steps * job.data_parallel if micro and steps and job.data_parallel else None
    arguments: dict[str, object] = {MICRO: micro, STEPS: steps, TOTAL: total}
    arguments |= {
        f"{name}.enabled": job.is_on(f"--{name}") or job.is_on(f"--{name}_full_eval") for name in ("fp16", "bf16")
    }
    wrong = {
        key: value
        for key, value in arguments.items()
        if value is not None and job.config.get(key) not in (None, "auto", value)
    }
    if wrong:
        pairs = [f"{key} is {job.config.get(key)} where they give {value}" for key, value in wrong.items()]
        fix = _set(
            job,
            f"Let the Trainer fill in {words.listing(list(wrong))}",
            "The arguments' values then hold.",
            RESULT,
            dict.fromkeys(wrong, "auto"),
        )
        yield Conflict(f"The config disagrees with the Trainer's arguments: {'; '.join(pairs)}.", (fix,))
    if not job.config.strict:
        fix = changed(
            Fix("Use it as plain JSON", "The values stay."), job, replace(job, config=replace(job.config, strict=True))
        )
        yield Conflict(
            "It has comments or a byte order mark. DeepSpeed reads that, but the Trainer reads plain JSON only.", (fix,)
        )


def _options(job: JobConfig) -> Iterator[Conflict]:
    config = job.config
    assert config
    stage = as_count(config.get(STAGE)) or 0

    def conflict(text: str, title: str, effect: str, values: dict[str, object], fatal: bool = True) -> Conflict:
        return Conflict(text, (_set(job, title, text, effect, values),), fatal)

    if config.get("fp16.enabled") is True and config.get("bf16.enabled") is True:
        yield conflict("fp16 and bf16 are both enabled.", "Keep bf16 alone", RESULT, {"fp16.enabled": False})
    if stage > 3:
        yield conflict(f"There is no ZeRO stage {stage}.", "Use stage 3", SPEED, {STAGE: 3})
    if stage and config.get("amp.enabled") is True:
        yield conflict(
            "amp and ZeRO exclude each other.", "Use fp16, not amp", RESULT, {"amp": None, "fp16.enabled": True}
        )
    if stage >= 2 and job.stack.name == MEGATRON and not job.is_on("--no-pipeline-parallel"):
        yield conflict(f"Pipeline parallelism forbids ZeRO stage {stage}.", "Use stage 1", SPEED, {STAGE: 1})
    for key, lowest in ((OPTIMIZER_DEVICE, 1), (PARAMETER_DEVICE, 3)):
        section = key.removesuffix(".device")
        if config.get(key) in ("cpu", "nvme") and stage < lowest and config.get(STAGE) != "auto":
            text = f"{section} is ignored at stage {stage}."
            yield conflict(text, f"Use stage {max(lowest, 2)}", SPEED, {STAGE: max(lowest, 2)}, fatal=False)
        elif config.get(key) == "nvme" and not config.get(f"{section}.nvme_path"):
            yield conflict(
                f"{section} goes to nvme, but has no nvme_path.", "Offload to host memory", SPEED, {key: "cpu"}
            )
    has_own = (
        job.script.mentions("torch.optim", "optim.Adam")
        and job.script.mentions("deepspeed.initialize")
        and not config.get("optimizer")
    )
    if (
        has_own
        and stage
        and config.get(OPTIMIZER_DEVICE) in ("cpu", "nvme")
        and config.get("zero_force_ds_cpu_optimizer") is not False
    ):
        text = "Offload refuses a script's own optimizer, unless it is DeepSpeedCPUAdam."
        yield conflict(text, "Allow the script's optimizer", SPEED, {"zero_force_ds_cpu_optimizer": False}, fatal=False)


def _accelerate(job: JobConfig) -> Iterator[Conflict]:
    file = job.accelerate
    keys = [
        f"deepspeed_config.{name}"
        for name in (*ACCELERATE_NAMES.values(), "gradient_clipping", "zero3_save_16bit_model")
    ]
    doubled = [key for key in (*keys, "mixed_precision") if file and file.get(key) is not None]
    if file and doubled and file.get("deepspeed_config.deepspeed_config_file"):
        for key in doubled:
            file = file.with_value(key, None)
        fix = changed(
            Fix("Leave them to the DeepSpeed config", "Set them there if it lacks them.", effect=RESULT),
            job,
            replace(job, accelerate=file),
        )
        names = words.listing([key.rpartition(".")[2] for key in doubled])
        yield Conflict(f"accelerate refuses {names} beside deepspeed_config_file.", (fix,))


def _chat(job: JobConfig) -> Iterator[Conflict]:
    if job.stack.name != CHAT:
        return
    if (job.count("--inference_tp_size") or 1) > 1 and job.count("--actor_zero_stage") != 3:
        fix = changed(Fix("Put the actor at stage 3", "", effect=SPEED), job, with_option(job, "--actor_zero_stage", 3))
        yield Conflict("--inference_tp_size above 1 needs the actor at ZeRO stage 3.", (fix,))
    both_at_2 = [job.count(flag) for flag in job.stack.stages] == [2, 2]
    if (
        both_at_2
        and job.is_on("--enable_hybrid_engine")
        and job.is_on("--offload")
        and not job.count("--actor_lora_dim")
    ):
        fix = changed(Fix("Put the actor at stage 3", "", effect=SPEED), job, with_option(job, "--actor_zero_stage", 3))
        yield Conflict("The hybrid engine with offload is refused at stage 2 without LoRA.", (fix,))
    if job.is_on("--only_optimize_lora") and not job.lora_rank and not job.count("--critic_lora_dim"):
        fix = Fix("Give a LoRA dimension, or drop the flag", "Such as --lora_dim 128.", effect=RESULT)
        yield Conflict("--only_optimize_lora does nothing without a LoRA dimension.", (fix,), fatal=False)
