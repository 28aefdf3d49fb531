"""This module explains a /dev/shm that ran out, and NCCL's other failures there."""

from dstui.common import words
from dstui.diagnose import thresholds
from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.crash import FULL_DISK
from dstui.diagnose.causes.explanation import Explanation
from dstui.fixes.change import with_variables
from dstui.fixes.containers import memory_limit, shm_size, with_more_shm
from dstui.fixes.shm import shm_fixes, shm_stopgaps, wanted_size
from dstui.records.diagnosis import SPEED, Alternative, EvidenceLine, Fix
from dstui.records.events import Usage
from dstui.records.gauges import MEMORY, SHM

_REPLACED_FILE = Alternative("native_crash", "So does a mapped file that is truncated or replaced while it is in use.")
NOT_FOR_WANT_OF_SPACE = ("nccl-shm-unexplained", "nccl-shm-refused", "nccl-shm-attach")  # in a `network_error`
_LAST_SAMPLES = 4  # in which a rise is looked for


def shm_exhausted(context: Context) -> Explanation:
    usage = context.ending.reading(SHM)
    room = _more_room(context, usage)
    return Explanation(
        _summary(context, usage),
        [*room[:2], *_stopgaps(context), *room[2:]],
        [_measurement(context, usage)] if usage else [],
        [] if context.failure.is_proven else [FULL_DISK, _REPLACED_FILE],
    )


def nccls_segment(context: Context) -> Explanation:
    usage, size = context.ending.reading(SHM), context.number("size")
    evidence = []
    if usage:
        asked = f", and NCCL asked for {words.size(size)}" if size else ""
        evidence.append(context.measured(f"/dev/shm was at {words.share(usage.peak, usage.total)} at most{asked}."))
    summary = f"NCCL could not set up memory that the ranks share{context.when}, and not for want of space."
    return Explanation(summary, _for_the_segment(context), evidence)


def _for_the_segment(context: Context) -> list[Fix]:
    detail = "The ranks then reach each other directly or over sockets, which can be slower."
    without = Fix("Keep NCCL's traffic out of shared memory", detail, effect=SPEED)
    without = with_variables(without, context.job, NCCL_SHM_DISABLE="1")
    if context.signature_id == "nccl-shm-attach":
        detail = (
            "NCCL 2.24 and later can take it from CUDA or from /dev/shm, and fail where the ranks choose differently."
        )
        same = Fix("Let all ranks take their host memory from /dev/shm", detail)
        detail = "Containers on one host need a common /dev/shm. systemd empties it at a logout, unless RemoveIPC=no."
        gone = Fix("See that the ranks share one /dev/shm, and that nothing clears it", detail)
        return [with_variables(same, context.job, NCCL_CUMEM_HOST_ENABLE="0"), without, gone]
    if reason := context.field("reason"):
        detail = f'The system said "{reason}". The job must be able to make, map and lock files there.'
        return [
            Fix("Check /dev/shm and the job's limits", detail, "ls -ld /dev/shm; df -i /dev/shm; ulimit -n -l -v"),
            without,
        ]
    show = Fix("See which of NCCL's calls failed", "It is in the NCCL WARN line before the one about the segment.")
    return [without, with_variables(show, context.job, NCCL_DEBUG="INFO")]


def _summary(context: Context, usage: Usage | None) -> str:
    who, when = context.who, context.when
    if context.error and usage and context.failure.confidence == "possible":
        free = words.size(usage.total - usage.peak)
        return f"{context.subject} found no space in /dev/shm{when}, although {free} were measured free."
    if context.error:
        size = f" ({words.size(usage.total)})" if usage else ""
        return f"/dev/shm{size} is too small: {who} could not get shared memory{when}."
    if usage and context.failure.is_proven:
        return f"/dev/shm is full ({words.share(usage.peak, usage.total)}): {who} died of SIGBUS{when}."
    return f"{context.subject} died of SIGBUS{when}, which usually means that /dev/shm is full."


def _more_room(context: Context, usage: Usage | None) -> list[Fix]:
    ending = context.ending
    if (client := ending.client) and (had := shm_size(client)):
        gib, why = wanted_size(had, ending.launch.local_size, context.job.workers, memory_limit(client))
        return [with_more_shm(client, gib, why)]
    total, memory = usage.total if usage else None, ending.reading(MEMORY)
    gib, why = wanted_size(total, ending.launch.local_size, context.job.workers, memory.total if memory else None)
    if not usage or not ending.placed:
        return shm_fixes(None, False, total, gib, why)
    return shm_fixes(ending.placed.environment, bool(ending.placed.own_shm), total, gib, why)


def _stopgaps(context: Context) -> list[Fix]:
    is_the_loader = False
    if error := context.error:
        said = error.at.text + " ".join(frame.path for frame in error.frames)
        is_the_loader = "nccl" not in said.lower()
    may_be_nccl = not is_the_loader and context.around.may_use_nccl
    return shm_stopgaps(context.job, is_the_loader, may_be_nccl, certain=is_the_loader or context.failure.is_proven)


def _measurement(context: Context, usage: Usage) -> EvidenceLine:
    peak, time = words.share(usage.peak, usage.total), context.ending.time
    since, lowest = _lowest_before(context, usage)
    if time and usage.peak - lowest > thresholds.NOTABLE_PART * usage.total:
        return context.measured(
            f"/dev/shm went from {words.size(lowest)} to {peak} within {max(time - since, 0.1):.1f} s."
        )
    if usage.peak_fraction >= thresholds.SHM_FULL:
        return context.measured(f"/dev/shm was at {peak} at most.")
    return context.measured(f"/dev/shm was at {peak} at most. A request that does not fit can fail before it shows.")


def _lowest_before(context: Context, usage: Usage) -> tuple[float, int]:
    """It returns the time and the bytes of the lowest recent reading of the same mount."""
    time, lowest = 0.0, usage.peak
    for sample in context.ending.lead_up[-_LAST_SAMPLES:]:
        if sample.shm and sample.shm.total == usage.total and sample.shm.used <= lowest:
            time, lowest = sample.time, sample.shm.used
    return time, lowest
