"""NVML runs in a process of its own, because a wedged driver can block its caller unkillably."""

import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

from dstui.probes import exit_status, procfs
from dstui.recorder.helper_process import python_command
from dstui.records.events import Gpu, Sample
from dstui.rundir import codec

_STALE = 6.0


class GpuSampler:
    def __init__(self) -> None:
        command = python_command(__name__)
        self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, bufsize=0)
        self.id = procfs.identify(self._process.pid)
        assert self._process.stdout
        self._pipe = self._process.stdout
        os.set_blocking(self._pipe.fileno(), False)
        self._pending = b""
        self._latest = Sample(0, missing={"gpu": "not read yet"})
        self._heard = time.monotonic()
        self._closed = False

    def read(self) -> tuple[tuple[Gpu, ...], str | None]:
        """The latest readings, or why there are none."""
        while data := self._pipe.read(1 << 16):
            *lines, self._pending = (self._pending + data).split(b"\n")
            if lines and isinstance(sample := codec.decode(lines[-1]), Sample):
                self._latest, self._heard = sample, time.monotonic()
        self._closed = data == b""
        problem = self._latest.missing.get("gpu")
        if self._closed:
            return (), problem if self._latest.time and problem else "the process that reads NVML has died"
        if time.monotonic() - self._heard > _STALE:
            return (), "the driver does not answer"
        return self._latest.gpus, problem

    def wait(self, seconds: float) -> tuple[tuple[Gpu, ...], str | None]:
        """For the first readings."""
        if not select.select([self._pipe], [], [], max(0, seconds))[0]:
            return (), "the driver does not answer"
        return self.read()

    def close(self) -> None:
        exit_status.send_signal(self.id, signal.SIGKILL)


def main() -> None:
    from dstui.probes.nvml import NO_DRIVER, Nvml

    nvml = Nvml()
    with suppress(BrokenPipeError):
        while True:
            nvml.refresh()
            missing = {"gpu": nvml.problem} if nvml.problem else {}
            if nvml.gpus or missing:
                sample = Sample(time.time(), gpus=tuple(nvml.gpus.copy().values()), missing=missing)
                sys.stdout.buffer.write(codec.encode(sample))
                sys.stdout.flush()
            if nvml.problem == NO_DRIVER:
                break
            time.sleep(1)
    os._exit(0)  # a thread may be stuck in the driver
