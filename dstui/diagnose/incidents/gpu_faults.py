"""This module finds the faults that a host's GPUs showed during a launch, and the ranks that were on them."""

from collections.abc import Sequence

from dstui.common.xids import XidLine, read_xid_line, xid_of
from dstui.diagnose import thresholds
from dstui.diagnose.incidents.incident import GpuFault
from dstui.diagnose.launches.launch import Launch
from dstui.records.events import KernelLine, Sample
from dstui.records.gpu_signs import GpuSign
from dstui.records.recording import Process, Recording


def gpu_faults(recording: Recording, launch: Launch) -> list[GpuFault]:
    """They come earliest first. One that NVML has placed on a GPU that the job does not use is left out."""
    processes = processes_of(recording, launch)
    if not processes:
        return []
    signs = recording.gpu_signs.all
    lines = [(line, read) for line in recording.kernel_lines if (read := read_xid_line(line.text))]
    faults = [_by_a_sign(sign, recording, processes) for sign in signs if _is_of_the_hardware(sign, lines)]
    for line, read in _first_of_each_burst(lines):
        if xid_of(read.code, line.text).kind == "hardware":
            faults.append(_by_a_line(line, read, signs, recording, processes))
    began = min(process.seen.began or process.seen.time for process in processes)
    ours = [fault for fault in faults if fault.time >= began and (fault.processes or fault.index is None)]
    return sorted(ours, key=lambda fault: fault.time)


def processes_of(recording: Recording, launch: Launch) -> list[Process]:
    """A job without ranks may use its GPU from any of its programs."""
    if launch.ranks:
        return list(launch.ranks)
    return [*filter(None, [launch.solo or recording.job]), *recording.programs]


def gpu_of(process: Process, sample: Sample) -> int | None:
    """NVML may number the process as its container does."""
    pids = [user.pid for gpu in sample.gpus for user in gpu.processes or () if process.has_pid(user.pid)]
    index = sample.gpu_of(pids[0] if pids else process.pid, process.seen.device)
    return None if index is None else int(index)


def _is_of_the_hardware(sign: GpuSign, lines: Sequence[tuple[KernelLine, XidLine]]) -> bool:
    """The kernel's line may say that the error was not fatal."""
    if sign.kind != "xid":
        return True
    texts = [line.text for line, read in lines if read.code == sign.number and _are_together(line, sign)]
    xids = [xid_of(sign.number, text) for text in texts] or [xid_of(sign.number)]
    return any(xid.kind == "hardware" for xid in xids)


def _are_together(line: KernelLine, sign: GpuSign) -> bool:
    return abs(line.time - sign.time) <= thresholds.GPU_FAULT_SEEN_LATE


def _first_of_each_burst(lines: Sequence[tuple[KernelLine, XidLine]]) -> list[tuple[KernelLine, XidLine]]:
    kept: dict[object, tuple[KernelLine, XidLine]] = {}
    for line, read in lines:
        burst = line.time // thresholds.GPU_FAULT_SEEN_LATE
        kept.setdefault((read, xid_of(read.code, line.text).kind, burst), (line, read))
    return list(kept.values())


def _by_a_sign(sign: GpuSign, recording: Recording, processes: list[Process]) -> GpuFault:
    on_it = _on(sign.index, sign.before, recording, processes)
    return GpuFault(recording, sign.time, sign.kind, sign.number, sign.before, sign.index, on_it)


def _by_a_line(
    line: KernelLine, read: XidLine, signs: list[GpuSign], recording: Recording, processes: list[Process]
) -> GpuFault:
    """The line names a PCI address, which no sample has. NVML's signs or the line's pid tell which GPU that is."""
    sample = next(reversed(recording.samples_before(line.time) or recording.samples[:1]), Sample(0))
    if sign := _sign_for(line, read, signs):
        sample, index = sign.before, sign.index
        on_it = _on(index, sample, recording, processes)
        return GpuFault(recording, line.time, "xid", read.code, sample, index, on_it, line)
    named = tuple(process for process in processes if process.pid == read.pid)
    placed = gpu_of(named[0], sample) if named else None
    return GpuFault(recording, line.time, "xid", read.code, sample, placed, named, line)


def _sign_for(line: KernelLine, read: XidLine, signs: list[GpuSign]) -> GpuSign | None:
    near = [sign for sign in signs if _are_together(line, sign)]
    same = [sign for sign in near if (sign.kind, sign.number) == ("xid", read.code)]
    return next(iter(same or [sign for sign in near if sign.kind != "xid"]), None)


def _on(index: int, sample: Sample, recording: Recording, processes: list[Process]) -> tuple[Process, ...]:
    on_it = tuple(process for process in processes if gpu_of(process, sample) == index)
    is_placed = any(gpu_of(process, sample) is not None for process in processes)
    is_the_only_one = len(sample.gpus) == 1 or recording.visible_gpus(sample) == [index]
    if not is_placed and is_the_only_one:  # as for a plain script in a container
        return tuple(processes[:1])
    return on_it
