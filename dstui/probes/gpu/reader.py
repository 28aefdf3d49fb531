"""This module reads any vendor's GPUs so that a call that fails or blocks costs only its own reading."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from dstui.probes.gpu.vendor import NO_ANSWER, START_PATIENCE, Driver, Problem, Vendor
from dstui.records.events import STATE, Gpu, Sample, worst_of_one_gpu
from dstui.records.rates import sums

_DEADLINE = 2.0  # seconds for one call
_NO_GPU = Problem("no_gpu", "the driver lists no GPU")


class GpuReader:
    """It asks every vendor that has a driver here, until one of them finds a GPU."""

    def __init__(self, vendors: Iterable[Vendor]) -> None:
        self._readers = [_VendorReader(vendor) for vendor in vendors]

    def read(self) -> Sample | None:
        """It returns None while the driver starts, and until each GPU has been asked once."""
        for reader in self._readers:
            reader.refresh()
            if reader.gpus:
                self._readers = [reader]
                return reader.sample()
        installed = [reader for reader in self._readers if not reader.has_no_driver]
        if installed:
            self._readers = installed
            return installed[0].sample()
        why = "; ".join(reader.problem.text for reader in self._readers if reader.problem and reader.problem.text)
        return Sample(time.time(), missing={"gpu": why}, gpu_problem="no_driver")


class _VendorReader:
    """It reads in a thread that is left behind when a call blocks. That call is skipped until it returns."""

    def __init__(self, vendor: Vendor) -> None:
        self.gpus: dict[int, Gpu] = {}
        self.problem: Problem | None = None
        self._vendor = vendor
        self._driver = vendor.driver()
        self._has_started = False
        self._patient_until = time.monotonic() + START_PATIENCE
        self._listed = 0  # the number of GPUs
        self._calls: dict[int | None, _GuardedCalls] = {}  # by the GPU's index; None is for the driver as a whole
        self._sweeper: threading.Thread | None = None

    @property
    def has_no_driver(self) -> bool:
        return self.problem is not None and self.problem.kind == "no_driver"

    def sample(self) -> Sample | None:
        gpus, problem = tuple(self.gpus.copy().values()), self.problem
        rates = sums(rate for gpu in gpus for rate in gpu.rates)
        gpus = tuple(replace(gpu, rates=()) for gpu in gpus)
        sample = Sample(time.time(), gpus=gpus, gpu_vendor=self._vendor.name, rates=rates)
        if problem:
            return replace(sample, missing={"gpu": problem.text}, gpu_problem=problem.kind)
        return sample if gpus and len(gpus) >= self._listed else None

    def refresh(self) -> None:
        """While a GPU or the driver has given no answer at all, a blocked call is passed over at once."""
        self._sweep_until_blocked()
        while self._sweeper and self._sweeper.is_alive() and not self.sample():
            self._sweep_until_blocked()

    def _sweep_until_blocked(self) -> None:
        started = time.monotonic()
        sweeper = self._sweeper = threading.Thread(target=self._sweep, daemon=True)
        sweeper.start()
        while sweeper.is_alive():
            sweeper.join(0.25)
            if any(calls.has_blocked_since(started) for calls in list(self._calls.values())):
                return

    def _sweep(self) -> None:
        count = self._listed = self._count()
        if not count:
            self.gpus = {}
        for index in range(count):
            gpu = self._read_gpu(index)
            if self._sweeper is not threading.current_thread():
                return  # it was left behind, and its readings are old
            self.gpus[index] = gpu

    def _count(self) -> int:
        calls = self._new_calls(None)
        if not self._has_started:
            calls.once("start", self._driver.start)
            self._has_started = not calls.problems
        count: int | None = calls.get("count", self._driver.count) if self._has_started else None
        self.problem = None if count else next(iter(calls.problems.values()), _NO_GPU)
        return count or 0

    def _read_gpu(self, index: int) -> Gpu:
        calls = self._new_calls(index)
        gpu = self._driver.read(index, calls)
        if not calls.problems:
            return gpu
        problems = calls.problems.items()
        missing = {STATE if problem.kind == "faulty" else reading: problem.text for reading, problem in problems}
        kind = worst_of_one_gpu([problem.kind for problem in calls.problems.values()])
        return replace(gpu, missing=missing, problem=kind)

    def _new_calls(self, index: int | None) -> "_GuardedCalls":
        calls = self._calls[index] = _GuardedCalls(self._driver, self._calls.get(index), self._patient_until)
        return calls


class _GuardedCalls:
    """These are one sweep's calls about one GPU. They know which calls of earlier sweeps still block."""

    def __init__(self, driver: Driver, earlier: "_GuardedCalls | None", patient_until: float) -> None:
        self.problems: dict[str, Problem] = {}
        self._driver = driver
        self._patient_until = patient_until
        # Each call has the time when it began, and that when it is overdue.
        self._under_way: dict[str, tuple[float, float]] = earlier._under_way if earlier else {}
        self._fixed: dict[str, Any] = earlier._fixed if earlier else {}

    def has_blocked_since(self, started: float) -> bool:
        now = time.monotonic()
        return any(started <= began and overdue < now for began, overdue in list(self._under_way.values()))

    def get(self, reading: str, call: Callable[..., Any], *arguments: Any, optional: bool = False) -> Any:
        return self._call(reading, call, arguments, optional, patient_until=0)

    def _call(
        self, reading: str, call: Callable[..., Any], arguments: tuple[Any, ...], optional: bool, patient_until: float
    ) -> Any:
        if reading in self._under_way:
            if not optional:
                self.report(reading, NO_ANSWER)
            return None
        now = time.monotonic()
        self._under_way[reading] = now, max(now + _DEADLINE, patient_until)
        try:
            return call(*arguments)
        except Exception as error:  # each library has errors of its own
            if not optional:
                self.report(reading, self._driver.explain(error))
            return None
        finally:
            del self._under_way[reading]

    def once(self, reading: str, call: Callable[..., Any], *arguments: Any, optional: bool = False) -> Any:
        if self._fixed.get(reading) is None:
            self._fixed[reading] = self._call(reading, call, arguments, optional, self._patient_until)
        return self._fixed[reading]

    def report(self, reading: str, problem: Problem) -> None:
        self.problems[reading] = problem
