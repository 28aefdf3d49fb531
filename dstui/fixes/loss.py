"""These fixes are for a training whose loss or gradients stopped being finite."""

from dstui.fixes.change import changed
from dstui.job.config import JobConfig
from dstui.job.edits import with_config_values, with_option
from dstui.records.diagnosis import RESULT, Fix


def train_in_bf16(job: JobConfig) -> Fix:
    detail = "It has fp32's range and needs no loss scale, on A100 and newer."
    title = "Train in bf16, not fp16"
    if edited := _in_bf16(job):
        return changed(Fix(title, detail, effect=RESULT), job, edited)
    return Fix(title, f"{detail} {job.framework.bf16_advice}".strip(), effect=RESULT)


def _in_bf16(job: JobConfig) -> JobConfig | None:
    if edited := job.framework.from_fp16_to_bf16(job):
        return edited
    if job.given("--dtype") == "fp16":
        return with_option(job, "--dtype", "bf16")
    if job.framework.bf16_advice or not job.framework.has_deepspeed:
        return None
    return with_config_values(job, {"fp16.enabled": False, "bf16.enabled": True})


def learning_rate_of(job: JobConfig) -> tuple[str, float | None]:
    """It returns the flag that gives the rate, and its value."""
    flag = next((flag for flag in job.framework.learning_rate_flags if job.given(flag)), "")
    try:
        return flag, float(job.given(flag) or "")
    except ValueError:
        return flag, None


def halve_learning_rate(job: JobConfig) -> Fix:
    detail = "Resume from a checkpoint before the loss rose. Warm-up and clipping help too."
    fix = Fix("Halve the learning rate", detail, effect=RESULT)
    flag, rate = learning_rate_of(job)
    if rate is None:
        return fix
    return changed(fix, job, with_option(job, flag, float(f"{rate / 2:g}")))
