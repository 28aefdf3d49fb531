"""The one place that calls NVML. A call that fails or blocks costs only its own reading."""

import threading
import time
from collections.abc import Callable
from typing import Any

import pynvml

from dstui.probes import procfs
from dstui.records.events import Gpu, GpuProcess

NO_DRIVER = "no NVIDIA driver here (libnvidia-ml.so.1 not found)"
_DEADLINE = 2.0
_UNCORRECTED, _VOLATILE = 1, 0
# Running at the power cap is normal under load, so it is not among them.
_THROTTLES = {0x08: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}


class Nvml:
    """Reads in a thread that is left behind when a call blocks. That call is skipped until it returns."""

    def __init__(self) -> None:
        self.gpus: dict[int, Gpu] = {}
        self.problem: str | None = None
        self._ready = False
        self._fixed: dict[tuple[int, str], Any] = {}  # answers that never change
        self._under_way: dict[tuple[int, str], float] = {}
        self._sweeper: threading.Thread | None = None
        self._event_sets: dict[int, Any] = {}
        self._xids: dict[int, dict[int, None]] = {}

    def refresh(self) -> None:
        started = time.monotonic()
        sweeper = self._sweeper = threading.Thread(target=self._sweep, daemon=True)
        sweeper.start()
        while sweeper.is_alive():
            sweeper.join(0.25)
            if any(started <= since < time.monotonic() - _DEADLINE for since in list(self._under_way.values())):
                return

    def _sweep(self) -> None:
        missing: dict[str, str] = {}
        if not self._ready:
            self._call(-1, "start", missing, pynvml.nvmlInit)
            self._ready = not missing
        count = self._call(-1, "count", missing, pynvml.nvmlDeviceGetCount) if self._ready else None
        self.problem = next(iter(missing.values()), None if count else "the driver lists no GPU")
        if not count:
            self.gpus = {}
        for index in range(count or 0):
            gpu = self._read_gpu(index)
            if self._sweeper is not threading.current_thread():
                return  # it was left behind, and its readings are old
            self.gpus[index] = gpu

    def _read_gpu(self, index: int) -> Gpu:
        missing: dict[str, str] = {}
        handle = self._once(index, "memory", missing, pynvml.nvmlDeviceGetHandleByIndex, index)
        if handle is None:
            return Gpu(index, missing=missing)
        memory = self._call(index, "memory", missing, _memory, handle)
        if memory is not None and not memory.total:
            memory, missing["memory"] = None, "shares the host's memory"
        rates = self._call(index, "utilisation", missing, pynvml.nvmlDeviceGetUtilizationRates, handle)
        celsius = self._call(index, "temperature", missing, pynvml.nvmlDeviceGetTemperature, handle, 0)
        milliwatts = self._call(index, "power", missing, pynvml.nvmlDeviceGetPowerUsage, handle)
        users = self._call(index, "processes", missing, pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
        # Many GPUs have none of these, which is not worth a word.
        ecc_errors = self._call(index, "ecc", {}, pynvml.nvmlDeviceGetTotalEccErrors, handle, _UNCORRECTED, _VOLATILE)
        remapped = self._call(index, "rows", {}, pynvml.nvmlDeviceGetRemappedRows, handle)
        slowed = self._call(index, "clocks", {}, _clock_reasons, handle)
        self._call(index, "xids", {}, self._read_xids, index, handle)
        return Gpu(
            index,
            name=self._once(index, "name", {}, pynvml.nvmlDeviceGetName, handle),
            uuid=self._once(index, "uuid", {}, pynvml.nvmlDeviceGetUUID, handle),
            used=memory.used if memory else None,
            total=memory.total if memory else None,
            busy=rates.gpu if rates else None,
            celsius=celsius,
            watts=None if milliwatts is None else round(milliwatts / 1000),
            processes=None if users is None else tuple(map(_process, users)),
            missing=missing,
            ecc_errors=ecc_errors or 0,
            needs_reset=bool(remapped and any(remapped[2:])),
            throttles=tuple(dict.fromkeys(name for bit, name in _THROTTLES.items() if (slowed or 0) & bit)),
            xids=tuple(self._xids.get(index, ())),
        )

    def _read_xids(self, index: int, handle: Any) -> None:
        if index not in self._event_sets:
            self._event_sets[index] = None
            events = pynvml.nvmlEventSetCreate()
            pynvml.nvmlDeviceRegisterEvents(handle, pynvml.nvmlEventTypeXidCriticalError, events)
            self._event_sets[index] = events
        for _ in range(16 * (self._event_sets[index] is not None)):  # it ends with a timeout error
            code = int(pynvml.nvmlEventSetWait(self._event_sets[index], 0).eventData)
            self._xids.setdefault(index, {})[code] = None

    def _once(self, index: int, name: str, missing: dict[str, str], call: Callable[..., Any], argument: Any) -> Any:
        if self._fixed.get((index, name)) is None:
            self._fixed[index, name] = self._call(index, name, missing, call, argument)
        return self._fixed[index, name]

    def _call(self, index: int, name: str, missing: dict[str, str], call: Callable[..., Any], *arguments: Any) -> Any:
        if (index, name) in self._under_way:
            missing[name] = "the driver does not answer"
            return None
        self._under_way[index, name] = time.monotonic()
        try:
            return call(*arguments)
        except (pynvml.NVMLError, UnicodeError) as error:
            missing[name] = _explained(error)
            return None
        finally:
            del self._under_way[index, name]


def _memory(handle: Any) -> Any:
    try:
        # As nvidia-smi shows it: without what the driver reserves.
        return pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2)
    except pynvml.NVMLError:
        return pynvml.nvmlDeviceGetMemoryInfo(handle)


def _process(user: Any) -> GpuProcess:
    found = procfs.stat(user.pid)
    return GpuProcess(user.pid, user.usedGpuMemory, *((procfs.owner(user.pid), found.name) if found else ()))


def _clock_reasons(handle: Any) -> Any:
    try:
        return pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
    except (pynvml.NVMLError, AttributeError):
        return pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)


def _explained(error: Exception) -> str:
    known = {
        pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: NO_DRIVER,
        pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded",
        pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "the NVIDIA driver and its library differ in version",
        pynvml.NVML_ERROR_NOT_SUPPORTED: "not supported",
        pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: "not supported by this driver",
        pynvml.NVML_ERROR_NO_PERMISSION: "no permission",
        pynvml.NVML_ERROR_GPU_IS_LOST: "the GPU is lost",
    }
    code = getattr(error, "value", None)
    return known.get(code) or f"NVML error {code}"
