"""This module says how hard the GPUs and the host's CPU work, and which GPU stands out."""

from statistics import median

from dstui.records.events import Gpu, Sample
from dstui.records.gauges import CPU, gpu_gauge
from dstui.records.recording import Recording
from dstui.views.snapshot import Activity

_BUSY, _IDLE = 50, 5  # per cent
_IDLE_FOR = 3  # seconds; a single low reading is usual between two steps
_HOT = 85  # °C; GPUs for data centres begin to slow down between 85 and 90


def cpu_activity(recording: Recording, sample: Sample, until: float | None) -> Activity:
    return Activity(sample.cpu, _history(recording, CPU, until))


def gpu_activities(recording: Recording, sample: Sample, until: float | None) -> dict[int, Activity]:
    """The keys are the GPUs' indices. The histories end at `until`, which is the time of a failure."""
    idle = _idle_gpus(recording, sample)
    return {
        gpu.index: Activity(
            busy=gpu.busy,
            history=_history(recording, gpu_gauge(gpu.index), until),
            celsius=gpu.celsius,
            watts=gpu.watts,
            power_limit=recording.power_limit(gpu.index, sample.time),
            model=gpu.name,
            is_idle=gpu.index in idle,
            is_hot=(gpu.celsius or 0) >= _HOT or "heat" in gpu.throttles,
        )
        for gpu in sample.gpus
    }


def _history(recording: Recording, name: str, until: float | None) -> tuple[int | None, ...]:
    if not (history := recording.utilisations.get(name)):
        return ()
    return history.means(until)


def _idle_gpus(recording: Recording, sample: Sample) -> set[int]:
    """A GPU that the job does not use is not idle, and neither is one whose fellows all wait too."""
    if all(gpu.busy is None or gpu.busy > _IDLE for gpu in sample.gpus):
        return set()
    ranks = [one for one in recording.processes if one.seen.role == "rank" and one.seen.time <= sample.time <= one.end]
    in_use = {sample.gpu_of(rank.pid, rank.seen.device) for rank in ranks}
    own = [gpu for gpu in sample.gpus if str(gpu.index) in in_use and gpu.busy is not None]
    earlier = [one for one in recording.samples if 0 < sample.time - one.time < _IDLE_FOR]
    lately_busy = {gpu.index for one in earlier for gpu in one.gpus if (gpu.busy or 0) > _IDLE}
    return {gpu.index for gpu in own if _is_idle_among(gpu, own)} - lately_busy


def _is_idle_among(gpu: Gpu, own: list[Gpu]) -> bool:
    others = [other.busy or 0 for other in own if other is not gpu]
    return (gpu.busy or 0) <= _IDLE and bool(others) and median(others) >= _BUSY
