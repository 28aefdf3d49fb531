"""This module explains a recording that stops at its memory limit."""

from dstui.common import words
from dstui.diagnose import thresholds
from dstui.diagnose.causes.context import when
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.failure import Failure
from dstui.diagnose.incidents.incident import KilledWhole
from dstui.fixes.containers import confirm_oom_kill
from dstui.fixes.host_memory import more_memory, offload_size, use_less_memory
from dstui.job.config import JobConfig
from dstui.logs import phases
from dstui.logs.progress import phase_before
from dstui.records.diagnosis import Alternative, EvidenceLine

_OTHER_ENDS = (
    Alternative("scheduler_kill", "An eviction, a forced deletion or a lost node stops a recording in the same way."),
)
_CONTAINERS = ("kubernetes", "docker", "podman")


def explain_whole_kill(failure: Failure, kill: KilledWhole, job: JobConfig) -> Explanation:
    placed, host = kill.placed, kill.recording.started.host
    what = "container" if placed.environment in _CONTAINERS else "job"
    size = f"{words.size(kill.limit)}{' limit' if placed.cgroup else ''}"
    where = f" on {host}" if failure.hosts else ""
    summary = (
        f"Host memory {'seems to' if failure.confidence == 'likely' else 'may'} have run out{where} ({size}): "
        f"the whole {what} ended{when(failure.moment, failure.step)}, dstui included."
    )
    more = more_memory(placed.environment, kill.limit, placed.cgroup, offload_size(job))
    fixes = [more, confirm_oom_kill(placed.environment, host), *use_less_memory(job, _phase(failure), certain=False)]
    evidence = [EvidenceLine(note, time=failure.moment) for note in _notes(kill)]
    return Explanation(summary, fixes, evidence, _OTHER_ENDS)


def _phase(failure: Failure) -> str | None:
    announced = (phase_before(log, log.size) for log in failure.launch.logs[:1])
    return next(filter(None, announced), phases.TRAINING if failure.step else None)


def _notes(kill: KilledWhole) -> list[str]:
    rise = f", rising by {words.size(kill.rise)} a second" if kill.rise > kill.limit / 100 else ""
    notes = [f"The recording stops without an end at {words.share(kill.used, kill.limit)}{rise}. Caches are left out."]
    shm = kill.recording.samples[-1].shm
    if shm and shm.used > thresholds.NOTABLE_PART * kill.limit:
        notes.append(f"/dev/shm held {words.size(shm.used)}, which counts against the limit.")
    if kill.placed.oom_group:
        notes.append("Its cgroup has memory.oom.group set, so the OOM killer ends all of its processes at once.")
    elif kill.placed.oom_group is False:
        notes.append("The kernel would kill only one process there, but systemd-oomd and an eviction end them all.")
    return notes
