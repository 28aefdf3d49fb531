"""This module explains GPUs that are broken, misused or not there."""

from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation
from dstui.fixes.change import with_variables
from dstui.records.diagnosis import RESULT, SPEED, Alternative, Fix


def gpu_hardware(context: Context) -> Explanation:
    xid, pci = context.field("xid"), context.field("pci")
    remedy = {"79": "It needs a reboot.", "94": "Starting the job again is enough."}.get(xid or "", "It needs a reset.")
    fixes = [
        Fix(
            "Find the GPU, and report it to whoever runs the machine",
            f"{remedy} No change to the training helps.",
            "sudo dmesg -T | grep -i xid; nvidia-smi -q -d ECC,ROW_REMAPPER",
        ),
        Fix(
            "Resume without it",
            "Leave it out with deepspeed's --exclude HOST:GPU, or the node with sbatch --exclude. Fewer ranks make a "
            "smaller global batch.",
            effect=RESULT,
        ),
    ]
    subject = f"The GPU at {pci}" if pci else "A GPU"
    code = f" (Xid {xid})" if xid else ""
    return context.stated(f"{subject} had a hardware fault{code}", fixes)


def cuda_kernel_error(context: Context) -> Explanation:
    fixes = [
        with_variables(
            Fix(
                "Find the operation that really failed",
                "Kernels run asynchronously, so this traceback may be a later call's.",
                effect=SPEED,
            ),
            context.job,
            CUDA_LAUNCH_BLOCKING="1",
        ),
        Fix(
            "Tell the code from the GPU",
            "A failure that returns at the same step is the data or the code. One that stays with a GPU is hardware.",
            "sudo dmesg -T | grep -i xid",
        ),
    ]
    alternatives = (
        Alternative("gpu_hardware", "A failing GPU gives such errors too."),
        Alternative("gpu_oom", "So do CUDA's libraries when memory is nearly full."),
    )
    return context.stated("A GPU kernel failed", fixes, *alternatives)


def gpu_unavailable(context: Context) -> Explanation:
    ranks = context.ending.launch.local_size
    started = f" This launch has {ranks} on the node." if ranks else ""
    fix = Fix(
        "See what the driver and torch find",
        f"Run it where the job runs. There must be a GPU for each rank.{started}",
        "nvidia-smi; python -c 'import torch; print(torch.__version__, torch.version.cuda, torch.cuda.device_count())'",
    )
    return context.stated("The job could not use a GPU", [fix])
