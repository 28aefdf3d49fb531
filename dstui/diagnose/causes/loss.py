"""The loss or the gradients stopped being finite."""

from dstui.diagnose.case import Case
from dstui.diagnose.causes.stated import field, stated
from dstui.model.findings import Alternative, Finding, Fix


def loss_diverged(case: Case) -> Finding:
    command = case.command
    fixes = []
    if field(case, "fp16") is not None or (command and command.has("--fp16")):
        detail = (
            "It has fp32's range and needs no loss scale, on A100 and newer. Change it in the DeepSpeed config too."
        )
        fixes.append(Fix("Train in bf16, not fp16", detail))
    flag = next((flag for flag in ("--learning_rate", "--lr") if command and command.value(flag)), None)
    try:
        lower = (
            command.with_flag(flag, f"{float(command.value(flag) or '') / 2:g}").line() if command and flag else None
        )
    except ValueError:
        lower = None
    detail = "Resume from a checkpoint before the loss rose. Warm-up and clipping help too. This changes the result."
    fixes.append(Fix("Halve the learning rate", detail + (command.where_to_edit if command else ""), lower))
    near = f"around step {case.step}" if case.step else "just before it"
    fixes.append(Fix(f"Look at the batches {near}", "One in which every label is masked gives a NaN loss."))
    hardware = Alternative("gpu_hardware", "NaN on always the same GPU points at that GPU.")
    return stated(case, "loss_diverged", "The training diverged", fixes, hardware)
