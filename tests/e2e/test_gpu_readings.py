"""The real nvidia-ml-py binding, against a stand-in for the driver's library."""

import ctypes.util
import os

import pytest

from dstui.session.session import Session
from dstui.views.take_snapshot import take_snapshot
from tests.support.harness import small_job, wait_for

pytestmark = pytest.mark.slow

MIB = 1 << 20


def sample_when(lab, condition):
    return wait_for(lambda: next((s for s in list(lab.recording().samples)[-1:] if condition(s)), None))


def test_every_reading_is_recorded_and_ranks_get_their_gpu(lab, gpus):
    gpus("100 81920 0 30 60 0", "40960 81920 97 61 310 0", "5 81920 0 30 60 0")
    lab.env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    lab.env["CUDA_VISIBLE_DEVICES"] = "GPU-00000002,0"
    lab.start(small_job(), ranks=2)
    gpus("100 81920 0 30 60 0", f"40960 81920 97 61 310 {lab.pid(1)} limit:400", "5 81920 0 30 60 0")
    gpu = sample_when(lab, lambda s: len(s.gpus) == 3 and s.gpus[1].processes).gpus[1]
    assert (gpu.used, gpu.total, gpu.busy, gpu.celsius, gpu.watts) == (40960 * MIB, 81920 * MIB, 97, 61, 310)
    latest = sample_when(lab, lambda s: s.gpus[1].processes and s.cpu is not None)
    assert 0 <= latest.cpu <= 100
    assert [lab.recording().power_limit(index, latest.time) for index in range(3)] == [None, 400, None]
    assert latest.in_bus_order and not latest.gpus[0].missing
    assert (gpu.processes[0].pid, gpu.processes[0].memory) == (lab.pid(1), 40960 * MIB)
    session = Session.open([lab.run_dir])
    session.poll()
    assert [row.gpu for row in take_snapshot(session).ranks] == ["2", "1"]


def test_a_blocked_or_failing_call_costs_that_reading_until_it_recovers(lab, gpus):
    gpus("1 100 2 3 4 0 heat=block", "5 100 6 7 8 0 memory=15")
    lab.start(small_job(), ranks=2)
    first, second = sample_when(lab, lambda s: len(s.gpus) == 2 and s.shm and s.memory).gpus
    assert (first.used, first.celsius, first.missing) == (MIB, None, {"temperature": "the driver does not answer"})
    assert (second.used, second.celsius, second.missing) == (None, 7, {"memory": "the GPU is lost"})
    gpus("1 100 2 3 4 0", "5 100 6 7 8 0")
    sample_when(lab, lambda s: s.gpus and not any(gpu.missing for gpu in s.gpus))


@pytest.mark.parametrize(("fault", "why"), [("init=block", "still starting"), ("init=18", "differ in version")])
def test_a_driver_that_does_not_start_costs_only_the_gpu_gauges(lab, gpus, fault, why):
    gpus(f"1 100 2 3 4 0 {fault}")
    viewer = lab.start(small_job(), ranks=2)
    assert sample_when(lab, lambda s: why in s.missing.get("gpu", "")).memory
    lab.finish()
    assert viewer.wait(60) == 0


@pytest.mark.skipif(ctypes.util.find_library("nvidia-ml"), reason="needs a machine without the NVIDIA driver")
def test_without_the_library_the_sample_says_so(lab):
    lab.start(small_job(), ranks=2)
    assert sample_when(lab, lambda s: "no NVIDIA driver" in s.missing.get("gpu", "")).memory


def test_a_slow_driver_still_tells_who_was_there_before_the_job(lab, gpus):
    gpus("1 100 2 3 4 0 init=block")
    lab.start(small_job(), ranks=2)
    began = lab.recording().started.time
    sample_when(lab, lambda s: s.time > began + 4)
    gpus(f"30 100 2 3 4 0 p:{os.getpid()}:10 p:{lab.pid(0)}:10 p:4999999:10")
    sample_when(lab, lambda s: s.gpus)
    assert lab.recording().first_gpu_users == {os.getpid()}


def test_pcie_and_nvlink_are_summed_over_the_gpus_that_have_them(lab, gpus):
    gpus(*["1 100 2 3 4 0 pcie:2048 nvlink:1048576"] * 2, "1 100 2 3 4 0 pcie:1024", "1 100 2 3 4 0 pcie=15")
    lab.start(small_job(), ranks=2)

    def rates(sample):
        return {rate.name: (rate.inward / MIB, rate.outward / MIB) for rate in sample.rates}

    # NVLink's rate comes from counters, so a pause within one reading skews it.
    sample = sample_when(lab, lambda s: rates(s).get("nvlink") == pytest.approx((2048, 1024), rel=0.2))
    assert rates(sample)["pcie"] == (5, 2.5)
    assert not any(gpu.missing or gpu.rates for gpu in sample.gpus)
