"""This module samples the ranks of this host: for a profile that is taken here, or on another host's request."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from dstui.probes import procfs
from dstui.probes.machine_meter import MachineMeter
from dstui.probes.sampling import sample_ranks
from dstui.recorder.gpu_sampler import GpuSampler
from dstui.records.machine import Port
from dstui.records.profile import MOST_SECONDS, HostSamples
from dstui.records.recording import Recording
from dstui.views.rank_rows import live_ranks

_TO_CLEAN_UP = 1.0  # seconds


def running_ranks(recording: Recording) -> tuple[tuple[int | None, int], ...]:
    """The recording may lag, and a pid may have gone to another process since."""
    alive = {process.pid for process in recording.unfinished if procfs.alive(process.seen.process)}
    return tuple((rank, pid) for rank, pid in live_ranks(recording) if pid in alive)


def sample_host(
    ranks: Sequence[tuple[int | None, int]],
    seconds: float,
    goes_on: Callable[[], bool] = lambda: True,
    recorded_ports: Sequence[Port] = (),
) -> HostSamples:
    """It reads the GPUs beside the ranks, in a process of their own."""
    machine = MachineMeter([pid for _, pid in ranks], recorded_ports)
    gpus = GpuSampler()
    try:
        samples = sample_ranks(ranks, seconds, lambda: machine.note(gpus.read().gpus), goes_on)
    finally:
        gpus.close()
    return replace(samples, machine=machine.result())


class Sampler:
    """It answers requests in a thread. One that comes while it samples shares that answer."""

    def __init__(self, answer: Callable[[HostSamples], None]) -> None:
        self._answer = answer
        self._thread: threading.Thread | None = None
        self._is_open = True

    def start(self, recording: Recording, seconds: float) -> None:
        if self._thread and self._thread.is_alive():
            return
        arguments = running_ranks(recording), min(MOST_SECONDS, max(1, seconds)), tuple(recording.ports.values())
        self._thread = threading.Thread(target=self._sample, args=arguments, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_open = False
        if self._thread:
            self._thread.join(_TO_CLEAN_UP)

    def _sample(self, ranks: Sequence[tuple[int | None, int]], seconds: float, ports: Sequence[Port]) -> None:
        with suppress(OSError):
            self._answer(sample_host(ranks, seconds, lambda: self._is_open, ports))
