"""This module samples the ranks of one host for a while: their stacks, their loader workers, cores and GPUs."""

import os
import re
import socket
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from dstui.job.command_lines import is_python
from dstui.probes import procfs, roles
from dstui.probes.core_use import CoreMeter, cpu_seconds
from dstui.probes.frame_table import FrameTable
from dstui.probes.stack_sampler import StackSampler
from dstui.records.events import Gpu, ProcessId, Sample
from dstui.records.profile import HostSamples, RankSamples

_RATE = 8  # samples a second
_HIGHEST_RATE = 20
_WANTED_SAMPLES = 150  # a short profile samples faster, to come near this
_WORKER_RATE = 4
_LOOKS_APART = 0.5  # seconds
_PATIENCE = 5.0  # seconds for the samplers' results
_SECONDS_PER_WORKER = 4  # workers end with each epoch, and starting a sampler costs as much as 30 samples
_GPU_MAPPING = re.compile(r"/dev/(?:nvidia-uvm|kfd|davinci)")


def sample_ranks(
    ranks: Sequence[tuple[int | None, int]],
    seconds: float,
    read_gpus: Callable[[], Sequence[Gpu]] = tuple,
    goes_on: Callable[[], bool] = lambda: True,
) -> HostSamples:
    """`ranks` holds pairs of a rank and its pid. Both functions are called twice a second, and must not block.

    It returns early when all ranks have ended, or `goes_on` says no. However it is left, no sampler stays.
    """
    began, start = time.time(), time.monotonic()
    end = start + seconds
    rate = min(_HIGHEST_RATE, max(_RATE, round(_WANTED_SAMPLES / seconds)))
    with ExitStack() as cleanup:
        followed = [_Rank(rank, _behind_a_wrapper(pid), seconds, rate, cleanup) for rank, pid in ranks]
        while sum(rank.look(end) for rank in followed) and time.monotonic() < end and goes_on():
            time.sleep(max(0, min(_LOOKS_APART, end - time.monotonic())))
            gpus = Sample(began, gpus=tuple(read_gpus()))
            for rank in followed:
                rank.note_gpu(gpus)
        took = time.monotonic() - start
        for rank in followed:
            rank.stop()
        table = FrameTable(next((rank.pid for rank in followed if not rank.ended), os.getpid()))
        deadline = time.monotonic() + _PATIENCE
        results = tuple(rank.result(table, took, deadline) for rank in followed)
    return HostSamples(
        socket.gethostname(),
        began,
        round(took, 2),
        results,
        tuple(table.frames),
        tuple(table.generators),
        os.cpu_count(),
        without_gradients=tuple(table.without_gradients),
    )


def _behind_a_wrapper(pid: int) -> int:
    return pid if is_python(roles.program(pid)) else roles.single_trainer(pid) or pid


class _Rank:
    def __init__(self, rank: int | None, pid: int, seconds: float, rate: int, cleanup: ExitStack) -> None:
        self.pid = pid
        self.ended = False
        self._rank = rank
        self._id = procfs.identify(pid)
        self._sampler = StackSampler(pid, seconds, rate)
        cleanup.callback(self._sampler.close)
        self._meter = CoreMeter(pid)
        self._workers = _Workers(pid, seconds, cleanup)
        self._uses_gpu = bool(_GPU_MAPPING.search(procfs.read(f"/proc/{pid}/maps") or ""))
        self._device = roles.device_of(procfs.environment(pid))
        self._gpu: int | None = None
        self._busy: list[int] = []

    def look(self, end: float) -> bool:
        """It returns whether the rank lives."""
        found = procfs.stat(self.pid)
        if not found or found.id != self._id or found.dead:
            self.ended = True
            return False
        self._meter.look(found.state)
        self._workers.look(end)
        return True

    def note_gpu(self, sample: Sample) -> None:
        self._uses_gpu = self._uses_gpu or sample.gpu_of(self.pid, None) is not None
        index = sample.gpu_of(self.pid, self._device) if self._uses_gpu and not self.ended else None
        for gpu in sample.gpus:
            if str(gpu.index) == index and gpu.busy is not None:
                self._gpu = gpu.index
                self._busy.append(gpu.busy)

    def stop(self) -> None:
        for sampler in (self._sampler, *self._workers.samplers.values()):
            sampler.stop()

    def result(self, table: FrameTable, seconds: float, deadline: float) -> RankSamples:
        stacks = table.add(self._sampler.result(deadline))
        of_workers = [sampler.result(deadline) for sampler in self._workers.samplers.values()]
        worker_cores = self._workers.cpu_seconds / seconds
        return RankSamples(
            self._rank,
            self.pid,
            stacks,
            self._sampler.problem,
            workers=self._workers.most,
            worker_stacks=tuple(table.add(sampled) for sampled in of_workers if sampled),
            worker_cores=round(worker_cores, 2) if self._workers.most else None,
            cores=self._meter.result(worker_cores),
            uses_gpu=self._uses_gpu,
            gpu=self._gpu,
            gpu_busy=round(statistics.mean(self._busy) / 100, 3) if self._busy else None,
            ended=self.ended,
        )


class _Workers:
    """A loader's workers all do the same. So the oldest and the newest are sampled, which may serve two loaders."""

    def __init__(self, parent: int, seconds: float, cleanup: ExitStack) -> None:
        self.samplers: dict[ProcessId, StackSampler] = {}
        self.most = 0
        self._parent = parent
        self._cleanup = cleanup
        self._most_samplers = 2 + seconds // _SECONDS_PER_WORKER
        self._cpu: dict[ProcessId, tuple[float, float]] = {}  # the first and the latest reading

    @property
    def cpu_seconds(self) -> float:
        return sum(latest - first for first, latest in self._cpu.values())

    def look(self, end: float) -> None:
        workers = sorted(self._find(), key=lambda worker: (worker.born, worker.pid))
        self.most = max(self.most, len(workers))
        for worker in workers:
            if (used := cpu_seconds(worker.pid)) is not None:
                self._cpu[worker] = self._cpu.get(worker, (used, used))[0], used
        left = end - time.monotonic()
        for worker in (*workers[:1], *workers[-1:]):
            if worker not in self.samplers and len(self.samplers) < self._most_samplers and left > _LOOKS_APART:
                sampler = self.samplers[worker] = StackSampler(worker.pid, left, _WORKER_RATE)
                self._cleanup.callback(sampler.close)

    def _find(self) -> list[ProcessId]:
        """An older torch gives them no name, and then they are only forks of the rank."""
        children = [found for pid in procfs.children_lookup()(self._parent) if (found := procfs.stat(pid))]
        children = [child for child in children if not child.dead]
        if named := [child.id for child in children if roles.is_loader_worker(child)]:
            return named
        return [child.id for child in children if child.id in self._cpu or self._may_load(child)]

    def _may_load(self, child: procfs.Stat) -> bool:
        argv = procfs.argv(child.id.pid)
        is_helper = re.search("resource_tracker|forkserver", "".join(argv)) or roles.is_further_rank(child)
        return not is_helper and roles.is_worker(argv, procfs.argv(self._parent))
