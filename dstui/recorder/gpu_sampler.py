"""GPUs are read in a process of their own, because a wedged driver can block its caller unkillably."""

import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple

from dstui.probes import exit_status, procfs
from dstui.probes.gpu.registry import VENDORS
from dstui.probes.gpu.vendor import NO_ANSWER, START_PATIENCE, STILL_STARTING, Problem
from dstui.recorder.helper_process import python_command
from dstui.records.events import Gpu, Rate, Sample
from dstui.rundir import codec

_STALE = 6.0
FIRST_READING = START_PATIENCE + 1  # seconds


class GpuReadings(NamedTuple):
    gpus: tuple[Gpu, ...]
    problem: Problem | None  # why there are none
    vendor: str


class GpuSampler:
    def __init__(self) -> None:
        command = python_command(__name__)
        self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, bufsize=0)
        self.id = procfs.identify(self._process.pid)
        assert self._process.stdout
        self._pipe = self._process.stdout
        os.set_blocking(self._pipe.fileno(), False)
        self._pending = b""
        self._latest = Sample(0, missing={"gpu": STILL_STARTING.text}, gpu_problem=STILL_STARTING.kind)
        self._heard = time.monotonic()

    def read(self) -> GpuReadings:
        while data := self._pipe.read(1 << 16):
            *lines, self._pending = (self._pending + data).split(b"\n")
            if lines and isinstance(sample := codec.decode(lines[-1]), Sample):
                self._latest = sample
                self._heard = time.monotonic()
        latest = self._latest
        problem = Problem(latest.gpu_problem, latest.missing["gpu"]) if latest.gpu_problem else None
        if data == b"":  # the process has ended
            if not latest.time or not problem:
                problem = Problem("other", f"the process that reads {VENDORS[latest.gpu_vendor].library} has died")
            return self._no_readings(problem)
        if time.monotonic() - self._heard > (_STALE if latest.time else FIRST_READING):
            return self._no_readings(NO_ANSWER)
        return GpuReadings(latest.gpus, problem, latest.gpu_vendor)

    def rates(self) -> tuple[Rate, ...]:
        """They belong to the last readings."""
        return self._latest.rates

    def wait(self, seconds: float) -> GpuReadings:
        """It waits for the first readings."""
        select.select([self._pipe], [], [], max(0, seconds))
        return self.read()

    def close(self) -> None:
        exit_status.send_signal(self.id, signal.SIGKILL)

    def _no_readings(self, problem: Problem) -> GpuReadings:
        return GpuReadings((), problem, self._latest.gpu_vendor)


def main() -> None:
    from dstui.probes.gpu.reader import GpuReader

    reader = GpuReader(VENDORS.values())
    with suppress(BrokenPipeError):
        while True:
            if sample := reader.read():
                sys.stdout.buffer.write(codec.encode(sample))
                sys.stdout.flush()
                if sample.has_no_gpu_driver:
                    break
            time.sleep(1)
    os._exit(0)  # a thread may be stuck in the driver
