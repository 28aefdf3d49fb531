"""This module settles an ending's cause, and how sure that is."""

import re
import signal
from collections.abc import Callable

from dstui.common.causes import FOLLOW_ONS, Cause, Confidence
from dstui.common.clues import Error, Spawned
from dstui.diagnose import thresholds
from dstui.diagnose.ending import Ending
from dstui.diagnose.signals import CRASHES, signal_named
from dstui.records.gauges import MEMORY, SHM

Settled = tuple[Cause, Confidence]
_BUGS = ("KeyError", "IndexError", "NameError", "UnboundLocalError", "ZeroDivisionError", "TypeError")
_BY_SIGNAL: dict[int | None, Cause] = {None: "unknown", signal.SIGBUS: "shm_exhausted", signal.SIGKILL: "host_oom"}
_NEED_NO_SECOND_OPINION = ("scheduler_kill", "gpu_hardware")
_MOST_RIVALS = 2
_NCCLS_SEGMENTS = ("nccl-shm-unexplained", "nccl-shm-segment", "nccl-shm-extend")
_REGISTRATION_FAILED = rb"(?:shmutils|os/linux)\.cc:\d+[^\n]{0,40} NCCL WARN Cuda failure"


def cause_of(ending: Ending) -> Settled:
    """The signs suggest a cause, and what was measured may confirm or overturn it."""
    suggested = _suggested_cause(ending)
    if settle := _SETTLERS.get(suggested):
        return settle(ending)
    return suggested, _signatures_confidence(ending)


def rival_errors(ending: Ending, cause: Cause) -> tuple[Error, ...]:
    """Each of these has another cause, and could have been the fatal one."""
    chosen = ending.error
    if not chosen or ending.death or cause in _NEED_NO_SECOND_OPINION:
        return ()
    first_of_each = {
        error.cause or "user_exception": error for error in reversed(ending.errors) if _can_rival(error, chosen)
    }
    passed_over = (cause, *FOLLOW_ONS, "terminated", "scheduler_kill")
    return tuple(error for other, error in first_of_each.items() if other not in passed_over)[:_MOST_RIVALS]


def with_doubts(confidence: Confidence, ending: Ending, cause: Cause, rivals: tuple[Error, ...]) -> Confidence:
    if confidence != "certain" or ending.death or cause in _NEED_NO_SECOND_OPINION:
        return confidence
    return "likely" if rivals or _may_be_a_printed_sample(ending) else confidence


def is_short_of_memory(ending: Ending) -> bool:
    usage = ending.reading(MEMORY)
    return usage is not None and usage.peak_fraction > thresholds.MEMORY_NEARLY_FULL


def is_only_called_a_crash(ending: Ending) -> bool:
    """A signature gives the cause `native_crash` to an error, and no signal is known."""
    error = ending.error
    return bool(error and error.signature and ending.signal is None and (error.exception or error.signature.own))


def _suggested_cause(ending: Ending) -> Cause:
    if ending.stop:
        return "terminated"
    if ending.error:
        return ending.error.cause or "user_exception"
    if ending.signal in CRASHES:
        return "native_crash"
    return _BY_SIGNAL.get(ending.signal, "terminated")


def _signatures_confidence(ending: Ending) -> Confidence:
    return ending.error.signature.confidence if ending.error and ending.error.signature else "likely"


def _can_rival(error: Error, chosen: Error) -> bool:
    if error.role != "cause" or error.is_vague or error.is_hint or signal_named(error):
        return False
    if chosen.uncaught:
        return error.uncaught and error.signature is not None
    return bool(error.signature or error.exception)


def _may_be_a_printed_sample(ending: Ending) -> bool:
    """An exception stands without a traceback, the log goes on, and the launcher reports nothing."""
    error, launch = ending.error, ending.launch
    if not error or error.began or not error.exception or launch.reports or not launch.all(Spawned):
        return False
    logs = [log for log in launch.logs if log.name == error.at.file]
    return any(log.last_line.line > error.at.line for log in logs if log.last_line)


