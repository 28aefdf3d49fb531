"""This module explains a job that has stopped making progress."""

from dstui.common import words
from dstui.diagnose.causes.collectives import (
    collective_evidence,
    collectives_differ,
    fixes_by_the_collectives,
    headline,
    leading,
)
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.causes.known_hangs import with_a_guess
from dstui.diagnose.causes.stall import Stall
from dstui.diagnose.causes.stall_fixes import for_the_reason, without_a_reason
from dstui.diagnose.causes.standstill import late_frames, looks, quoted_stacks, sentence, shows_a_builder
from dstui.diagnose.causes.surroundings import Surroundings
from dstui.diagnose.describe.stuck import known_hang_on
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.failure import Failure
from dstui.diagnose.incidents.stacks import Comparison
from dstui.fixes.change import miss_other_hosts
from dstui.job.command import quoted
from dstui.job.config import JobConfig
from dstui.logs.progress import phase_before
from dstui.records.diagnosis import Alternative, EvidenceLine, Fix
from dstui.records.recording import job_name
from dstui.records.watch import Hung

_SLOW = Alternative("collective_timeout", "It may be slow work that prints nothing: this clears if progress resumes.")
_ELSEWHERE = Alternative(
    "network_error", "All ranks here wait, so the late one is on another node, or a link has stalled."
)


def explain_hang(failure: Failure, hung: Hung, job: JobConfig) -> Explanation:
    recording, standstill = failure.host.recording, failure.standstill
    assert recording
    comparison = standstill.comparison if standstill else Comparison()
    rule = f"Its steps came every {words.roughly(hung.pace)}." if hung.pace else f"--hang-after is {hung.limit:g} s."
    note = f"No progress for {words.roughly(hung.time - hung.since)}. {rule}"
    evidence = [EvidenceLine(note, time=recording.moment(hung.time))]
    evidence += collective_evidence(failure)
    if standstill:
        evidence += quoted_stacks(standstill, recording)
    if standstill and (known := known_hang_on(failure.host, failure.launch, job, standstill.taken.stacks, True)):
        evidence.insert(1, EvidenceLine(known.evidence, time=recording.moment(standstill.taken.time)))
        summary = f"{_summary(failure, Comparison())} {known.summary}"
        return Explanation(summary, [*known.fixes, *free_the_gpus(failure.host)], evidence)
    if leading(failure):
        return _by_the_collectives(failure, job, evidence)
    fixes = [*_fixes(failure, comparison, job), *free_the_gpus(failure.host)]
    summary = with_a_guess(_summary(failure, comparison), _stall(failure, comparison, job))
    return Explanation(summary, fixes, evidence, _alternatives(failure.host, comparison))


def _by_the_collectives(failure: Failure, job: JobConfig, evidence: list[EvidenceLine]) -> Explanation:
    stuck, standstill = leading(failure), failure.standstill
    stall = _stall(failure, standstill.comparison if standstill else Comparison(), job)
    fixes = fixes_by_the_collectives(failure, stall, looks(standstill) if standstill else [])
    summary = f"{_summary(failure, Comparison()).removesuffix('.')}: {headline(failure)}"
    may_be_slow = stuck and stuck.kind == "absent" and failure.host.alive
    fixes += [*_record_the_collectives(failure, stall), *free_the_gpus(failure.host)]
    return Explanation(summary, fixes, evidence, [_SLOW] if may_be_slow else [])


def _record_the_collectives(failure: Failure, stall: Stall) -> list[Fix]:
    """It helps where NCCL is at work, and neither a stack nor a dump has shown the call."""
    asked, found, whole = failure.host.watch.collectives, failure.collectives, stall.around.job.whole
    if not asked or asked.can_dump or (found and found.dumps) or (failure.ranks and stall.late_frames):
        return []
    if not stall.around.may_use_nccl or (failure.launch.world_size or 0) < 2:
        return []
    if miss_other_hosts(stall.around.job, ["TORCH_NCCL_DUMP_ON_TIMEOUT"]):
        return []
    detail = "At the next hang, torch then tells which rank did not join which collective, and from which line."
    return [Fix("Run it with --flight-recorder", detail, whole.line("dstui --flight-recorder --") if whole else None)]


def _fixes(failure: Failure, comparison: Comparison, job: JobConfig) -> list[Fix]:
    at_the_late_rank = looks(failure.standstill) if failure.standstill else []
    if any(group.held for group in comparison.odd):
        return at_the_late_rank
    stall = _stall(failure, comparison, job)
    if stall.reason:
        return [*for_the_reason(stall), *at_the_late_rank]
    if failure.launch.world_size == 1:
        return at_the_late_rank
    return [*at_the_late_rank, *without_a_reason(stall), *_record_the_collectives(failure, stall)]


def _stall(failure: Failure, comparison: Comparison, job: JobConfig) -> Stall:
    logs, recording = failure.launch.logs or failure.host.logs, failure.host.recording
    frames = [frame for group in comparison.groups for frame in group.frames]
    has_no_gpu = bool(recording and recording.samples and recording.samples[-1].has_no_gpu_driver)
    around = Surroundings(job, failure.launch, logs, frames=frames, has_no_gpu=has_no_gpu)
    phase = phase_before(logs[0], logs[0].size) if logs else None
    late, builds = late_frames(failure.standstill), shows_a_builder(failure.standstill)
    return Stall(around, failure.step, phase, None, late, builds, collectives_differ(failure))


def free_the_gpus(host: HostEvidence) -> list[Fix]:
    if not host.alive or not host.run or not host.recording:
        return []
    command = f"dstui stop {quoted(job_name(host.run, host.recording.job_id))}"
    return [Fix("Free the GPUs", "This ends every process of the job. Unsaved work is lost.", command)]


def _summary(failure: Failure, comparison: Comparison) -> str:
    step = "" if failure.step is None else f", step {failure.step}"
    shows_something = any(group.frames or group.held for group in comparison.groups)
    stacks = f": {sentence(comparison)}" if shows_something else ""
    odd = [stack for group in comparison.odd for stack in group.stacks]
    unnumbered = " The rank of that process is not known." if any(stack.rank is None for stack in odd) else ""
    return f"The job hangs since {failure.moment:%H:%M:%S}{step}{stacks}.{unnumbered}"


def _alternatives(host: HostEvidence, comparison: Comparison) -> list[Alternative]:
    if len(comparison.groups) == 1 and comparison.groups[0].collective:
        return [_ELSEWHERE]
    return [_SLOW] if host.alive and not comparison.has_a_stopped_rank else []
