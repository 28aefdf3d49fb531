"""NVML gives an event for each Xid. A reading shows when one has come again."""

from unittest.mock import Mock

import pynvml

from dstui.probes import clock
from dstui.probes.gpu import nvidia
from dstui.probes.gpu.reader import _GuardedCalls


def test_only_a_new_burst_changes_an_xids_time(monkeypatch):
    driver = nvidia.VENDOR.driver()
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", Mock())
    monkeypatch.setattr(pynvml, "nvmlEventSetCreate", Mock())
    monkeypatch.setattr(pynvml, "nvmlDeviceRegisterEvents", Mock())

    def read(time, *codes):
        answers = [*(Mock(eventData=code) for code in codes), pynvml.NVMLError(pynvml.NVML_ERROR_TIMEOUT)]
        monkeypatch.setattr(pynvml, "nvmlEventSetWait", Mock(side_effect=answers))
        monkeypatch.setattr(clock, "now", lambda: time)
        gpu = driver.read(0, _GuardedCalls(driver, None, 0))
        return gpu.xids, gpu.xid_times

    assert read(100, 94, 94) == ((94,), (100,))
    assert read(103, 94, 45) == ((94, 45), (100, 103))
    assert read(500) == ((94, 45), (100, 103))
    assert read(900, 94) == ((94, 45), (900, 103))
