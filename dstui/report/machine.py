"""This module gives the hardware and the limits that a recording shows."""

from collections import Counter

from dstui.common import words
from dstui.diagnose.verdict import Verdict
from dstui.job.clients import client_in
from dstui.records.events import Gpu, Sample, Seen
from dstui.records.gauges import MEMORY, SHM
from dstui.records.history import highest
from dstui.records.rates import RATES
from dstui.records.recording import Recording
from dstui.rundir.liveness import is_local


def measured_the_job(recording: Recording, verdict: Verdict) -> bool:
    """It is false for `dstui -- ssh ...` and the like, whose recording is of another machine or container."""
    launch = verdict.launch
    if launch.ranks:
        return True
    has_a_client = any(client_in(process.seen.argv) for process in recording.processes)
    return not (launch.reports or launch.layout or has_a_client)


def local_process(recording: Recording, verdict: Verdict) -> Seen | None:
    """It returns a process that trained, if its paths mean the same here."""
    process = next(iter(verdict.launch.ranks), verdict.launch.solo)
    if not process or not is_local(recording) or process.seen.inner_pid not in (None, process.pid):
        return None
    return process.seen


def last_sample(recording: Recording, verdict: Verdict) -> Sample:
    samples = verdict.ending.lead_up if verdict.ending and verdict.ending.lead_up else recording.samples
    return samples[-1] if samples else Sample(recording.last_time)


def total_of(gauge: str, recording: Recording, verdict: Verdict) -> int | None:
    held = verdict.ending.reading(gauge) if verdict.ending else None
    usage = held or last_sample(recording, verdict).usage(gauge)
    return usage.total if usage else None


def hardware(recording: Recording, verdict: Verdict) -> dict[str, str | None]:
    kinds = Counter(_model_of(gpu) for gpu in last_sample(recording, verdict).gpus)
    return {
        "Host": recording.started.host,
        "GPUs": "; ".join(f"{count} x {kind}" for kind, count in kinds.items()),
        "Host memory": None if _is_limited(recording) else _size(total_of(MEMORY, recording, verdict)),
        "Runs in": recording.placed.environment if recording.placed else None,
    }


def limits(recording: Recording, verdict: Verdict) -> dict[str, str | None]:
    files = ("unlimited" if limit < 0 else str(limit) for limit in recording.context.open_files)
    found = {
        "Memory (cgroup)": _size(total_of(MEMORY, recording, verdict)) if _is_limited(recording) else None,
        "/dev/shm": _size(total_of(SHM, recording, verdict)),
        "Open files": ", ".join(f"{limit} {kind}" for limit, kind in zip(files, ("soft", "hard"), strict=False)),
    }
    disks = last_sample(recording, verdict).disks
    return found | {f"Disk at {disk.path}": f"{words.share(disk.free, disk.total)} free" for disk in disks}


def rates(recording: Recording) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for kind in RATES:
        if history := recording.rates.get(kind.name):
            mean, most = words.size(history.mean()), words.size(highest(history.means()) or 0)
            found[kind.label] = f"{mean}/s in the mean and up to {most}/s, {kind.inward} and {kind.outward} together"
    return found


def _model_of(gpu: Gpu) -> str:
    name = gpu.name or "GPU"
    return f"{name}, {words.size(gpu.total)}" if gpu.total else name


def _is_limited(recording: Recording) -> bool:
    return bool(recording.placed and recording.placed.cgroup)


def _size(value: int | None) -> str | None:
    return words.size(value) if value else None
