"""NVML's errors and kinds of machine, from the stand-in library to the doctor's words and a rank's GPU."""

import os
import shlex
import subprocess
from dataclasses import replace

import pytest

from dstui.doctor.checks import CHECKS
from dstui.doctor.plan import make_plan
from dstui.recorder.gpu_sampler import GpuSampler
from dstui.records.events import Sample
from tests.support.harness import ROOT

pytestmark = pytest.mark.slow

MIB = 1 << 20
IDLE = "0 81920 0 30 60 0"
DISPLAY_CARD = "100 4096 0 30 10 0 name:Small"
ERRORS = {
    "handle=999": ("fail", "GPU 0 answers with an error (unknown error)."),
    "memory=999": ("fail", "GPU 0 answers with an error (unknown error)."),
    "handle=16": ("fail", "(reset required)"),
    "handle=11": ("fail", "(trouble with interrupts)"),
    "handle=8": ("fail", "(power cables not attached properly)"),
    "heat=16": ("fail", "(reset required)"),
    "all=15": ("fail", "GPU 0 is lost."),
    "handle=4": ("fail", "GPU 0 may not be opened by this user."),
    "remapfail:1": ("fail", "no reset mends"),
    "mig:on": ("fail", "GPU 0 has MIG on, and no slice."),
    "rows:1": ("warn", "works, and waits for a reset"),
    "heat=999": ("warn", "(temperature: unknown error)"),
    "ecc=14": ("warn", "(ecc: corrupted infoROM)"),
    "power=29": ("warn", "(power: NVML error 29)"),
    "power=3 ecc=3 rows=3 processes=4": ("ok", "free and without errors"),
    "memory=3": ("ok", "GPU memory is the host's."),
    "memory=4": ("ok", "GPU memory cannot be read."),
}


@pytest.fixture
def read(nvml_library, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "DS_ACCELERATOR"):
        monkeypatch.delenv(name, raising=False)

    def read(*lines, library=nvml_library):
        (tmp_path / "gpus").write_text("".join(f"{line}\n" for line in lines))
        monkeypatch.setenv("LD_LIBRARY_PATH", str(library))
        monkeypatch.setenv("NVML_STAND_IN", str(tmp_path / "gpus"))
        sampler = GpuSampler()
        readings = sampler.wait(60)
        sampler.close()
        assert len(readings.gpus) == len(lines), readings
        return readings.gpus

    return read


def plan(command, gpus):
    return make_plan(["env", *shlex.split(command)], gpus, None)


def check(command, gpus, name="gpu"):
    outcome = CHECKS[name](plan(command, gpus))
    return outcome.status, outcome.detail


def test_each_error_gets_its_own_answer(read):
    gpus = read(*(f"{IDLE} {fault}" for fault in ERRORS))
    for gpu, (fault, (status, words)) in zip(gpus, ERRORS.items(), strict=True):
        found = check("deepspeed t.py", (replace(gpu, index=0),))
        assert (found[0], words in found[1]) == (status, True), (fault, found)
    assert [fault for fault, gpu in zip(ERRORS, gpus, strict=True) if gpu.is_unified] == ["memory=3"]


def test_the_advice_to_leave_a_gpu_out_passes(read, monkeypatch):
    gpus = read(f"{IDLE} ecc:1", IDLE, IDLE)
    fix = CHECKS["gpu"](plan("deepspeed --num_gpus 3 t.py", gpus)).fixes[0]
    assert fix.detail.endswith("with --include localhost:1,2 in place of --num_gpus.")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")  # deepspeed ignores it beside these options
    here = os.uname().nodename
    for options in ("--include localhost:1,2", "-e localhost:0", f"--exclude {here}:0", f"-i other:0,1@{here}:1,2"):
        assert check(f"deepspeed {options} t.py", gpus) == ("ok", "2 x Stand-in GPU, free and without errors.")
    assert plan("deepspeed --exclude localhost:0 t.py", gpus).job.world_size == 2
    assert check("deepspeed --exclude localhost:1 t.py", gpus)[0] == "fail"


