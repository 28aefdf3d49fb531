"""These fixes are for a training whose loss or gradients stopped being finite."""

from dstui.fixes.change import changed
from dstui.job.config import JobConfig
from dstui.job.edits import with_config_values, with_option
from dstui.records.diagnosis import RESULT, Fix


def train_in_bf16(job: JobConfig) -> Fix:
    detail = "It has fp32's range and needs no loss scale, on A100 and newer."
    return changed(Fix("Train in bf16, not fp16", detail, effect=RESULT), job, _in_bf16(job))


def _in_bf16(job: JobConfig) -> JobConfig:
    if edited := job.framework.from_fp16_to_bf16(job):
        return edited
    if job.given("--dtype") == "fp16":
        return with_option(job, "--dtype", "bf16")
    return with_config_values(job, {"fp16.enabled": False, "bf16.enabled": True})


def halve_learning_rate(job: JobConfig) -> Fix:
    detail = "Resume from a checkpoint before the loss rose. Warm-up and clipping help too."
    fix = Fix("Halve the learning rate", detail, effect=RESULT)
    flag = "--learning_rate" if job.given("--learning_rate") else "--lr"
    try:
        rate = float(job.given(flag) or "")
    except ValueError:
        return fix
    return changed(fix, job, with_option(job, flag, f"{rate / 2:g}"))
