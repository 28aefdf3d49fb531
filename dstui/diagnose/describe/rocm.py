"""Fixes are written for CUDA. This module tells whether a job is on ROCm, and then puts them into AMD's terms."""

import re
from collections.abc import Sequence
from dataclasses import replace

from dstui.common.clues import Error
from dstui.diagnose.evidence import Evidence
from dstui.diagnose.failure import Failure
from dstui.diagnose.verdict import Verdict
from dstui.job.command import quoted
from dstui.job.config import JobConfig
from dstui.records.diagnosis import Fix

_MOST_LOGS, _MOST_ERRORS = 4, 20
# What only ROCm's own software prints. The path /opt/rocm and the word amdgpu turn up beside NVIDIA's GPUs too.
_SIGNS = (
    *(b"HIP error", b"HIP out of memory", b"HIP failure", b"No HIP GPUs", b"hipError", b"hipIpc", b"Error [HIP]"),
    *(b"HIPBLAS_STATUS", b"hipBLASLt", b"rocBLAS error", b"rocblas_status", b"miopenStatus", b"MIOpen Error"),
    *(b"HSA_STATUS_", b" by GPU node-", b"ROCm-capable", b"PYTORCH_HIP_ALLOC_CONF=expandable", b"amdsmi driver"),
    *(b"+rocm", b"RCCL version", b"/rccl/", b"librccl.so", b"libamdhip64.so", b"libtorch_hip.so", b"/bin/hipcc "),
    *(b"--offload-arch=gfx", b"more devices than ROCR_"),
)
# In order: the longer of two phrases comes first.
_IN_AMDS_TERMS = (
    (r"nvidia-smi [^;|]*--query-compute-apps[^;|]*", "rocm-smi --showpids"),
    (r"nvidia-smi [^;|]*-d ECC[^;|]*", "rocm-smi --showrasinfo"),
    (r"nvidia-smi topo -m", "rocm-smi --showtopo"),
    (r"nvidia-smi(?! -| \| head)", "rocm-smi"),
    (r"(grep -iE? '?)xid(?:\|nvlink)?", r"\1amdgpu"),
    (r"\ban Xid\b", "an error of amdgpu's"),
    (r"`?--gpus all`?", "`--device /dev/kfd --device /dev/dri`"),
    (r"Apptainer with --nv\b", "Apptainer with --rocm"),
    (r"\bCUDA_LAUNCH_BLOCKING=1\b", "AMD_SERIALIZE_KERNEL=3"),
    (r"\bCUDA_VISIBLE_DEVICES\b", "HIP_VISIBLE_DEVICES"),
    (r"\bPYTORCH_CUDA_ALLOC_CONF\b", "PYTORCH_HIP_ALLOC_CONF"),
    (r"\bnvcc of torch's CUDA version", "hipcc of torch's ROCm version"),
    (r"\bninja and nvcc\. It runs on Ampere GPUs and newer", "ninja and hipcc"),
    (r"\bCUDA may renumber", "ROCm may renumber"),
    (r"g\+\+ and nvcc\b", "g++ and hipcc"),
    (r"\btorch\.version\.cuda\b", "torch.version.hip"),
)
_ONLY_NVIDIAS = re.compile(
    r"(?<![\w/.-])(?:nvidia[-_.]|nvcc\b|Xid\b|dcgm|compute-sanitizer|CUDA_HOME|TORCH_CUDA_ARCH_LIST|CUDA_LAUNCH_BLOCKING)"
    r"|NVIDIA's|CUDA (?:[\d.]+ )?(?:toolkit|build|version)|/usr/local/cuda|\bcuDNN\b"
)
_LOOKS_FOR_NVIDIA = re.compile(r"NVIDIA driver|lib(?:cuda|cudart|nvidia-ml)\.so")
_QUOTE = "The compiler says: "
_QUERY = "import torch; print(torch.__version__, torch.version.hip, torch.cuda.device_count())"


def with_the_platform(evidence: Evidence, verdict: Verdict) -> Evidence:
    job = evidence.job or JobConfig()
    return replace(evidence, job=replace(job, on_rocm=True)) if _is_on_rocm(job, verdict) else evidence


def _is_on_rocm(job: JobConfig, verdict: Verdict) -> bool:
    """The job's own words count before the machine, which may have cards of both vendors."""
    host, failure = verdict.described.evidence, verdict.failure
    if "rocm" in job.versions.get("torch", ""):
        return True
    if failure:
        errors = failure.launch.all(Error)[:_MOST_ERRORS]
        texts = [*(log.tail for log in failure.launch.logs[:_MOST_LOGS]), *map(_bytes_of, errors)]
        if any(_has(text, sign) for text in texts for sign in _SIGNS):
            return True
    client = verdict.ending.client if verdict.ending else None
    samples = host.recording.samples if host.recording and (not client or client.runs_it_here) else []
    return bool(samples) and samples[-1].gpu_vendor == "amd"


def _has(text: bytes, sign: bytes) -> bool:
    """RelationshipError is no hipError."""
    if sign not in text:
        return False
    return not sign.lower().startswith(b"hip") or bool(re.search(rb"(?<![A-Za-z])" + re.escape(sign), text))


def _bytes_of(error: Error) -> bytes:
    return f"{error.at.text} {error.message}".encode(errors="replace")


def for_rocm(fixes: Sequence[Fix], failure: Failure | None) -> Sequence[Fix]:
    """One fix stands for all that AMD has no counterpart of. A user's own signature is taken at its word."""
    error = failure.ending.error if failure and failure.ending else None
    if error and error.signature and error.signature.own:
        return fixes
    python = quoted((failure and failure.launch.interpreter) or "python")
    detail = "The job is on AMD's GPUs, so torch and each compiled package must be built for ROCm, not for CUDA."
    builds = Fix("Use ROCm's builds of torch and its extensions", detail, f"hipcc --version; {python} -c '{_QUERY}'")
    fitted = [_in_amds_terms(fix) or builds for fix in fixes]
    if error and _LOOKS_FOR_NVIDIA.search(error.message):
        fitted.insert(0, builds)
    return [fix for place, fix in enumerate(fitted) if fix is not builds or builds not in fitted[:place]]


def _in_amds_terms(fix: Fix) -> Fix | None:
    """A fix with a diff has the job's own command, which stays as it is. `with_variables` has named its variables."""
    title, own_command = _translated(fix.title), "" if fix.diff or fix.rerun else _translated(fix.command or "")
    if not fix.files and _ONLY_NVIDIAS.search(f"{title} {own_command}"):
        return None
    sentences = [one if one.startswith(_QUOTE) else _sentence(one) for one in re.split(r"(?<=\.) ", fix.detail)]
    return replace(fix, title=title, detail=" ".join(filter(None, sentences)), command=own_command or fix.command)


def _sentence(text: str) -> str:
    text = _translated(text)
    return "" if _ONLY_NVIDIAS.search(text) else text


def _translated(text: str) -> str:
    for nvidias, amds in _IN_AMDS_TERMS:
        text = re.sub(nvidias, amds, text)
    return text
