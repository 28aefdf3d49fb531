"""AMD's GPUs are read from trees that are shaped like real cards'."""

import errno
import os
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from dstui.doctor import gpus as checks
from dstui.doctor.plan import make_plan
from dstui.probes import roles
from dstui.probes.gpu import amd, nvidia
from dstui.probes.gpu import reader as reader_module
from dstui.probes.gpu.reader import GpuReader
from dstui.probes.gpu.vendor import Problem
from tests.support.amd import GIB, Machine, write


@pytest.fixture
def machine(tmp_path, monkeypatch):
    made = Machine(tmp_path)
    for name, folder in {"DRM": made.drm, "KFD": made.kfd, "PCI": made.pci, "DEVICE_NODES": made.dri}.items():
        monkeypatch.setattr(amd, name, folder)
    for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "DS_ACCELERATOR"):
        monkeypatch.delenv(name, raising=False)
    amd._is_present.cache_clear()
    yield made
    amd._is_present.cache_clear()


@pytest.fixture
def refuse(monkeypatch):
    """Files below a folder fail to open with an error of the kernel's. It returns the list of those that were tried."""

    def install(folder, number, but=()):
        tried, real = [], Path.open

        def opened(path, *arguments, **options):
            if path.is_relative_to(folder) and not path.name.startswith(but):
                tried.append(path.name)
                raise OSError(number, os.strerror(number))
            return real(path, *arguments, **options)

        monkeypatch.setattr(Path, "open", opened)
        return tried

    return install


def read():
    return GpuReader([amd.VENDOR]).read()


