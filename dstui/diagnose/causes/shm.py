"""/dev/shm ran out, or a SIGBUS for which that was measured not to be so."""

from dataclasses import replace

from dstui.common import words
from dstui.common.words import MIB
from dstui.diagnose.case import Case
from dstui.diagnose.causes.crash import native_crash
from dstui.fixes.shm import shm_fixes, shm_stopgaps, wanted_size
from dstui.records.diagnosis import Alternative, EvidenceLine, Finding
from dstui.records.events import Usage

_FULL = 0.95
_FILLS_UNSEEN = 256 * MIB  # this much could fill and empty again between two readings
_MAPPED_FILE = (
    Alternative("disk_full", "A full disk under a mapped file also gives SIGBUS."),
    Alternative("native_crash", "So does a mapped file that is truncated or replaced while it is in use."),
)


def shm_exhausted(case: Case) -> Finding:
    error, usage = case.fault.error, case.reading("shm")
    full = usage is not None and usage.peak_fraction >= _FULL
    evidence = [_measurement(case, usage)] if usage else []
    subject = words.capitalised(case.who)
    if error and error.signature:
        confidence = "certain" if full else error.signature.confidence
        sized = f" ({words.size(usage.total)})" if usage else ""
        summary = f"/dev/shm{sized} is too small: {case.who} could not get shared memory{case.when}."
    elif usage and full:
        confidence = "certain"
        summary = f"/dev/shm is full ({words.share(usage.peak, usage.total)}): {case.who} died of SIGBUS{case.when}."
    elif usage and usage.total - usage.peak > _FILLS_UNSEEN:
        return replace(native_crash(case), confidence="likely", alternatives=_MAPPED_FILE[:1])
    else:
        confidence = "possible" if usage and usage.peak_fraction < 0.5 else "likely"
        summary = f"{subject} died of SIGBUS{case.when}, which usually means that /dev/shm is full."
    total, memory = usage.total if usage else None, case.reading("memory")
    gib, why = wanted_size(total, case.launch.local_size, case.job.workers, memory.total if memory else None)
    placed = case.placed if usage else None
    fixes = shm_fixes(placed.environment if placed else None, bool(placed and placed.own_shm), total, gib, why)
    said = error.at.text + " ".join(frame.path for frame in error.frames) if error else ""
    loader = bool(error) and "nccl" not in said.lower()
    fixes += shm_stopgaps(
        case.job, loader, nccl=not loader and _may_use_nccl(case), certain=loader or confidence == "certain"
    )
    alternatives = () if confidence == "certain" else _MAPPED_FILE
    return Finding("shm_exhausted", confidence, summary, tuple(evidence), alternatives, tuple(fixes))


def _measurement(case: Case, usage: Usage) -> EvidenceLine:
    peak = words.share(usage.peak, usage.total)
    same_mount = [sample for sample in case.lead_up[-4:] if sample.shm and sample.shm.total == usage.total]
    lowest = min(reversed(same_mount), key=lambda sample: sample.shm.used if sample.shm else 0, default=None)
    if lowest and lowest.shm and case.time and usage.peak - lowest.shm.used > usage.total // 10:
        within = max(case.time - lowest.time, 0.1)
        return case.measured(f"/dev/shm went from {words.size(lowest.shm.used)} to {peak} within {within:.1f} s.")
    hint = "" if usage.peak_fraction >= _FULL else " A request that does not fit can fail before it shows."
    return case.measured(f"/dev/shm was at {peak} at most.{hint}")


def _may_use_nccl(case: Case) -> bool:
    return not any("no NVIDIA driver" in sample.missing.get("gpu", "") for sample in case.lead_up[-1:])
