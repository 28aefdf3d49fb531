"""A job that is known to be on ROCm gets AMD's tools, whichever cause or known error the fix comes from."""

import re

import pytest

from dstui.diagnose.describe.rocm import for_rocm
from dstui.fixes.change import with_variables
from dstui.job.config import JobConfig
from dstui.job.launchers import split_command
from dstui.logs import catalog, known_errors
from dstui.records.diagnosis import Fix
from tests.logs.test_known_errors import log_of
from tests.support.logs import diagnosis_of, kills, traceback

NVIDIAS = re.compile(r"nvidia-smi|CUDA_LAUNCH_BLOCKING|nvcc|(?i:xid)|nvlink|--gpus all|PYTORCH_CUDA_ALLOC|nvidia-nccl")
BANNER = "n1:40:40 [0] NCCL INFO RCCL version : 2.22.3-HEAD:9a0e6a1\n"
ILLEGAL = traceback("RuntimeError: CUDA error: an illegal memory access was encountered")


def advice(log):
    fixes = diagnosis_of(log).fixes
    text = "\n".join(f"{fix.title} {fix.detail} {fix.command} {fix.diff}" for fix in fixes)
    return re.sub(r"The compiler says: .*?\. ", "", text)


def names_nvidias_tools(entry):
    return NVIDIAS.search(repr(entry.fixes))


@pytest.mark.parametrize(
    "known", list(filter(names_nvidias_tools, known_errors.bundled().all())), ids=lambda one: one.id
)
def test_no_known_error_names_nvidias_tools(known):
    text = advice(BANNER + log_of(known, known.examples[0]))
    assert text and not NVIDIAS.search(text)


def test_no_cause_names_nvidias_tools():
    causes = ("gpu_hardware", "gpu_unavailable", "gpu_oom", "cuda_kernel_error", "op_build_failed")
    for signature in catalog.bundled().signatures:
        if signature.cause in causes:
            assert not NVIDIAS.search(advice(f"{BANNER}{signature.examples[0]}\n{kills(1)}")), signature.id


@pytest.mark.parametrize(
    "sign",
    [
        BANNER,
        "torch version .................... 2.5.1+rocm6.2\n",
        "Memory access fault by GPU node-2 (Agent handle: 0x55d0) on address 0x7f00. Reason: Unknown.\n",
    ],
)
def test_the_log_alone_shows_rocm(sign):
    assert "AMD_SERIALIZE_KERNEL=3" in advice(sign + ILLEGAL)


@pytest.mark.parametrize(
    "line",
    [
        "PATH=/usr/local/cuda/bin:/opt/rocm/bin:/usr/bin",
        "[4.1] amdgpu 0000:0e:00.0: amdgpu: SMU is initialized successfully!",
        "ROCM used to build PyTorch: N/A",
        "WARNING: skipped a sample after a RelationshipError",
        "CHIP error counters are clear",
        "torch hip version ................ None",
    ],
)
def test_a_mention_of_amd_is_no_sign(line):
    assert "CUDA_LAUNCH_BLOCKING=1" in advice(f"{line}\n{ILLEGAL}")


def test_the_users_own_command_stays_as_it_is():
    typed = ("env", "CUDA_VISIBLE_DEVICES=2,3", "python", "train.py", "--model", "nvidia-smi/nvcc")
    job = JobConfig(split_command(typed), typed, on_rocm=True)
    (fix,) = for_rocm([with_variables(Fix("Find it", ""), job, CUDA_LAUNCH_BLOCKING="1")], None)
    assert fix.rerun.argv == ("env", "AMD_SERIALIZE_KERNEL=3", *typed[1:])
    assert fix.command.endswith(" ".join(typed[1:]))


def test_fragments_get_a_setting_that_every_rocm_build_has():
    error = (
        "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 64 GiB "
        "of which 1.00 GiB is free. Of the allocated memory 45.00 GiB is allocated by PyTorch, and 17.00 GiB is "
        "reserved by PyTorch but unallocated."
    )
    assert "PYTORCH_HIP_ALLOC_CONF=max_split_size_mb:512,expandable_segments:True" in advice(traceback(error))


@pytest.mark.parametrize(
    ("log", "cause", "first"),
    [
        ("HW Exception by GPU node-5 (Agent handle: 0x1f0) reason :GPU Hang\n", "gpu_hardware", "grep -i amdgpu"),
        ("rocBLAS error: Cannot read /r/TensileLibrary.dat: Illegal seek\n", "gpu_unavailable", "rocminfo"),
        (
            "n1:40:52 [0] p2p.cc:250 NCCL WARN hipIpcGetMemHandle failed : invalid argument\n"
            + traceback("torch.distributed.DistBackendError: NCCL error in: utils.hpp:275, unhandled cuda error"),
            "gpu_unavailable",
            "HSA_ENABLE_IPC_MODE_LEGACY=0",
        ),
        (
            "MIOpen Error: /src/sqlite_db.cpp:220: Internal error while accessing SQLite database: disk I/O error\n"
            + traceback("RuntimeError: miopenStatusInternalError"),
            "cuda_kernel_error",
            "MIOPEN_USER_DB_PATH",
        ),
        (BANNER + traceback("RuntimeError: Found no NVIDIA driver on your system."), "gpu_unavailable", "version.hip"),
    ],
)
def test_rocms_own_failures(log, cause, first):
    found = diagnosis_of(log + kills(1))
    assert found.cause == cause
    assert first in found.fixes[0].command
