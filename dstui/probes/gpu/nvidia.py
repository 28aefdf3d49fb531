"""This module reads NVIDIA's GPUs. It is the one place that calls NVML."""

import time
from typing import Any

from dstui.common.words import KIB
from dstui.probes import procfs
from dstui.probes.gpu.vendor import Calls, Problem, Vendor
from dstui.records.events import Gpu, GpuProcess, Rate
from dstui.records.rates import NVLINK, PCIE, Counters, rate_between

_UNCORRECTED = 1
_VOLATILE = 0
_MOST_XIDS = 16  # in one reading
_ALL_LINKS = 0xFFFFFFFF  # as a field's scope
_RATES_PAUSE = 10.0  # seconds; each of the two questions about PCIe blocks for 20 ms
_FIRST_RATES_PAUSE = 0.5
# Running at the power cap is normal under load, so it is not among them.
_THROTTLES = {0x08: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_PROBLEMS = {
    "NVML_ERROR_LIBRARY_NOT_FOUND": Problem("no_driver", "no NVIDIA driver here (libnvidia-ml.so.1 not found)"),
    "NVML_ERROR_DRIVER_NOT_LOADED": Problem("not_loaded", "the NVIDIA driver is not loaded"),
    "NVML_ERROR_LIB_RM_VERSION_MISMATCH": Problem(
        "version_mismatch", "the NVIDIA driver and its library differ in version"
    ),
    "NVML_ERROR_NOT_SUPPORTED": Problem("other", "not supported"),
    "NVML_ERROR_FUNCTION_NOT_FOUND": Problem("other", "not supported by this driver"),
    "NVML_ERROR_NO_PERMISSION": Problem("other", "no permission"),
    "NVML_ERROR_GPU_IS_LOST": Problem("lost", "the GPU is lost"),
}


class Nvml:
    def __init__(self) -> None:
        import pynvml

        self._nvml = pynvml
        self._problems = {getattr(pynvml, name): problem for name, problem in _PROBLEMS.items()}
        self._event_sets: dict[int, Any] = {}
        self._xids: dict[int, list[int]] = {}
        self._rates: dict[int, tuple[Rate, ...]] = {}
        self._rates_due: dict[int, float] = {}
        self._nvlink_counters: dict[int, tuple[float, Counters]] = {}  # each with its time

    def start(self) -> None:
        self._nvml.nvmlInit()

    def count(self) -> int:
        return int(self._nvml.nvmlDeviceGetCount())

    def explain(self, error: Exception) -> Problem:
        code = getattr(error, "value", None)
        return self._problems.get(code) or Problem("other", f"NVML error {code}")

    def read(self, index: int, calls: Calls) -> Gpu:
        nvml = self._nvml
        handle = calls.once("memory", nvml.nvmlDeviceGetHandleByIndex, index)
        if handle is None:
            return Gpu(index)
        used, total = self._used_and_total(handle, calls)
        rates = calls.get("utilisation", nvml.nvmlDeviceGetUtilizationRates, handle)
        celsius = calls.get("temperature", nvml.nvmlDeviceGetTemperature, handle, 0)
        milliwatts = calls.get("power", nvml.nvmlDeviceGetPowerUsage, handle)
        users = calls.get("processes", nvml.nvmlDeviceGetComputeRunningProcesses, handle)
        # Many GPUs have none of these, which is not worth a word.
        ecc_errors = calls.get("ecc", nvml.nvmlDeviceGetTotalEccErrors, handle, _UNCORRECTED, _VOLATILE, optional=True)
        remapped = calls.get("rows", nvml.nvmlDeviceGetRemappedRows, handle, optional=True)
        clock_reasons = calls.get("clocks", self._clock_reasons, handle, optional=True)
        limit = calls.get("power limit", nvml.nvmlDeviceGetEnforcedPowerLimit, handle, optional=True)
        calls.get("xids", self._collect_xids, index, handle, optional=True)
        return Gpu(
            index,
            name=calls.once("name", nvml.nvmlDeviceGetName, handle, optional=True),
            uuid=calls.once("uuid", nvml.nvmlDeviceGetUUID, handle, optional=True),
            used=used,
            total=total,
            busy=rates.gpu if rates else None,
            celsius=celsius,
            watts=None if milliwatts is None else round(milliwatts / 1000),
            processes=None if users is None else tuple(map(_process, users)),
            ecc_errors=ecc_errors or 0,
            needs_reset=bool(remapped and any(remapped[2:])),
            throttles=_throttles(clock_reasons or 0),
            xids=tuple(self._xids.get(index, ())),
            power_limit=round(limit / 1000) if limit else None,
            rates=self._latest_rates(index, handle, calls),
        )

    def _latest_rates(self, index: int, handle: Any, calls: Calls) -> tuple[Rate, ...]:
        """The first reading leaves PCIe out, since the checks before a start wait for it."""
        now, is_first = time.monotonic(), index not in self._rates_due
        if is_first or now >= self._rates_due[index]:
            self._rates_due[index] = now + (_FIRST_RATES_PAUSE if is_first else _RATES_PAUSE)
            pcie = None if is_first else calls.get("pcie", self._pcie, handle, optional=True)
            nvlink = calls.get("nvlink", self._nvlink, index, handle, optional=True)
            self._rates[index] = tuple(filter(None, (pcie, nvlink)))
        return self._rates.get(index, ())

    def _pcie(self, handle: Any) -> Rate:
        nvml = self._nvml
        ways = nvml.NVML_PCIE_UTIL_RX_BYTES, nvml.NVML_PCIE_UTIL_TX_BYTES
        return Rate(PCIE, *(nvml.nvmlDeviceGetPcieThroughput(handle, way) * KIB for way in ways))

    def _nvlink(self, index: int, handle: Any) -> Rate | None:
        nvml = self._nvml
        ways = nvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, nvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX
        fields = [(nvml.NVML_FI_DEV_NVLINK_LINK_COUNT, 0), *((way, _ALL_LINKS) for way in ways)]
        links, received, sent = nvml.nvmlDeviceGetFieldValues(handle, fields)
        if links.nvmlReturn or received.nvmlReturn or sent.nvmlReturn or not links.value.uiVal:
            return None
        now, counters = time.monotonic(), {"links": (received.value.ullVal * KIB, sent.value.ullVal * KIB)}
        then, before = self._nvlink_counters.get(index, (now, {}))
        self._nvlink_counters[index] = now, counters
        return rate_between(NVLINK, before, counters, now - then)

    def _used_and_total(self, handle: Any, calls: Calls) -> tuple[int | None, int | None]:
        memory = calls.get("memory", self._memory, handle)
        if memory is None:
            return None, None
        if not memory.total:
            calls.report("memory", Problem("other", "shares the host's memory"))
            return None, None
        return memory.used, memory.total

    def _memory(self, handle: Any) -> Any:
        try:
            # As nvidia-smi shows it: without what the driver reserves.
            return self._nvml.nvmlDeviceGetMemoryInfo(handle, version=self._nvml.nvmlMemory_v2)
        except self._nvml.NVMLError:
            return self._nvml.nvmlDeviceGetMemoryInfo(handle)

    def _clock_reasons(self, handle: Any) -> Any:
        try:
            return self._nvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
        except (self._nvml.NVMLError, AttributeError):
            return self._nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)

    def _collect_xids(self, index: int, handle: Any) -> None:
        nvml = self._nvml
        if index not in self._event_sets:
            self._event_sets[index] = None  # so that a GPU that refuses is not asked again
            events = nvml.nvmlEventSetCreate()
            nvml.nvmlDeviceRegisterEvents(handle, nvml.nvmlEventTypeXidCriticalError, events)
            self._event_sets[index] = events
        if self._event_sets[index] is None:
            return
        xids = self._xids.setdefault(index, [])
        for _ in range(_MOST_XIDS):  # it ends with a timeout error
            code = int(nvml.nvmlEventSetWait(self._event_sets[index], 0).eventData)
            if code not in xids:
                xids.append(code)


def _process(user: Any) -> GpuProcess:
    found = procfs.stat(user.pid)
    if not found:
        return GpuProcess(user.pid, user.usedGpuMemory)
    return GpuProcess(user.pid, user.usedGpuMemory, procfs.owner(user.pid), found.name)


def _throttles(clock_reasons: int) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for bit, name in _THROTTLES.items() if clock_reasons & bit))


VENDOR = Vendor(
    name="nvidia",
    brand="NVIDIA",
    library="NVML",
    driver=Nvml,
    accelerator="cuda",
    devices_variable="CUDA_VISIBLE_DEVICES",
    status_command="nvidia-smi",
    list_command="nvidia-smi -L",
    errors_command="nvidia-smi -q -d ECC,ROW_REMAPPER",
    container_advice="In a container, start it with `--gpus all`.",
    partition_prefixes=("MIG-",),
)
