"""This module explains an ending: what its cause says, and the evidence that every cause shares."""

import signal

from dstui.common import words
from dstui.common.clues import Error, WorkerFailed
from dstui.common.known_error import KnownErrors
from dstui.diagnose import thresholds
from dstui.diagnose.causes.collectives import collective_evidence
from dstui.diagnose.causes.context import Context
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.causes.known import recognise
from dstui.diagnose.causes.registry import explainer_of
from dstui.diagnose.causes.signature import fixes_with_the_signatures, summary_by_signature
from dstui.diagnose.causes.standstill import quoted_stacks
from dstui.diagnose.ending import Ending
from dstui.diagnose.signals import signal_named
from dstui.records.diagnosis import Alternative, EvidenceLine
from dstui.records.gauges import MEMORY, SHM
from dstui.records.recording import Process

_MOST_ERRORS_QUOTED, _GPU_SAMPLES = 3, 3
_DEEPSPEEDS_REPORT = "exits with return code"


def explain_ending(context: Context, shelf: KnownErrors | None) -> Explanation:
    failure = context.failure
    own = explainer_of(failure.cause)(context)
    stated, fixes = _what_the_log_states(context), fixes_with_the_signatures(context, own)
    if known := recognise(context, shelf):
        stated.insert(1, known.evidence)
        fixes = known.before(fixes, failure.cause)
    evidence = [*stated, *own.evidence, *collective_evidence(failure), *_how_it_ended(context), *_stacks(context)]
    return Explanation(
        _with_the_process(summary_by_signature(context) or own.summary, context),
        fixes,
        evidence,
        [*map(_rival, failure.rival_errors), *own.alternatives, *_if_memory_is_unified(context)],
        [other for other in _ruled_out(context.ending) if other.cause != failure.cause],
    )


def _what_the_log_states(context: Context) -> list[EvidenceLine]:
    ending, chosen = context.ending, context.error
    if not chosen:
        named = [error for error in ending.errors if ending.signal and signal_named(error) == ending.signal]
        return [context.quote_error(error) for error in named[:1]]
    evidence = [context.quote_error(chosen, "" if chosen.exception or chosen.signature else "Its last frame.")]
    evidence += map(context.quote_error, _in_other_words(chosen, ending)[: _MOST_ERRORS_QUOTED - 1])
    if not ending.only_victims and chosen.cause != "terminated":
        evidence += _where_it_was_raised(chosen, ending)
    return evidence


def _where_it_was_raised(error: Error, ending: Ending) -> list[EvidenceLine]:
    if own := ending.own_frame:
        return [EvidenceLine(f"The last frame in your own code is {own.function}, {own.path}:{own.line}.")]
    telling = [frame for frame in error.frames if not frame.is_plumbing]
    return [
        EvidenceLine(f"No frame is your own code. The last of a framework's is {one.function}, {one.path}:{one.line}.")
        for one in telling[-1:]
    ]


def _in_other_words(chosen: Error, ending: Ending) -> list[Error]:
    """It returns the first error of each further signature of the same cause."""
    first_of_each: dict[str, Error] = {}
    for error in (chosen, *ending.errors):
        if error.signature and error.cause == chosen.cause:
            first_of_each.setdefault(error.signature.id, error)
    return [error for error in first_of_each.values() if error is not chosen and not error.is_vague]


def _how_it_ended(context: Context) -> list[EvidenceLine]:
    ending, evidence = context.ending, []
    if ending.death:
        evidence.append(context.measured(_death(ending.death, ending), ending.death.end))
    if ending.report:
        evidence.append(_report(ending.report, context))
    if not evidence and not ending.error:
        others = [error for error in ending.errors if not signal_named(error)]
        evidence += map(context.quote_error, others[:1])
    return evidence


