"""This module reads NVIDIA's GPUs. It is the one place that calls NVML."""

import struct
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from dstui.common.words import KIB
from dstui.probes import clock
from dstui.probes.gpu.vendor import Calls, Problem, Vendor, gpu_process
from dstui.records.events import Gpu, GpuProcess, GpuSlice, Rate
from dstui.records.rates import NVLINK, PCIE, Counters, rate_between

_UNCORRECTED = 1
_VOLATILE = 0
_MOST_XIDS = 16  # in one reading
_XID_BURST = 10  # seconds in which the repeats of an Xid count as one
_ALL_LINKS = 0xFFFFFFFF  # as a field's scope
_RATES_PAUSE = 10.0  # seconds; each of the two questions about PCIe blocks for 20 ms
_FIRST_RATES_PAUSE = 0.5
# Running at the power cap is normal under load, so it is not among them.
_THROTTLES = {0x08: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_WDDM = 0  # the driver model under WSL
_NOT_AVAILABLE = 2**64 - 1
_PID_AND_MEMORY = struct.Struct("IQ")  # every version of a process's entry begins so
_LONGEST_ENTRY = 32  # bytes
_MOST_TRIES = 3
_UNSUPPORTED = Problem("other", "not supported")
_NO_PERMISSION = Problem("other", "no permission")
_UNKNOWN_ERROR = Problem("query_failed", "unknown error")
# Healthy GPUs give an unknown error for some queries, but not for their handle or their memory.
_IN_A_VITAL_CALL = {_UNKNOWN_ERROR: Problem("faulty", _UNKNOWN_ERROR.text)}
_IN_OPENING = _IN_A_VITAL_CALL | {_NO_PERMISSION: Problem("forbidden", _NO_PERMISSION.text)}
_PROBLEMS = {
    "NVML_ERROR_LIBRARY_NOT_FOUND": Problem("no_driver", "no NVIDIA driver here (libnvidia-ml.so.1 not found)"),
    "NVML_ERROR_DRIVER_NOT_LOADED": Problem("not_loaded", "the NVIDIA driver is not loaded"),
    "NVML_ERROR_LIB_RM_VERSION_MISMATCH": Problem(
        "version_mismatch", "the NVIDIA driver and its library differ in version"
    ),
    "NVML_ERROR_NOT_SUPPORTED": _UNSUPPORTED,
    "NVML_ERROR_NOT_FOUND": _UNSUPPORTED,
    "NVML_ERROR_NO_DATA": _UNSUPPORTED,
    "NVML_ERROR_INVALID_ARGUMENT": _UNSUPPORTED,
    "NVML_ERROR_VGPU_ECC_NOT_SUPPORTED": _UNSUPPORTED,
    "NVML_ERROR_FUNCTION_NOT_FOUND": Problem("other", "not supported by this driver"),
    "NVML_ERROR_DEPRECATED": Problem("other", "not supported by this driver"),
    "NVML_ERROR_NO_PERMISSION": _NO_PERMISSION,
    "NVML_ERROR_OPERATING_SYSTEM": _NO_PERMISSION,  # a cgroup blocks the device
    "NVML_ERROR_GPU_IS_LOST": Problem("lost", "the GPU is lost"),
    "NVML_ERROR_RESET_REQUIRED": Problem("faulty", "reset required"),
    "NVML_ERROR_IRQ_ISSUE": Problem("faulty", "trouble with interrupts"),
    "NVML_ERROR_INSUFFICIENT_POWER": Problem("faulty", "power cables not attached properly"),
    "NVML_ERROR_CORRUPTED_INFOROM": Problem("query_failed", "corrupted infoROM"),
    "NVML_ERROR_UNKNOWN": _UNKNOWN_ERROR,
}


class _Explained(Exception):
    """This error means something particular in the call that has raised it."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


class _Holdings(NamedTuple):
    used: int | None = None
    total: int | None = None
    processes: tuple[GpuProcess, ...] | None = None
    is_unified: bool = False
    slices: tuple[GpuSlice, ...] | None = None


class Nvml:
    def __init__(self) -> None:
        import pynvml

        self._nvml = pynvml
        self._problems = {
            getattr(pynvml, name): problem for name, problem in _PROBLEMS.items() if hasattr(pynvml, name)
        }
        self._library: Any = None
        self._is_wsl = False
        self._event_sets: dict[int, Any] = {}
        self._xids: dict[int, dict[int, int]] = {}  # by GPU and code: when its latest burst began
        self._rates: dict[int, tuple[Rate, ...]] = {}
        self._rates_due: dict[int, float] = {}
        self._nvlink_counters: dict[int, tuple[float, Counters]] = {}  # each with its time

    def start(self) -> None:
        self._nvml.nvmlInit()
        import ctypes

        # The binding knows only the newest version of some calls.
        self._library = ctypes.CDLL("libnvidia-ml.so.1")

    def count(self) -> int:
        return int(self._nvml.nvmlDeviceGetCount())

    def explain(self, error: Exception) -> Problem:
        if isinstance(error, _Explained):
            return error.problem
        problem = self._problem_of(error)
        return _UNSUPPORTED if self._is_wsl and problem == _UNKNOWN_ERROR else problem

    def _problem_of(self, error: Exception) -> Problem:
        code = getattr(error, "value", None)
        if code is None:  # the binding's own, such as a name that it cannot decode
            return Problem("other", f"cannot be read ({type(error).__name__})")
        return self._problems.get(code) or Problem("query_failed", f"NVML error {code}")

    def _meaning(self, meanings: dict[Problem, Problem], call: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return call(*arguments)
        except self._nvml.NVMLError as error:
            problem = self._problem_of(error)
            raise _Explained(meanings.get(problem, problem)) from error

    def _if_supported(self, call: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return call(*arguments)
        except self._nvml.NVMLError as error:
            if self.explain(error).kind == "other":
                return None
            raise

    def read(self, index: int, calls: Calls) -> Gpu:
        nvml = self._nvml
        handle = calls.once("memory", self._meaning, _IN_OPENING, nvml.nvmlDeviceGetHandleByIndex, index)
        if handle is None:
            return Gpu(index)
        self._is_wsl |= bool(calls.once("driver model", self._has_windows_driver, handle, optional=True))
        is_split = calls.once("mig", self._is_split, handle, optional=True)
        holdings = self._of_slices(handle, calls) if is_split else self._of_whole(handle, calls)
        rates = calls.get("utilisation", nvml.nvmlDeviceGetUtilizationRates, handle)
        celsius = calls.get("temperature", nvml.nvmlDeviceGetTemperature, handle, 0)
        milliwatts = calls.get("power", nvml.nvmlDeviceGetPowerUsage, handle)
        # Many GPUs have none of these, which is not worth a word.
        ecc_errors = calls.get(
            "ecc", self._if_supported, nvml.nvmlDeviceGetTotalEccErrors, handle, _UNCORRECTED, _VOLATILE
        )
        remapped = calls.get("rows", self._if_supported, nvml.nvmlDeviceGetRemappedRows, handle)
        _, _, is_pending, has_failed = remapped or (0, 0, False, False)
        clock_reasons = calls.get("clocks", self._clock_reasons, handle, optional=True)
        limit = calls.get("power limit", nvml.nvmlDeviceGetEnforcedPowerLimit, handle, optional=True)
        calls.get("xids", self._collect_xids, index, handle, optional=True)
        xids = self._xids.get(index, {}).copy()
        return Gpu(
            index,
            name=calls.once("name", nvml.nvmlDeviceGetName, handle, optional=True),
            uuid=calls.once("uuid", nvml.nvmlDeviceGetUUID, handle, optional=True),
            used=holdings.used,
            total=holdings.total,
            busy=rates.gpu if rates else None,
            celsius=celsius,
            watts=None if milliwatts is None else round(milliwatts / 1000),
            processes=holdings.processes,
            ecc_errors=ecc_errors or 0,
            needs_reset=bool(is_pending),
            throttles=_throttles(clock_reasons or 0),
            xids=tuple(xids),
            xid_times=tuple(xids.values()),
            power_limit=round(limit / 1000) if limit else None,
            rates=self._latest_rates(index, handle, calls),
            is_unified=holdings.is_unified,
            remap_failed=bool(has_failed),
            slices=holdings.slices,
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

    def _has_windows_driver(self, handle: Any) -> bool:
        import ctypes

        current, pending = ctypes.c_uint(), ctypes.c_uint()
        ask = getattr(self._library, "nvmlDeviceGetDriverModel", None)
        return bool(ask and not ask(handle, ctypes.byref(current), ctypes.byref(pending)) and current.value == _WDDM)

    def _is_split(self, handle: Any) -> bool:
        modes = self._if_supported(self._nvml.nvmlDeviceGetMigMode, handle)
        return bool(modes and modes[0] == self._nvml.NVML_DEVICE_MIG_ENABLE)

    def _of_whole(self, handle: Any, calls: Calls) -> _Holdings:
        memory = calls.get("memory", self._meaning, _IN_A_VITAL_CALL, self._own_memory, handle)
        processes = calls.get("processes", self._processes, handle)
        if memory is None:
            return _Holdings(processes=processes)
        used, total = memory
        if total:
            return _Holdings(used, total, processes)
        calls.report("memory", _UNSUPPORTED if self._is_wsl else Problem("other", "shares the host's memory"))
        return _Holdings(processes=processes, is_unified=not self._is_wsl)

    def _own_memory(self, handle: Any) -> tuple[int, int]:
        """It returns what is used and the total. A GPU that has none refuses, or answers with a total of 0."""
        try:
            memory = self._memory(handle)
        except self._nvml.NVMLError_NotSupported:
            return 0, 0
        return memory.used, memory.total

    def _of_slices(self, handle: Any, calls: Calls) -> _Holdings:
        """The whole GPU's memory and processes need privileges, and a container may see only one slice."""
        holdings: _Holdings | None = calls.get("memory", self._meaning, _IN_A_VITAL_CALL, self._slices, handle)
        if holdings and not holdings.slices:
            calls.report("memory", Problem("other", "MIG is on, and there is no slice"))
        return holdings or _Holdings()

    def _slices(self, handle: Any) -> _Holdings:
        nvml = self._nvml
        slices: list[GpuSlice] = []
        processes: tuple[GpuProcess, ...] = ()
        for place in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
            part = self._if_supported(nvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, place)
            if part is None:
                continue
            memory = self._memory(part)
            users = self._if_supported(self._processes, part) or ()
            name, pids = self._if_supported(nvml.nvmlDeviceGetName, part), tuple(user.pid for user in users)
            slices.append(GpuSlice(nvml.nvmlDeviceGetUUID(part), name, memory.used, memory.total, pids))
            processes += users
        if not slices:
            return _Holdings(slices=())
        used, total = sum(part.used or 0 for part in slices), sum(part.total or 0 for part in slices)
        return _Holdings(used, total, processes, slices=tuple(slices))

    def _processes(self, handle: Any) -> tuple[GpuProcess, ...]:
        import ctypes

        call, entry_size = self._process_list
        count, code = ctypes.c_uint(), self._nvml.NVML_ERROR_INSUFFICIENT_SIZE
        for _ in range(_MOST_TRIES):  # the list may grow between two of them
            count.value = 2 * count.value + 16
            entries = ctypes.create_string_buffer(count.value * _LONGEST_ENTRY)
            code = call(handle, ctypes.byref(count), entries)
            if code != self._nvml.NVML_ERROR_INSUFFICIENT_SIZE:
                break
        if code:
            raise self._nvml.NVMLError(code)
        return tuple(_process(*_PID_AND_MEMORY.unpack_from(entries, n * entry_size)) for n in range(count.value))

    @cached_property
    def _process_list(self) -> tuple[Callable[..., int], int]:
        """It is this driver's call, and the size of its entry for one process."""
        library = self._library
        if hasattr(library, "nvmlDeviceGetComputeRunningProcesses_v3"):
            # The first 535 drivers lengthened the entry under the same name. Later ones have a call for that detail.
            has_field = hasattr(library, "nvmlDeviceGetConfComputeMemSizeInfo")
            is_longer = has_field and not hasattr(library, "nvmlDeviceGetRunningProcessDetailList")
            return library.nvmlDeviceGetComputeRunningProcesses_v3, _LONGEST_ENTRY if is_longer else 24
        if hasattr(library, "nvmlDeviceGetComputeRunningProcesses_v2"):
            return library.nvmlDeviceGetComputeRunningProcesses_v2, 24
        return library.nvmlDeviceGetComputeRunningProcesses, _PID_AND_MEMORY.size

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
        xids = self._xids.setdefault(index, {})
        for _ in range(_MOST_XIDS):  # it ends with a timeout error
            code = int(nvml.nvmlEventSetWait(self._event_sets[index], 0).eventData)
            now = int(clock.now())
            if code not in xids or now - xids[code] >= _XID_BURST:
                xids[code] = now


def _process(pid: int, memory: int) -> GpuProcess:
    return gpu_process(pid, None if memory == _NOT_AVAILABLE else memory)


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
