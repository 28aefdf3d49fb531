"""This module decides whether a failure is one that a restart can get past."""

import math
import signal

from dstui.common import words
from dstui.common.causes import Cause
from dstui.control.resuming import thresholds
from dstui.diagnose.causes.host_memory import steady_rise
from dstui.diagnose.choose.cause import is_short_of_memory
from dstui.diagnose.describe.dead_run import sign_of
from dstui.diagnose.ending import Ending
from dstui.diagnose.failure import Failure
from dstui.diagnose.incidents.incident import GpuFault
from dstui.fixes.dead_run import from_before
from dstui.records.checkpoints import CheckpointOnDisk
from dstui.records.dead_run import DeadRun
from dstui.records.gauges import MEMORY, SHM, gpu_gauge
from dstui.session.session import Session

# A full disk, a GPU and a host are looked at again just before the start.
_PASSING: tuple[Cause, ...] = (
    "native_crash",
    "peer_lost",
    "network_error",
    "rendezvous_failed",
    "collective_timeout",
    "node_unreachable",
    "gpu_hardware",
    "disk_full",
)
# In the middle of a training these may be chance. Before its first step they are a mistake that will come again.
_PASSING_IN_TRAINING: tuple[Cause, ...] = ("user_exception", "cuda_kernel_error", "unknown")
_FILLED: tuple[Cause, ...] = ("host_oom", "gpu_oom", "shm_exhausted")
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def why_never(session: Session) -> str | None:
    """These reasons hold with any fix, and also when the user asks."""
    diagnosis = session.diagnose()
    if dead := session.dead_run():
        return _why_not_a_dead_run(session, dead, has_diverged=diagnosis.cause == "loss_diverged")
    if diagnosis.cause == "loss_diverged" or _ended_with_a_bad_loss(session):
        return "its loss diverged, and would do so again"
    return None


def why_it_was_meant(session: Session) -> str | None:
    """It returns a reason if somebody has ended the job on purpose."""
    failure = session.verdict().failure
    if any(host.watch.cancelled for host in session.host_sessions):
        return "it was stopped"
    if not failure:
        return "nothing shows that it failed"
    if failure.cause == "scheduler_kill":
        return "the scheduler ended it"
    if failure.is_hang:
        return None if any(host.watch.stopped_hang for host in session.host_sessions) else "it was stopped"
    if failure.ending and (number := _signal_to_the_job(failure, failure.ending)):
        return f"it was stopped from outside, by {number}"
    return None


def why_it_would_recur(session: Session, checkpoint: CheckpointOnDisk | None) -> str | None:
    """It is asked for a failure that no safe fix is known for."""
    failure = session.verdict().failure
    assert failure
    cause = failure.cause
    if isinstance(fault := failure.incident, GpuFault) and _looks_well_and_is_not(fault):
        return f"{fault.name} on {fault.recording.started.host} needs a {fault.remedy}; `dstui diagnose` has a fix"
    if cause in _PASSING or cause == "terminated" or _is_a_kill_of_unknown_origin(failure):
        return None
    if cause in _PASSING_IN_TRAINING:
        return None if _has_trained(session) else "it failed before its first step, and would do so again"
    if cause in _FILLED:
        if _leaked(session, failure, checkpoint):
            return None
        return "the memory would fill again, and no fix is known to keep the model, the data and the global batch"
    return f"a restart does not get past this failure ({cause})"


def failure_mark(session: Session) -> str | None:
    """Two failures have the same mark if they are the same error at the same step."""
    verdict = session.verdict()
    if not verdict.failure or not verdict.step:
        return None
    ending = verdict.failure.ending
    kind = (ending.error and ending.error.exception) or ending.signal if ending else None
    return f"{verdict.failure.cause} {kind} {verdict.step}"


def _looks_well_and_is_not(fault: GpuFault) -> bool:
    """The look just before the start would show a GPU that is lost or answers with errors, but no Xid of the past."""
    return fault.remedy != "restart" and all(sign.kind in ("xid", "ecc") for sign in fault.signs)


def _why_not_a_dead_run(session: Session, dead: DeadRun, has_diverged: bool) -> str:
    since = "" if dead.step is None else f" since step {dead.step}"
    what = "its loss diverged, and it" if has_diverged or dead.sign == "nan" else "it"
    last = from_before(dead, session.checkpoints()).last_usable
    way_back = f"the last checkpoint from before is {last.path}" if last else "no checkpoint from before is known"
    return f"{what} was dead already{since} ({sign_of(dead)}); {way_back}, and `dstui diagnose` has a fix"


def _ended_with_a_bad_loss(session: Session) -> bool:
    progress = session.verdict().progress
    if progress and progress.loss is not None and not math.isfinite(progress.loss):
        return True
    return bool(session.tracker.bad_losses) and not session.tracker.good_losses


def _signal_to_the_job(failure: Failure, ending: Ending) -> str | None:
    """A signal to some ranks is a fault. One to the launcher, the command or every rank is somebody's wish."""
    if failure.cause != "terminated" and not _is_a_kill_of_unknown_origin(failure):
        return None
    ranks = failure.launch.ranks
    if ending.signal == signal.SIGKILL and not ending.error:
        hit_a_launcher = bool(ranks) and ending.death is not None and ending.death not in ranks
        return "a SIGKILL to its launcher" if hit_a_launcher else None
    number = ending.outside_signal
    if number is not None and number not in _STOPS:
        return None
    if number == signal.SIGTERM and _hit_only_some_ranks(failure, ending):
        return None
    return words.signal_name(number) if number else "a signal"


def _hit_only_some_ranks(failure: Failure, ending: Ending) -> bool:
    launch, recording = failure.launch, failure.host.recording
    above = [*launch.launchers, *([recording.job] if recording and recording.job else [])]
    if ending.error or any(process.status == -signal.SIGTERM for process in above):
        return False
    return 0 < len(failure.ranks) < (launch.world_size or len(launch.ranks))


def _is_a_kill_of_unknown_origin(failure: Failure) -> bool:
    """Where the kernel's counters cannot be read, any SIGKILL is taken for the OOM killer's."""
    ending = failure.ending
    if failure.cause != "host_oom" or failure.is_proven or not ending or ending.signal != signal.SIGKILL:
        return False
    return not is_short_of_memory(ending)


def _has_trained(session: Session) -> bool:
    follows = session.watch.follows
    step = session.verdict().step
    return bool(step or session.tracker.advances or (session.checkpoints().own and not follows))


def _leaked(session: Session, failure: Failure, checkpoint: CheckpointOnDisk | None) -> bool:
    """The attempt must have saved before the memory was full, or else no restart would get any further."""
    recording = session.recording
    if not recording or not checkpoint or checkpoint.written < recording.started.time:
        return False
    return recording.last_time - recording.started.time >= thresholds.SLOW_LEAK or _rose_steadily(failure)


def _rose_steadily(failure: Failure) -> bool:
    ending, recording = failure.ending, failure.host.recording
    if not ending or not recording:
        return False
    if failure.cause == "gpu_oom":
        limits = {gpu_gauge(gpu.index): gpu.total for gpu in ending.last_sample.gpus}
    else:
        gauge = MEMORY if failure.cause == "host_oom" else SHM
        limits = {gauge: usage.total} if (usage := ending.reading(gauge)) else {}
    for gauge, limit in limits.items():
        history = recording.histories.get(gauge)
        if history and limit and steady_rise([high for high in history.highs if high is not None], limit):
            return True
    return False
