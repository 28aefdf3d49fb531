"""This module explains GPUs that are broken, misused or not there."""

import re
from dataclasses import replace

from dstui.common.xids import Remedy, xid_of
from dstui.diagnose import thresholds
from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.exception import search_for_it
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.causes.remedy import own_remedy
from dstui.fixes.change import with_variables
from dstui.fixes.without_gpu import without_the_gpu
from dstui.records.diagnosis import RESULT, SPEED, Alternative, EvidenceLine, Fix

_REMEDIES: dict[Remedy, str] = {
    "restart": "The error was contained, so starting the job again is enough.",
    "reset": "It needs a reset.",
    "reboot": "The machine needs a reboot. Until then CUDA may renumber the other GPUs, or not start at all.",
}
# What a kernel's assertion says, and what was out of range.
_ASSERTIONS = (
    (
        r"t < n_classes|cur_target",
        "Keep the labels below the number of classes",
        "A label is negative or too large for the model's output. Padding must be the loss's ignore_index, usually "
        "-100.",
    ),
    (
        r"srcIndex < srcSelectDimSize|vectorized gather kernel index",
        "Keep token ids below the embedding's size",
        "After adding tokens, such as a pad token, call model.resize_token_embeddings(len(tokenizer)). If the model "
        "has "
        "learned positions, truncate to their number.",
    ),
    (
        r"probability tensor contains|input_val >= zero",
        "Find where the model's output becomes NaN",
        "A probability was NaN or out of range. If it runs in fp16, use bf16. Otherwise lower the learning rate.",
    ),
)
_ANY_INDEX = Fix(
    "Check that token ids are below the embedding's size",
    "Labels must be below the number of classes too, and sequences within the position limit. After adding tokens, "
    "call "
    "resize_token_embeddings. One batch on the CPU gives a plain error.",
    effect=RESULT,
)


def gpu_hardware(context: Context) -> Explanation:
    code, pci = context.number("xid"), context.field("pci")
    remedy = "reboot" if re.search("fallen off|is lost", context.message) else xid_of(code or 0).remedy
    fixes = [mend_it(remedy), without_the_gpu("Resume without it", context.job, None)]
    subject = f"The GPU at {pci}" if pci else "A GPU"
    return context.stated(f"{subject} had a hardware fault{f' (Xid {code})' if code else ''}", fixes)


def mend_it(remedy: Remedy, gpu: str | None = None, uuid: str | None = None) -> Fix:
    title = f"Report {gpu}" if gpu else "Find the GPU, and report it"
    which = f" Its UUID is {uuid}." if uuid else ""
    return Fix(
        f"{title} to whoever runs the machine",
        f"{_REMEDIES[remedy]} No change to the training helps.{which}",
        "sudo dmesg -T | grep -i xid; nvidia-smi -q -d ECC,ROW_REMAPPER",
    )


def cuda_kernel_error(context: Context) -> Explanation:
    alternatives = (
        Alternative("gpu_hardware", "A failing GPU gives such errors too."),
        Alternative("gpu_oom", "So do CUDA's libraries when memory is nearly full."),
    )
    if _is_nccls_and_unexplained(context):
        return context.stated("A CUDA call of NCCL's failed", _for_nccls_set_up(context))
    explanation = context.stated("A GPU kernel failed", _for_the_kernel(context), *alternatives)
    return replace(explanation, evidence=_applications_xids(context))


def _is_nccls_and_unexplained(context: Context) -> bool:
    is_nccls = re.search("unhandled cuda error|ncclUnhandledCudaError|Cuda failure", context.message)
    is_bare = bool(is_nccls) and context.signature_id in ("cuda-error", "nccl-cuda-error")
    return is_bare and not context.ending.step and not context.around.is_amd


def _for_nccls_set_up(context: Context) -> list[Fix]:
    show = Fix("See which of NCCL's calls failed", "The first NCCL WARN line names the source file and CUDA's error.")
    detail = (
        "The usual faults are in NVLink SHARP, after a restart of the fabric manager, in peer access, and in host "
        "memory. If this runs, take the variables away one by one."
    )
    plain = Fix("Let NCCL do without its fastest paths", detail, effect=SPEED)
    off = dict.fromkeys(("NCCL_NVLS_ENABLE", "NCCL_CUMEM_HOST_ENABLE"), "0") | {"NCCL_P2P_DISABLE": "1"}
    fixes = [with_variables(plain, context.job, **off), with_variables(show, context.job, NCCL_DEBUG="INFO")]
    return fixes if context.signature_id == "nccl-set-up" else fixes[::-1]


def _applications_xids(context: Context) -> list[EvidenceLine]:
    recording, time = context.ending.host.recording, context.ending.time
    if not recording or time is None:
        return []
    near = [sign for sign in recording.gpu_signs.all if abs(sign.time - time) <= thresholds.GPU_FAULT_SEEN_LATE]
    once_each = {(sign.index, sign.kind, sign.number): sign for sign in near}
    return [
        context.measured(
            f"The driver reported Xid {sign.number} for GPU {sign.index}: {xid_of(sign.number).means}. That is "
            "usually the application's fault.",
            sign.time,
        )
        for sign in once_each.values()
        if sign.kind == "xid" and xid_of(sign.number).kind == "application"
    ][:2]