def _shm(ending: Ending) -> Settled:
    usage = ending.reading(SHM)
    if usage and usage.peak_fraction >= thresholds.SHM_FULL:
        return "shm_exhausted", "certain"
    if ending.error and ending.error.signature and ending.error.signature.id in _NCCLS_SEGMENTS:
        return _nccls_segment(ending, ending.error)
    if ending.error or not usage:
        return "shm_exhausted", _signatures_confidence(ending)
    if usage.total - usage.peak > thresholds.SHM_FILLS_UNSEEN:
        return "native_crash", "likely"
    return "shm_exhausted", "possible" if usage.peak_fraction < thresholds.SHM_HALF_EMPTY else "likely"


def _nccls_segment(ending: Ending, error: Error) -> Settled:
    """NCCL speaks of the segment after any failure there, such as CUDA's refusal to register it."""
    usage, size = ending.reading(SHM), int(error.fields.get("size", "0")[:18])
    is_roomy = usage is not None and usage.total - usage.peak - size > thresholds.SHM_FILLS_UNSEEN
    ids = {other.signature.id for other in (error, *ending.errors) if other.signature and other.cause == error.cause}
    if ids != {"nccl-shm-unexplained"}:  # a line says that there was no space
        return "shm_exhausted", "possible" if is_roomy else "certain"
    if is_roomy or any(re.search(_REGISTRATION_FAILED, log.tail) for log in ending.launch.logs):
        return "network_error", "likely"
    return "shm_exhausted", "certain" if usage and size > usage.total - usage.peak else "likely"


def _host_memory(ending: Ending) -> Settled:
    signs = ending.oom_signs
    if signs.prove_it:
        return "host_oom", "certain"
    if ending.error and not (signs.rule_it_out and "vanished" in ending.error.fields):
        return "host_oom", _signatures_confidence(ending)
    if signs.rule_it_out:
        return "terminated", "likely" if signs.kills or is_short_of_memory(ending) else "certain"
    return "host_oom", "possible" if ending.was_found_later or ending.may_be_a_stopped_container else "likely"


def _crash(ending: Ending) -> Settled:
    if is_only_called_a_crash(ending):
        return "native_crash", _signatures_confidence(ending)
    return "native_crash", "likely" if ending.signal == signal.SIGABRT else "certain"


def _exception(ending: Ending) -> Settled:
    error = ending.error
    assert error
    if "prompt" in error.fields:
        return "user_exception", "certain"
    if error.signature and error.signature.headline:
        return "user_exception", error.signature.confidence
    if not error.exception:
        return "user_exception", "possible"
    return "user_exception", "certain" if _is_a_bug_in_the_script(error, ending) else "likely"


def _is_a_bug_in_the_script(error: Error, ending: Ending) -> bool:
    """Inside a library, or at start-up where scripts check their surroundings, it may be the environment's fault."""
    if not ending.own_frame or ending.own_frame is not error.frames[-1]:
        return False
    return error.exception in _BUGS or (bool(ending.step) and error.exception in ("ValueError", "AssertionError"))


def _signal_from_outside(ending: Ending) -> Settled:
    """A scheduler sends SIGTERM too."""
    is_sure = ending.stop or (ending.error and ending.outside_signal not in (None, signal.SIGTERM))
    return "terminated", "certain" if is_sure else "likely"


def _disk(ending: Ending) -> Settled:
    return "disk_full", "certain" if ending.full_disks else _signatures_confidence(ending)


def _unknown(ending: Ending) -> Settled:
    if ending.host.output_disk_full:  # the job could not even print why it failed
        return "disk_full", "likely"
    return "unknown", "likely" if ending.status in (126, 127) and not ending.question else "possible"


_SETTLERS: dict[Cause, Callable[[Ending], Settled]] = {
    "shm_exhausted": _shm,
    "host_oom": _host_memory,
    "native_crash": _crash,
    "user_exception": _exception,
    "terminated": _signal_from_outside,
    "disk_full": _disk,
    "unknown": _unknown,
    # A victim knows only that it waited.
    "peer_lost": lambda _: ("peer_lost", "likely"),
    "collective_timeout": lambda _: ("collective_timeout", "likely"),
}