def test_a_job_counts_only_the_gpus_that_it_can_open(read):
    gpus = read(f"{IDLE} handle=4", IDLE)
    assert check("deepspeed t.py", gpus) == ("ok", "1 x Stand-in GPU, free and without errors.")
    assert Sample(0, gpus=gpus).gpu_of(1, "0") == "1"
    assert check("CUDA_VISIBLE_DEVICES=7,0 torchrun t.py", gpus)[0] == "fail"


def test_mig_slices_are_read_and_checked_each_by_itself(read):
    (gpu,) = gpus = read(f"{IDLE} mig:9000:9728:77 mig:10:19968:0")
    assert (gpu.used, gpu.total, gpu.problem, gpu.is_unified) == (9010 * MIB, 29696 * MIB, None, False)
    assert [[user.pid for user in part.processes] for part in gpu.parts()] == [[77], []]
    first, second = "CUDA_VISIBLE_DEVICES=MIG-00000000-0", "CUDA_VISIBLE_DEVICES=MIG-00000000-1"
    assert check(f"{second} torchrun t.py", gpus) == ("ok", "1 x Stand-in GPU MIG 1g.20gb, free and without errors.")
    assert check(f"{first} torchrun t.py", gpus)[0] == "warn"
    assert check(f"{second} torchrun --nproc_per_node 2 t.py", gpus)[0] == "fail"
    assert "has 19.5 GiB" in check(f"{second} deepspeed m.py --model_name_or_path opt-125m", gpus, "gpu_memory")[1]
    assert check("CUDA_VISIBLE_DEVICES=MIG-GPU-00000000/1/0 torchrun t.py", gpus)[0] == "skipped"
    assert check("deepspeed t.py", gpus)[0] == "skipped"
    assert plan("deepspeed t.py", gpus).ranks is None
    assert Sample(0, gpus=gpus).gpu_of(1, "MIG-00000000-1") == "0"


def test_among_different_models_a_number_names_a_gpu_only_in_bus_order(read):
    gpus = read(DISPLAY_CARD, IDLE)
    job = "deepspeed --num_gpus 1 m.py --model_name_or_path opt-1.3b --zero_stage 0"
    assert check(job, gpus, "gpu_memory")[0] == "skipped"
    assert check(f"CUDA_DEVICE_ORDER=PCI_BUS_ID {job}", gpus, "gpu_memory")[1].endswith("The GPU has 4.0 GiB.")
    assert check(job.replace("1.3b", "30b"), gpus, "gpu_memory")[1].endswith("The largest GPU has 80.0 GiB.")
    faulty = (replace(gpus[0], ecc_errors=1), gpus[1])
    assert check(job, faulty)[0] == "warn"
    assert check("deepspeed t.py", faulty)[0] == "fail"
    assert check("CUDA_VISIBLE_DEVICES=GPU-00000001 torchrun t.py", faulty)[0] == "ok"
    assert [Sample(0, gpus=gpus, in_bus_order=asked).gpu_of(1, "0") for asked in (False, True)] == [None, "0"]


def test_what_wsl_cannot_read_is_no_fault(read):
    gpus = read(f"{IDLE} wsl:1 busy=999 p:77:5", f"{IDLE} wsl:1 p:77:5", f"{IDLE} wsl:1 memory=3")
    assert check("deepspeed --num_gpus 2 t.py", gpus)[0] == "ok"
    assert (gpus[0].missing, gpus[0].processes[0].memory) == ({"utilisation": "not supported"}, None)
    assert not gpus[2].is_unified
    assert Sample(0, gpus=gpus).gpu_of(77, "0") == "0"


@pytest.mark.parametrize("driver", [440, 470, 535, 580])
def test_every_driver_gives_its_processes(read, tmp_path, driver):
    source = ROOT / "tests" / "support" / "nvml_stand_in.c"
    subprocess.run(["cc", f"-DDRIVER={driver}", "-shared", "-fPIC", "-o", "libnvidia-ml.so.1", source], check=True)
    held = [(5000000 + n, n) for n in range(40)]
    (gpu,) = read("900 81920 0 30 60 0 clocks:64 " + " ".join(f"p:{pid}:{mib}" for pid, mib in held), library=tmp_path)
    assert [(user.pid, user.memory / MIB) for user in gpu.processes] == held
    assert (gpu.used, gpu.throttles, gpu.missing) == (900 * MIB, ("heat",), {})