def _for_the_kernel(context: Context) -> list[Fix]:
    if context.signature_id == "kernel-too-large":
        return search_for_it(context)
    detail = "Kernels run asynchronously, so this traceback may be a later call's."
    variable = "AMD_SERIALIZE_KERNEL" if context.around.is_amd else "CUDA_LAUNCH_BLOCKING"
    find = Fix("Find the operation that really failed", detail, effect=SPEED)
    find = with_variables(find, context.job, **{variable: "3" if context.around.is_amd else "1"})
    for pattern, title, detail in _ASSERTIONS:
        if context.around.shows(pattern):
            return [Fix(title, detail, effect=RESULT), find]
    if context.signature_id == "device-assert":
        return [_ANY_INDEX, find]
    if context.signature_id == "cuda-library-failure" and not context.ending.step and not context.around.is_amd:
        detail = "If that is set, a system's cuBLAS or cuDNN can hide the one that torch was built with."
        return [find, with_variables(Fix("Run without LD_LIBRARY_PATH", detail), context.job, LD_LIBRARY_PATH="")]
    detail = "A failure that returns at the same step is the data or the code. One that stays with a GPU is hardware."
    return [find, Fix("Tell the code from the GPU", detail, _kernel_log(context))]


def gpu_unavailable(context: Context) -> Explanation:
    if context.signature_id == "nccl-set-up":
        return context.stated("NCCL could not set up its links between the GPUs", _for_nccls_set_up(context))
    return context.stated("The job could not use a GPU", _for_the_missing_gpu(context))


def _for_the_missing_gpu(context: Context) -> list[Fix]:
    kind, look = context.signature_id, _what_is_found(context)
    if kind == "too-few-gpus":
        return [_one_rank_for_each_gpu(context), look]
    if kind == "no-gpu":
        container = "`--device /dev/kfd --device /dev/dri`" if context.around.is_amd else "`--gpus all`"
        detail = (
            f"A container needs {container}, and a Slurm job `--gres=gpu:N`. {_devices_variable(context)} must name "
            "GPUs that exist, and torch must be a build for them."
        )
        return [Fix("Make the GPUs visible to the job", detail), look]
    if kind == "wrong-architecture":
        return [*own_remedy(context), _for_the_architecture(context)]
    if kind == "no-peer-access":
        direct = Fix("Do without peer-to-peer", "NCCL then goes through host memory.", effect=SPEED)
        return [*own_remedy(context), with_variables(direct, context.job, NCCL_P2P_DISABLE="1")]
    return [look]


def _one_rank_for_each_gpu(context: Context) -> Fix:
    variable = _devices_variable(context)
    detail = f"Within {variable} the GPUs are numbered from 0, whatever their real numbers."
    if "Duplicate GPU" in context.around.text:
        detail = "Two ranks took the same GPU. If there are enough, call torch.cuda.set_device(local_rank) first."
    elif context.around.uses_deepspeed:
        detail += f" deepspeed's --num_gpus and --include override {variable}: use only one of them."
    return Fix("Start no more ranks than there are visible GPUs", detail)


def _for_the_architecture(context: Context) -> Fix:
    if re.search("bf16|bfloat16", context.message):
        detail = "bf16 needs an Ampere GPU or newer. If yours is one, torch does not see it: check its CUDA build."
        return Fix("Train in fp16 or fp32 on this GPU", detail, effect=RESULT)
    if "Ampere" in context.message:
        detail = 'For FlashAttention, load the model with attn_implementation="sdpa".'
        return Fix("Turn off the feature that needs a newer GPU", detail, effect=SPEED)
    if context.around.is_amd:
        detail = (
            "Build extensions with PYTORCH_ROCM_ARCH. For an unlisted card, HSA_OVERRIDE_GFX_VERSION names its kin."
        )
        return Fix("Install a ROCm build of torch that covers this GPU", detail, "rocminfo | grep -m1 gfx")
    detail = (
        "A new GPU needs a build for a newer CUDA. Rebuild compiled extensions with TORCH_CUDA_ARCH_LIST set to it."
    )
    query = "import torch; print(torch.cuda.get_device_capability(), torch.cuda.get_arch_list())"
    return Fix("Install a build of torch that covers this GPU", detail, f"{context.python} -c '{query}'")


def _what_is_found(context: Context) -> Fix:
    ranks = context.ending.launch.local_size
    started = f" This launch has {ranks} on the node." if ranks else ""
    tool, version = ("rocm-smi", "hip") if context.around.is_amd else ("nvidia-smi", "cuda")
    query = f"import torch; print(torch.__version__, torch.version.{version}, torch.cuda.device_count())"
    detail = f"Run it where the job runs. There must be a GPU for each rank.{started}"
    return Fix("See what the driver and torch find", detail, f"{tool}; {context.python} -c '{query}'")


def _devices_variable(context: Context) -> str:
    return "HIP_VISIBLE_DEVICES" if context.around.is_amd else "CUDA_VISIBLE_DEVICES"


def _kernel_log(context: Context) -> str:
    return f"sudo dmesg -T | grep -i {'amdgpu' if context.around.is_amd else 'xid'}"
