"""The loss or the gradients stopped being finite."""

from contextlib import suppress

from dstui.diagnose.case import Case
from dstui.diagnose.causes.stated import field, stated
from dstui.fixes.change import changed
from dstui.job.config import JobConfig
from dstui.job.edits import with_config_value, with_option
from dstui.records.diagnosis import RESULT, Alternative, Finding, Fix


def loss_diverged(case: Case) -> Finding:
    job, fixes = case.job, []
    if field(case, "fp16") is not None or job.precision == "fp16":
        fixes.append(_bf16(job))
    detail = "Resume from a checkpoint before the loss rose. Warm-up and clipping help too."
    fixes.append(Fix("Halve the learning rate", detail, effect=RESULT))
    for flag in [flag for flag in ("--learning_rate", "--lr") if job.given(flag)][:1]:
        with suppress(ValueError):
            fixes[-1] = changed(fixes[-1], job, with_option(job, flag, f"{float(job.given(flag) or '') / 2:g}"))
    near = f"around step {case.step}" if case.step else "just before it"
    fixes.append(Fix(f"Look at the batches {near}", "One in which every label is masked gives a NaN loss."))
    hardware = Alternative("gpu_hardware", "NaN on always the same GPU points at that GPU.")
    return stated(case, "loss_diverged", "The training diverged", fixes, hardware)


def _bf16(job: JobConfig) -> Fix:
    fix = Fix(
        "Train in bf16, not fp16", "It has fp32's range and needs no loss scale, on A100 and newer.", effect=RESULT
    )
    edited = job
    if job.stack.is_trainer:
        edited = with_option(with_option(job, "--fp16", False), "--bf16")
    elif job.given("--dtype") == "fp16":
        return changed(fix, job, with_option(job, "--dtype", "bf16"))
    if not job.stack.is_trainer or job.config:
        off, on = ("auto", "auto") if job.stack.is_trainer else (False, True)
        edited = with_config_value(with_config_value(edited, "fp16.enabled", off), "bf16.enabled", on)
    return changed(fix, job, edited)