def _death(death: Process, ending: Ending) -> str:
    launch = ending.launch
    ended = f"{_name(death)}, pid {death.pid}, {words.ending(death.status)}"
    lead = min((rank.end for rank in launch.ranks if rank is not death and rank.status), default=0) - death.end
    if lead < 0.005:  # it would be shown as 0.00 s
        return f"{ended}."
    scope = " on its host" if (launch.world_size or 0) > len(launch.ranks) else ""
    return f"{ended}, {lead:.2f} s before any other rank{scope}."


def _name(process: Process) -> str:
    seen = process.seen
    if seen.rank is not None:
        return f"Rank {seen.rank}"
    if seen.title:
        return f"The actor {seen.title}"
    if seen.role != "rank":
        return "The job"
    return "A rank" if seen.local_rank is None else f"Local rank {seen.local_rank}"


def _with_the_process(summary: str, context: Context) -> str:
    """Where the rank has no number, the summary says which process it was."""
    death = context.ending.death
    if context.ranks or context.ending.stop or not death or death.seen.role != "rank" or death.seen.rank is not None:
        return summary
    name = _name(death)
    start = summary if summary.endswith(".") else f"{summary}."
    return f"{start} It was {name[0].lower()}{name[1:]}, pid {death.pid}, whose global rank is not known."


def _report(report: WorkerFailed, context: Context) -> EvidenceLine:
    seen = f"exit status {report.status}"
    if report.status < 0:
        seen = f"signal {-report.status}, {words.signal_name(-report.status)}"
    whose = "" if context.ending.status in (None, report.status) else ", which was another rank's"
    note = f"The launcher saw {seen}{whose}."
    if _DEEPSPEEDS_REPORT in report.at.text:  # a whole command line comes before it
        return context.quote(note, report.at, _DEEPSPEEDS_REPORT, from_there=True)
    return context.quote(note, report.at, "exitcode")


def _stacks(context: Context) -> list[EvidenceLine]:
    standstill, recording = context.failure.standstill, context.ending.host.recording
    return quoted_stacks(standstill, recording) if standstill and standstill.explains and recording else []


def _rival(error: Error) -> Alternative:
    cause = error.cause or "user_exception"
    return Alternative(cause, f"The log also shows {cause} at {error.at.file}:{error.at.line}.")


def _has_unified_memory(ending: Ending) -> bool:
    return any(gpu.is_unified for gpu in ending.last_sample.gpus)


def _if_memory_is_unified(context: Context) -> list[Alternative]:
    if context.failure.cause != "host_oom" or not _has_unified_memory(context.ending):
        return []
    why = "This GPU's memory is the host's, so tensors may have filled it. A smaller batch helps; offload does not."
    return [Alternative("gpu_oom", why)]


def _ruled_out(ending: Ending) -> list[Alternative]:
    found = []
    memory, shm = ending.reading(MEMORY), ending.reading(SHM)
    if ending.signal == signal.SIGKILL and not ending.error and not _has_unified_memory(ending):
        found.append(Alternative("gpu_oom", "GPU memory (running out of it raises an exception, never SIGKILL)"))
    elif memory and (peak := _gpu_peak(ending)) < thresholds.ROOMY:
        found.append(Alternative("gpu_oom", f"GPU memory (peak {peak:.0%})"))
    if memory and memory.peak_fraction < thresholds.ROOMY:
        found.append(Alternative("host_oom", f"host memory (peak {memory.peak_fraction:.0%})"))
    if shm and shm.total - shm.peak > thresholds.ROOMY_SHM and shm.peak_fraction < thresholds.ROOMY:
        found.append(Alternative("shm_exhausted", f"/dev/shm (peak {shm.peak_fraction:.0%})"))
    return found


def _gpu_peak(ending: Ending) -> float:
    """A GPU that could not be read may have been full."""
    gpus = [gpu for sample in ending.lead_up[-_GPU_SAMPLES:] for gpu in sample.gpus]
    return max((gpu.used / gpu.total if gpu.used is not None and gpu.total else 1 for gpu in gpus), default=1)
