"""This module reads NVIDIA's GPUs. It is the one place that calls NVML."""

from typing import Any

from dstui.probes import procfs
from dstui.probes.gpu.vendor import Calls, Problem, Vendor
from dstui.records.events import Gpu, GpuProcess

_UNCORRECTED = 1
_VOLATILE = 0
_MOST_XIDS = 16  # in one reading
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
        )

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
