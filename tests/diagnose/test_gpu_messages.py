"""These messages of CUDA's, torch's and NCCL's mean something other than they seem to."""

from dataclasses import replace

import pytest

from dstui.common.words import GIB
from dstui.records.events import Sample, Usage
from dstui.session.session import Session
from tests.support.logs import diagnosis_of, traceback
from tests.support.simulation import Simulation

NCCL = "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:77, unhandled {} error, NCCL version 2.27.3"
SEGMENT = "Error while creating shared memory segment /dev/shm/nccl-a1B2c3 (size 9637888)"
ATTACH = "Error while attaching to shared memory segment /dev/shm/nccl- (size 0), error: No such file or directory (2)"
NO_SPACE = f"{SEGMENT}, error: No space left on device (28)"


def nccl_error(kind, last):
    return traceback(f"{NCCL.format(kind)}\nLast error:\n{last}", 1)


def warning(place, text):
    return f"n1:40:52 [1] {place} NCCL WARN {text}\n"


@pytest.mark.parametrize(
    ("before", "last", "cause", "fix"),
    [
        ("", SEGMENT, "shm_exhausted", "--shm-size"),
        ("", NO_SPACE, "shm_exhausted", "--shm-size"),
        ("", f"{SEGMENT}, error: Too many open files (24)", None, "ulimit"),
        ("", f"{SEGMENT}, error: Permission denied (13)", "network_error", "ls -ld /dev/shm"),
        ("", ATTACH, "network_error", "NCCL_CUMEM_HOST_ENABLE=0"),
        (warning("misc/shmutils.cc:132", NO_SPACE), ATTACH, "shm_exhausted", "--shm-size"),
        (warning("misc/shmutils.cc:103", "Cuda failure 'invalid argument'"), SEGMENT, "network_error", "SHM_DISABLE"),
    ],
)
def test_nccls_segment_in_a_log(before, last, cause, fix):
    found = diagnosis_of(before + nccl_error("system", last))
    assert found.cause == cause if cause else found.cause != "shm_exhausted"
    assert fix in found.fixes[0].command


@pytest.mark.parametrize(
    ("last", "total", "verdict"),
    [
        (SEGMENT, 16 * GIB, ("network_error", "likely")),
        (SEGMENT, 8 << 20, ("shm_exhausted", "certain")),
        (SEGMENT, 64 << 20, ("shm_exhausted", "likely")),
        (NO_SPACE, 16 * GIB, ("shm_exhausted", "possible")),
    ],
)
def test_nccls_segment_against_the_measurement(lab, last, total, verdict):
    job = Simulation(lab.run_dir, 2, 2)
    job.time += 5
    job.journal.write(replace(Sample(job.time), shm=Usage(0, total, 0)))
    job.print(nccl_error("system", last))
    job.end(1, status=1)
    session = Session.open([lab.run_dir])
    session.poll()
    found = session.diagnose()
    assert (found.cause, found.confidence) == verdict


@pytest.mark.parametrize(
    ("before", "last", "fix"),
    [
        ("", "Cuda failure 1 'invalid argument'", "NCCL_NVLS_ENABLE=0"),
        ("", "Cuda failure 'operation not supported'", "NCCL_CUMEM_HOST_ENABLE=0"),
        ("", "", "NCCL_DEBUG=INFO"),
        ("", "Cuda failure 802 'system not yet initialized'", "nvidia-fabricmanager"),
        (warning("transport/nvls.cc:158", "Cuda failure 1 'invalid argument'"), "", "NCCL_NVLS_ENABLE=0"),
    ],
)
def test_nccls_cuda_errors_at_the_start_are_no_kernels(before, last, fix):
    found = diagnosis_of(before + nccl_error("cuda", last))
    assert "kernel" not in found.summary and fix in found.fixes[0].command
    assert not any("CUDA_LAUNCH_BLOCKING" in (fix.command or "") for fix in found.fixes)


def test_a_warning_that_nccl_has_survived_does_not_outrank_a_bug():
    line = warning("transport/p2p.cc:103", "Cuda failure 1 'invalid argument'")
    assert diagnosis_of(line + traceback("KeyError: 'labels'", 0)).cause == "user_exception"


def test_the_allocators_nvml_assertion_is_an_oom():
    text = 'RuntimeError: NVML_SUCCESS == r INTERNAL ASSERT FAILED at "../c10/cuda/CUDACachingAllocator.cpp":830'
    found = diagnosis_of(traceback(text, frames=(("/work/train.py", "<module>"), ("/work/model.py", "forward"))))
    assert found.cause == "gpu_oom" and "batch" in found.fixes[0].title


def test_wsls_unknown_usage_is_no_size():
    text = (
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 24.00 "
        "GiB of which 0 bytes is free. Process 31 has 17179869184.00 GiB memory in use. Including non-PyTorch memory, "
        "this process has 17179869184.00 GiB memory in use. Of the allocated memory 22.50 GiB is allocated by PyTorch, "
        "and 100.00 MiB is reserved by PyTorch but unallocated."
    )
    found = diagnosis_of(traceback(text))
    assert found.cause == "gpu_oom"
    assert "17179869184" not in " ".join([*(fix.title for fix in found.fixes), *(one.note for one in found.evidence)])


def test_a_corrected_xid_does_not_outrank_a_bug():
    line = "NVRM: Xid (PCI:0000:3b:00): 121, pid=4152, name=python, C2C Link corrected error\n"
    assert diagnosis_of(line + traceback("KeyError: 'labels'")).cause == "user_exception"
