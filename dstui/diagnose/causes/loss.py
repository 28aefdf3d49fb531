"""The loss or the gradients stopped being finite."""

from dstui.diagnose.case import Case
from dstui.diagnose.causes.stated import field, stated
from dstui.fixes.loss import halve_learning_rate, train_in_bf16
from dstui.records.diagnosis import Alternative, Finding, Fix


def loss_diverged(case: Case) -> Finding:
    job, fixes = case.job, []
    if field(case, "fp16") is not None or job.precision == "fp16":
        fixes.append(train_in_bf16(job))
    fixes.append(halve_learning_rate(job))
    near = f"around step {case.step}" if case.step else "just before it"
    fixes.append(Fix(f"Look at the batches {near}", "One in which every label is masked gives a NaN loss."))
    hardware = Alternative("gpu_hardware", "NaN on always the same GPU points at that GPU.")
    return stated(case, "loss_diverged", "The training diverged", fixes, hardware)