def used(sample):
    return [gpu.used // GIB for gpu in sample.gpus]


def check(command=("torchrun", "--nproc_per_node", "1", "train.py")):
    return checks.gpu(make_plan(command, read().gpus, None, "amd"))


def four_cards(machine):
    for number in range(4):
        machine.card(number, 0x10 + number, "mi210", used=(number + 1) * GIB)
        machine.node(number + 1, number, 0x10 + number, "mi210")


def test_a_consumer_card_needs_no_kfd(machine):
    machine.card(1, 0x03, "radeon", used=5 * GIB)
    sample = read()
    (gpu,) = sample.gpus
    assert (sample.gpu_vendor, gpu.name, gpu.uuid, gpu.missing) == ("amd", "AMD GPU", "GPU-000000000003e1f0", {})
    assert (gpu.used, gpu.total, gpu.busy, gpu.celsius) == (5 * GIB, 24 * GIB, 97, 54)
    assert (gpu.watts, gpu.power_limit, gpu.processes) == (212, 303, None)


def test_a_server_has_only_its_real_cards(machine):
    machine.other(0, 0x02, "0x1a03")
    for card, first in enumerate((1, 9, 17)):
        machine.card(first, 0x20 + card, "mi300x", used=(card + 1) * GIB)
        for number in range(first + 1, first + 8):
            machine.platform_device(number)
    sample = read()
    assert used(sample) == [1, 2, 3]
    assert {(gpu.name, gpu.celsius, gpu.watts, gpu.problem) for gpu in sample.gpus} == {
        ("AMD Instinct MI300X", 63, 548, None)
    }


def test_a_sensor_that_fails_yields_to_the_next(machine, refuse):
    card = machine.card(0, 0x20, "mi300x")
    write(card / "hwmon/hwmon3", {"temp1_input": 0})
    refuse(card / "hwmon/hwmon3/temp1_input", errno.EOPNOTSUPP)
    assert read().gpus[0].celsius == 63


def test_the_order_is_kfds(machine):
    for number, node in ((0, 10), (1, 2), (2, 9)):
        machine.card(number, 0x10 + number, "mi210", used=(number + 1) * GIB)
        machine.node(node, number, 0x10 + number, "mi210")
    sample = read()
    assert used(sample) == [2, 3, 1]
    assert [(gpu.index, gpu.name) for gpu in sample.gpus] == [(index, "AMD gfx90a") for index in range(3)]


def test_each_partition_is_a_gpu(machine):
    write(machine.card(1, 0x20, "mi300x", used=50 * GIB), {"current_compute_partition": "DPX"})
    machine.platform_device(2)
    for partition in range(2):
        machine.node(1 + partition, 1 + partition, 0x20, "mi300x", partition, size=96 * GIB)
    machine.process(4_000_001, {1: 0, 2: 40 * GIB})
    assert [(gpu.used, gpu.total, gpu.watts) for gpu in read().gpus] == [(0, 96 * GIB, 548), (40 * GIB, 96 * GIB, None)]


@pytest.mark.parametrize("has_kfd", [False, True])
def test_a_container_has_only_its_render_nodes(machine, has_kfd):
    four_cards(machine)
    if not has_kfd:
        shutil.rmtree(machine.kfd)
    write(machine.dri, {"renderD129": "", "renderD131": ""})
    sample = read()
    assert (used(sample), [gpu.index for gpu in sample.gpus]) == ([2, 4], [0, 1])


def test_a_cgroup_hides_nodes(machine, refuse):
    four_cards(machine)
    refuse(machine.kfd / "topology/nodes/2", errno.EPERM)
    assert used(read()) == [1, 3, 4]
    refuse(machine.kfd / "topology/nodes", errno.EPERM)
    sample = read()
    outcome = checks.gpu(make_plan(["deepspeed", "train.py"], (), Problem(sample.gpu_problem, "none"), "amd"))
    assert (sample.gpus, sample.gpu_problem) == ((), "no_gpu")
    assert "/dev/kfd" in outcome.fixes[0].detail


def test_a_rank_is_where_it_holds_most(machine):
    four_cards(machine)
    machine.process(os.getpid(), {1: GIB // 4, 2: 0, 3: 2 * GIB, 4: 0})
    machine.process(4_000_001, {4: GIB})  # its cgroup has no other GPU
    sample = read()
    assert [[user.pid for user in gpu.processes] for gpu in sample.gpus] == [
        [os.getpid()],
        [],
        [os.getpid()],
        [4_000_001],
    ]
    assert sample.gpu_of(os.getpid(), "0") == "2"


def test_an_integrated_gpu_beside_a_card_counts_only_where_rocm_numbers_it(machine):
    machine.card(0, 0x0E, "display")
    machine.card(1, 0x03, "radeon")
    assert [gpu.total for gpu in read().gpus] == [24 * GIB]
    machine.node(1, 1, 0x03, "radeon")
    machine.node(2, 0, 0x0E, "display")
    found = [(gpu.name, gpu.total, gpu.is_unified) for gpu in read().gpus]
    assert found == [("AMD gfx1100", 24 * GIB, False), ("AMD gfx1036", None, True)]


@pytest.mark.parametrize(("model", "count"), [("display", 0), ("halo", 1), ("mi300a", 1)])
def test_an_integrated_gpu_alone_counts_if_it_is_large(machine, model, count):
    machine.card(0, 0x0E, model)
    machine.node(1, 0, 0x0E, model)
    sample = read()
    assert [gpu.is_unified for gpu in sample.gpus] == [True] * count
    assert sample.has_no_gpu_driver == (not count)


@pytest.mark.parametrize("model", ["display", "halo"])
@pytest.mark.parametrize("state", ["slow", "not_loaded", "version_mismatch", "no_driver"])
def test_an_nvidia_machine_stays_one(machine, monkeypatch, model, state):
    machine.other(1, 0x01, "0x10de")
    machine.card(0, 0x0E, model)
    machine.node(1, 0, 0x0E, model)
    monkeypatch.setattr(reader_module, "_DEADLINE", 0.2)
    monkeypatch.setattr(reader_module, "START_PATIENCE", 0.2)
    release = threading.Event()

    class Driver:
        def start(self):
            if state == "slow":
                release.wait(30)
            raise OSError

        def explain(self, error):
            return Problem(state, "NVIDIA's words")

    sample = GpuReader([replace(nvidia.VENDOR, driver=Driver), amd.VENDOR]).read()
    release.set()
    if sample or state != "slow":
        assert (sample.gpu_vendor, sample.gpus) == ("nvidia", ())
    if state != "slow":
        assert sample.missing == {"gpu": "NVIDIA's words"}


def test_a_suspended_card_is_neither_woken_nor_blamed(machine, refuse):
    card = machine.card(0, 0x03, "mi210", used=GIB // 8)
    write(card, {"power/runtime_status": "suspended"})
    tried = refuse(card, errno.EPERM, but=("mem_info", "runtime_status", "product_name", "unique_id"))
    (gpu,) = read().gpus
    assert (gpu.used, gpu.busy, gpu.problem, tried) == (GIB // 8, None, None, [])
    assert check().status == "ok"


@pytest.mark.parametrize("number", [errno.EPERM, errno.EBUSY, errno.EINVAL])
def test_readings_that_fail_are_no_fault(machine, refuse, number):
    refuse(machine.card(0, 0x03, "mi210"), number, but="mem_info")
    (gpu,) = read().gpus
    assert (gpu.used, gpu.celsius, gpu.problem) == (GIB, None, None)
    assert set(gpu.missing) == {"utilisation", "temperature", "power"}


def test_firmware_that_does_not_answer_is_not_called_healthy(machine, refuse):
    refuse(machine.card(0, 0x03, "mi210") / "hwmon", errno.ETIME)
    assert check().status == "warn"


def test_free_gpus_are_offered_only_where_their_numbers_hold(machine, monkeypatch):
    machine.card(0, 0x10, "mi210", used=40 * GIB)
    machine.card(1, 0x11, "mi210")
    assert "HIP_VISIBLE_DEVICES=1" in check().fixes[0].detail
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0")
    assert "VISIBLE_DEVICES" not in check().fixes[0].detail


def test_a_lost_card_keeps_its_number(machine):
    four_cards(machine)
    reader = GpuReader([amd.VENDOR])
    reader.read()
    shutil.rmtree(machine.pci / "0000:11:00.0")
    assert [(gpu.used, gpu.problem) for gpu in reader.read().gpus][1:3] == [(None, "lost"), (3 * GIB, None)]


def test_only_uncorrectable_errors_count_and_a_reset_does_not_hide_them(machine, monkeypatch):
    monkeypatch.setattr(amd, "_ERRORS_PAUSE", 0)
    card = machine.card(0, 0x20, "mi300x")
    write(card, {"ras/umc_err_count": "ue: 2\nce: 700\nde: 1", "ras/gfx_err_count": "ue: 1\nce: 0"})
    reader = GpuReader([amd.VENDOR])
    assert reader.read().gpus[0].ecc_errors == 3
    outcome = check()
    assert (outcome.status, outcome.fixes[0].command) == ("fail", "rocm-smi --showrasinfo")
    write(card, {"ras/umc_err_count": "Query currently inaccessible"})
    assert reader.read().gpus[0].ecc_errors == 3


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        ({"CUDA": "3,1"}, [3, 1]),
        ({"HIP": "2,0", "CUDA": "3,1"}, [2, 0]),
        ({"ROCR": "3,2"}, [3, 2]),
        ({"ROCR": "1,2,3", "HIP": "2,0"}, [3, 1]),
        ({"ROCR": "2,3", "CUDA": "1,0"}, [3, 2]),
        ({"ROCR": "GPU-000000000012e1f0,0"}, [2, 0]),
        ({"ROCR": "2,3", "HIP": "2,3"}, []),
        ({"HIP": ""}, []),
    ],
)
def test_three_variables_choose_the_gpus(machine, variables, wanted):
    four_cards(machine)
    variables = {f"{name}_VISIBLE_DEVICES": value for name, value in variables.items()}
    sample = read()
    command = ["env", *(f"{name}={value}" for name, value in variables.items()), "torchrun", "train.py"]
    assert [gpu.index for gpu in make_plan(command, sample.gpus, None, "amd").visible_gpus] == wanted
    assert sample.gpu_of(1, roles.device_of(variables)) == (str(wanted[0]) if wanted else None)


def test_rocms_variables_mean_nothing_without_its_gpus(machine):
    assert roles.device_of({"CUDA_VISIBLE_DEVICES": "2,3", "ROCR_VISIBLE_DEVICES": "2,3"}) == "2"


def test_cards_that_may_not_be_looked_at_leave_a_ranks_device_alone(machine, monkeypatch):
    def denied(card):
        raise PermissionError

    (machine.drm / "card0").mkdir(parents=True)
    monkeypatch.setattr(amd, "_is_amdgpu", denied)
    assert roles.device_of({"CUDA_VISIBLE_DEVICES": "3", "ROCR_VISIBLE_DEVICES": "3"}) == "3"
