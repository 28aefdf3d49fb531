"""Vendors of the test's own stand behind the interface here. tests/e2e/test_gpu_readings.py covers NVIDIA's."""

import threading
import time
from dataclasses import replace

from dstui.doctor import gpus as checks
from dstui.doctor.plan import make_plan
from dstui.probes.gpu import nvidia, reader
from dstui.probes.gpu.reader import GpuReader
from dstui.probes.gpu.registry import VENDORS
from dstui.probes.gpu.vendor import Problem
from dstui.records.events import Gpu


def vendor(name, at_start=None, at_reading=None):
    """Its driver has one GPU, and fails with the kinds of problem that are given."""

    def answer(kind, value=None):
        if kind:
            raise OSError(kind)
        return value

    class Driver:
        def start(self):
            answer(at_start)

        def count(self):
            return 1

        def read(self, index, calls):
            calls.get("ecc", answer, "other", optional=True)
            return Gpu(index, used=calls.get("memory", answer, at_reading, 7), celsius=40)

        def explain(self, error):
            return Problem(str(error), f"{name} says {error}")

    return replace(nvidia.VENDOR, name=name, driver=Driver, errors_command=f"{name}-smi --errors")


def test_the_vendor_that_finds_a_gpu_is_read():
    sample = GpuReader([vendor("a", "no_driver"), vendor("b", "not_loaded"), vendor("c")]).read()
    assert (sample.gpu_vendor, sample.gpus, sample.gpu_problem) == ("c", (Gpu(0, used=7, celsius=40),), None)


def test_a_broken_driver_is_told_before_an_absent_one():
    sample = GpuReader([vendor("a", "no_driver"), vendor("b", "not_loaded")]).read()
    assert (sample.gpu_vendor, sample.gpu_problem, sample.missing) == ("b", "not_loaded", {"gpu": "b says not_loaded"})
    assert not sample.has_no_gpu_driver


def test_there_is_no_driver_only_if_no_vendor_has_one():
    sample = GpuReader([vendor("a", "no_driver"), vendor("b", "no_driver")]).read()
    assert sample.has_no_gpu_driver
    assert sample.missing == {"gpu": "a says no_driver; b says no_driver"}


def slow_vendor(start, second_handle):
    class Driver:
        def start(self):
            start()

        def count(self):
            return 3

        def read(self, index, calls):
            calls.once("handle", second_handle if index == 1 else int)
            return Gpu(index)

    return replace(nvidia.VENDOR, driver=Driver)


def test_the_first_reading_waits_for_a_slow_start_and_has_every_gpu(monkeypatch):
    monkeypatch.setattr(reader, "_DEADLINE", 0.01)
    sample = GpuReader([slow_vendor(lambda: time.sleep(0.3), lambda: time.sleep(0.3))]).read()
    assert sample.gpus == (Gpu(0), Gpu(1), Gpu(2))


def test_patience_with_a_wedged_driver_or_gpu_ends(monkeypatch):
    monkeypatch.setattr(reader, "_DEADLINE", 0.01)
    monkeypatch.setattr(reader, "START_PATIENCE", 0.1)
    freed = threading.Event()
    whole = GpuReader([slow_vendor(freed.wait, int)]).read()
    one = GpuReader([slow_vendor(int, freed.wait)]).read()
    freed.set()
    assert whole.gpu_problem == "no_answer"
    assert [gpu.problem for gpu in one.gpus] == [None, "no_answer", None]


def test_doctor_goes_by_the_kind_and_gives_the_vendors_command(monkeypatch):
    monkeypatch.setitem(VENDORS, "a", vendor("a", at_reading="lost"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("DS_ACCELERATOR", raising=False)
    sample = GpuReader([VENDORS["a"]]).read()
    assert sample.gpus == (Gpu(0, celsius=40, missing={"memory": "a says lost"}, problem="lost"),)
    outcome = checks.gpu(make_plan(["deepspeed", "train.py"], sample.gpus, None, sample.gpu_vendor))
    assert (outcome.status, outcome.detail, outcome.fixes[0].command) == ("fail", "GPU 0 is lost.", "a-smi --errors")
