"""This module explains a loss or gradients that stopped being finite."""

from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation
from dstui.fixes.loss import halve_learning_rate, train_in_bf16
from dstui.records.diagnosis import Alternative, Fix


def loss_diverged(context: Context) -> Explanation:
    job, step = context.job, context.ending.step
    fixes = [train_in_bf16(job)] if context.has("fp16") or job.precision == "fp16" else []
    fixes.append(halve_learning_rate(job))
    near = f"around step {step}" if step else "just before it"
    fixes.append(Fix(f"Look at the batches {near}", "One in which every label is masked gives a NaN loss."))
    hardware = Alternative("gpu_hardware", "NaN on always the same GPU points at that GPU.")
    return context.stated("The training diverged", fixes, hardware)
