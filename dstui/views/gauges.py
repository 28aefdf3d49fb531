"""This module makes the gauges of a snapshot: live, or held at the moment of the failure."""

from dstui.common import words
from dstui.common.frozen import replace
from dstui.diagnose.failure import Failure
from dstui.records.events import Gpu, Sample, Usage
from dstui.records.gauges import GAUGES, MEMORY, GaugeKind, gpu_gauge
from dstui.records.history import highest
from dstui.records.recording import Recording
from dstui.views.activity import cpu_activity, gpu_activities
from dstui.views.snapshot import Gauge

_NOT_RECORDED = "not recorded"


def gauges_of(
    recording: Recording, sample: Sample, failure: Failure | None, cause: str | None, at: float | None
) -> tuple[list[Gauge], list[str]]:
    """It returns the gauges, and notes on what has none. `at` is the time cursor."""
    gauges = []
    until = failure.time if failure else None
    for kind in GAUGES:
        gauge = _host_gauge(kind, _shown_usage(kind.name, sample, failure, at), sample, recording)
        if kind.name == MEMORY:
            gauge = replace(gauge, activity=cpu_activity(recording, sample, until))
        if cause and cause == kind.cause:
            gauge = replace(gauge, blamed=True)
        gauges.append(_with_history(gauge, kind.name, recording, failure, at))
    blamed_gpus = _blamed_gpus(sample, failure, cause)
    activities = gpu_activities(recording, sample, until)
    for gpu in sample.gpus:
        gauge = Gauge(
            f"GPU {gpu.index}",
            gpu.used,
            gpu.total,
            detail=_why_no_memory(gpu) if gpu.used is None else _trouble(gpu),
            is_gpu=True,
            has_trouble=gpu.used is not None and bool(gpu.throttles or gpu.ecc_errors or gpu.xids),
            blamed=str(gpu.index) in blamed_gpus,
            others=_used_by_others(gpu, sample, recording),
            activity=activities[gpu.index],
        )
        gauges.append(_with_history(gauge, gpu_gauge(gpu.index), recording, failure, at))
    if not sample.gpus:
        gauges.append(Gauge("GPU", detail=sample.missing.get("gpu", _NOT_RECORDED)))
    return gauges, _notes(sample)


def _shown_usage(name: str, sample: Sample, failure: Failure | None, at: float | None) -> Usage | None:
    """A gauge that is held, at the failure or at the cursor, shows its peak."""
    held = None
    if at:
        held = sample.usage(name)
    elif failure and failure.ending and at is None:
        held = failure.ending.reading(name)
    if held:
        return Usage(held.peak, held.total, held.peak)
    return sample.usage(name)


def _host_gauge(kind: GaugeKind, usage: Usage | None, sample: Sample, recording: Recording) -> Gauge:
    if not usage:
        return Gauge(kind.label, detail=sample.missing.get(kind.name, _NOT_RECORDED))
    is_limited = kind.follows_cgroup and recording.placed and recording.placed.cgroup
    return Gauge(kind.label, usage.used, usage.total, detail="cgroup limit" if is_limited else "")


def _blamed_gpus(sample: Sample, failure: Failure | None, cause: str | None) -> set[str | None]:
    if not failure or cause != "gpu_oom":
        return set()
    culprits = [process for process in failure.launch.ranks if process.seen.rank in failure.blame.ranks]
    return {sample.gpu_of(process.pid, process.seen.device) for process in culprits}


def _notes(sample: Sample) -> list[str]:
    # A GPU without a reading of its memory gives its reasons in its own row.
    with_bars = [gpu for gpu in sample.gpus if gpu.used is not None]
    gaps = [f"GPU {reading}: {why}" for gpu in with_bars for reading, why in gpu.missing.items()]
    notes = list(dict.fromkeys(gaps))
    notes += [f"{words.size(disk.free)} free in {disk.path}" for disk in sample.disks]
    if "kernel log" in sample.missing:
        notes.append(f"kernel log: {sample.missing['kernel log'].lower()}")
    return notes


def _with_history(gauge: Gauge, name: str, recording: Recording, failure: Failure | None, at: float | None) -> Gauge:
    history = recording.histories.get(name)
    if not history or gauge.total is None:
        return gauge
    if at is not None:
        gauge = replace(gauge, cursor_at=max(0, int((at - history.origin) / history.stretch)))
    if not failure or failure.time is None:
        return replace(gauge, history=tuple(history.highs), peak=history.peak())
    index = max(0, int((failure.time - history.origin) / history.stretch))
    highs = [*history.highs, *[None] * (index + 1 - len(history.highs))]
    highs[index] = highest([highs[index], gauge.used if at is None else None])
    return replace(gauge, history=tuple(highs), failure_at=index, peak=highest(highs[: index + 1]))


def _used_by_others(gpu: Gpu, sample: Sample, recording: Recording) -> int:
    """A driver may give the host's pids in a container. Then only what was there before the job is another's."""
    ours = {pid for process in recording.processes[-4096:] for pid in (process.pid, process.seen.inner_pid)}
    others = [user for user in gpu.processes or () if user.pid not in ours]
    if ours.isdisjoint(_gpu_users(sample)):
        others = [user for user in others if user.pid in recording.first_gpu_users]
    return min(sum(user.memory or 0 for user in others), gpu.used or 0)


def _gpu_users(sample: Sample) -> list[int]:
    return [user.pid for gpu in sample.gpus for user in gpu.processes or ()]


def _readings(gpu: Gpu) -> list[tuple[int | None, str]]:
    return [(gpu.busy, "%"), (gpu.celsius, "°C"), (gpu.watts, "W")]


def _trouble(gpu: Gpu) -> str:
    if gpu.throttles:
        return f"!{gpu.throttles[0]}"
    if gpu.ecc_errors:
        return "!ECC"
    return f"!Xid {gpu.xids[-1]}" if gpu.xids else ""


def _why_no_memory(gpu: Gpu) -> str:
    """It gives the reasons for the missing readings, and then those that there are."""
    reasons: dict[str, list[str]] = {}
    for reading, why in gpu.missing.items():
        reasons.setdefault(why, []).append(reading)
    gaps = [why if len(names) > 3 else f"{', '.join(names)}: {why}" for why, names in reasons.items()]
    known = [f"{value}{unit}" for value, unit in _readings(gpu) if value is not None]
    return " ".join(gaps + known)
