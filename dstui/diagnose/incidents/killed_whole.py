"""This module finds the OOM kill that nobody could record, because it ended the recorder together with the job."""

from dstui.diagnose import thresholds
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.incidents.incident import KilledWhole
from dstui.records.events import Placed, Usage
from dstui.records.recording import CONSOLE, Recording


def killed_whole(host: HostEvidence) -> KilledWhole | None:
    """The caller knows that nothing is heard of the host any more."""
    recording = host.recording
    if not recording or not (placed := recording.placed) or not _stops_abruptly(recording) or _went_on(host):
        return None
    usage = recording.samples[-1].memory
    if not usage or not (limit := _deadly_limit(placed, usage)):
        return None
    rise = _last_rise(recording, usage)
    is_near = usage.used >= thresholds.MEMORY_AT_THE_LIMIT * limit
    if is_near or usage.used + rise * thresholds.UNRECORDED_END >= limit:
        return KilledWhole(recording, placed, usage.used, limit, rise)
    return None


def _stops_abruptly(recording: Recording) -> bool:
    if recording.ended or recording.stops or not recording.unfinished or not recording.samples:
        return False
    return recording.last_time - recording.samples[-1].time < thresholds.READING_BEFORE


def _went_on(host: HostEvidence) -> bool:
    """Only the recording has stopped, if the job has since printed more than it did in the seconds before."""
    assert host.recording
    console = next((log for log in host.logs if log.log == CONSOLE), None)
    recorded = host.recorded_log(console.name) if console else None
    if not console or not recorded:
        return host.output_disk_full
    known = recorded.sizes[-1] if recorded.sizes else 0
    lately = known - recorded.size_at(host.recording.last_time - thresholds.READING_BEFORE)
    return host.output_disk_full or console.size - known > max(lately, thresholds.LOG_AFTER_THE_END)


def _deadly_limit(placed: Placed, usage: Usage) -> int | None:
    """It is the limit that the recorder shares with the job. Without one, only a cgroup that dies whole takes it."""
    if placed.recorder_outside or not (placed.cgroup or placed.oom_group):
        return None
    return placed.hard_limit if placed.soft_limit else usage.total


def _last_rise(recording: Recording, usage: Usage) -> float:
    if len(recording.samples) < 2:
        return 0
    before, last = recording.samples[-2:]
    if not before.memory or before.memory.total != usage.total:
        return 0
    return max(0, usage.used - before.memory.used) / max(1, last.time - before.time)
