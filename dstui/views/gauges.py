"""The gauges of a snapshot: live, or held at the moment of the failure."""

from dataclasses import replace

from dstui.common import words
from dstui.diagnose.case import Case
from dstui.records.events import Gpu, Sample, Usage
from dstui.records.history import highest
from dstui.records.recording import MEMORY, SHM, Recording, gpu_gauge
from dstui.views.snapshot import Gauge

_BLAMED = {"shm_exhausted": SHM, "host_oom": MEMORY}


def gauges_of(
    recording: Recording, sample: Sample, case: Case | None, cause: str | None, at: float | None
) -> tuple[list[Gauge], list[str]]:
    """The gauges, and notes on what has none. `at` is the time cursor."""
    gauges = []
    for name, label, usage in ((MEMORY, "Host", sample.memory), (SHM, "/dev/shm", sample.shm)):
        if held := (case.reading(name) if case and at is None else usage if at else None):
            usage = Usage(held.peak, held.total, held.peak)
        limited = name == MEMORY and recording.placed and recording.placed.cgroup
        gauge = Gauge(label, detail=sample.missing.get(name, "not recorded"))
        if usage:
            gauge = Gauge(label, usage.used, usage.total, detail="cgroup limit" if limited else "")
        gauges.append(_with_history(replace(gauge, blamed=_BLAMED.get(cause or "") == name), name, recording, case, at))
    culprits = [p for p in case.launch.ranks if p.seen.rank in case.blame.ranks] if case and cause == "gpu_oom" else []
    blamed = {sample.gpu_of(process.pid, process.seen.device) for process in culprits}
    for gpu in sample.gpus:
        gauge = Gauge(
            f"GPU {gpu.index}",
            gpu.used,
            gpu.total,
            detail=_detail(gpu),
            blamed=str(gpu.index) in blamed,
            others=_others(gpu, sample, recording),
        )
        gauges.append(_with_history(gauge, gpu_gauge(gpu.index), recording, case, at))
    if not sample.gpus:
        gauges.append(Gauge("GPU", detail=sample.missing.get("gpu", "not recorded")))
    gaps = (f"GPU {name}: {why}" for gpu in sample.gpus if gpu.used is not None for name, why in gpu.missing.items())
    notes = [*dict.fromkeys(gaps), *(f"{words.size(disk.free)} free in {disk.path}" for disk in sample.disks)]
    if "kernel log" in sample.missing:
        notes.append(f"kernel log: {sample.missing['kernel log'].lower()}")
    return gauges, notes


def _with_history(gauge: Gauge, name: str, recording: Recording, case: Case | None, at: float | None) -> Gauge:
    history = recording.histories.get(name)
    if not history or gauge.total is None:
        return gauge
    if at is not None:
        gauge = replace(gauge, cursor_at=max(0, int((at - history.origin) / history.stretch)))
    if not case or case.time is None:
        return replace(gauge, history=tuple(history.highs), peak=history.peak())
    index = max(0, int((case.time - history.origin) / history.stretch))
    highs = [*history.highs, *[None] * (index + 1 - len(history.highs))]
    highs[index] = highest([highs[index], gauge.used if at is None else None])
    return replace(gauge, history=tuple(highs), failure_at=index, peak=highest(highs[: index + 1]))


def _others(gpu: Gpu, sample: Sample, recording: Recording) -> int:
    """NVML may give the host's pids in a container. Then only what was there before the job is another's."""
    ours = {pid for process in recording.processes[-4096:] for pid in (process.pid, process.seen.inner_pid)}
    pids_match = any(user.pid in ours for one in sample.gpus for user in one.processes or ())
    users = [
        user
        for user in gpu.processes or ()
        if user.pid not in ours and (pids_match or user.pid in recording.first_gpu_users)
    ]
    return min(sum(user.memory or 0 for user in users), gpu.used or 0)


def _detail(gpu: Gpu) -> str:
    readings = [(gpu.busy, "%"), (gpu.celsius, "°C"), (gpu.watts, "W")]
    if gpu.used is not None:
        faults = [*gpu.throttles, *["ECC"] * bool(gpu.ecc_errors), *(f"Xid {xid}" for xid in gpu.xids[-1:])]
        return " ".join(
            [
                *(f"{'-' if value is None else value:>3}{unit}" for value, unit in readings),
                *(f"!{fault}" for fault in faults[:1]),
            ]
        )
    known = [f"{value}{unit}" for value, unit in readings if value is not None]
    reasons: dict[str, list[str]] = {}
    for reading, why in gpu.missing.items():
        reasons.setdefault(why, []).append(reading)
    gaps = [why if len(names) > 3 else f"{', '.join(names)}: {why}" for why, names in reasons.items()]
    return " ".join(gaps + known)
