"""This module explains a known hang: of a job that counts as hung, and of one that has only been warned about."""

import re
from collections.abc import Sequence

from dstui.common.clues import ParsedLog
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.causes.known_hangs import KnownHang, Scene, known_hang
from dstui.diagnose.causes.stall import Stall
from dstui.diagnose.causes.stall_fixes import for_the_reason, links
from dstui.diagnose.causes.standstill import quoted_stacks
from dstui.diagnose.causes.surroundings import Surroundings
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.failure import Failure, Standstill
from dstui.diagnose.incidents.stacks import compare
from dstui.diagnose.launches.launch import Launch
from dstui.diagnose.verdict import HostVerdict
from dstui.job.config import JobConfig
from dstui.records.diagnosis import EvidenceLine
from dstui.records.watch import Stack


def known_hang_on(
    host: HostEvidence, launch: Launch, job: JobConfig, stacks: Sequence[Stack], has_stepped: bool
) -> KnownHang | None:
    recording = host.recording
    sample = recording.samples[-1] if recording and recording.samples else None
    frames = [frame for stack in stacks for frame in stack.frames]
    has_no_gpu = bool(sample and sample.has_no_gpu_driver)
    around = Surroundings(job, launch, launch.logs or host.logs, frames=frames, has_no_gpu=has_no_gpu)
    busy = sum(gpu.busy == 100 for gpu in sample.gpus) if sample else 0
    return known_hang(Scene(stacks, around, has_stepped, busy >= max(1, len(launch.ranks)), host.alive))


def guess_by_the_last_line(log: ParsedLog) -> Explanation | None:
    """The log has no step, and stops without an error."""
    stall = Stall(Surroundings(JobConfig(), Launch(), [log]), None, None)
    last = stall.around.text.strip().rpartition("\n")[2]
    if "as PyTorch extensions root" in last and stall.reason == "lock":
        return Explanation("If the job hangs there, a torch extension may have a stale lock.", for_the_reason(stall))
    if re.search(r"NCCL INFO .*(?:Init COMPLETE|Launch mode|Connected all)|NCCL version \d", last):
        guess = "If the job hangs there, its first collective may never end."
        return Explanation(guess, links(stall, "If every GPU stays at 100%"))
    return None


def explain_stuck(verdict: HostVerdict, job: JobConfig) -> Explanation | None:
    return _as_warned(verdict.evidence, verdict.launch, job) if verdict.evidence.alive else None


def explain_stuck_before(failure: Failure, job: JobConfig) -> Explanation | None:
    """A job that was ended while it was stuck would stand at the same place again."""
    if failure.cause not in ("terminated", "scheduler_kill") or not failure.standstill:
        return None
    return _as_warned(failure.host, failure.launch, job)


def _as_warned(host: HostEvidence, launch: Launch, job: JobConfig) -> Explanation | None:
    """Only the watcher knows how long the job has stood, so a hang is named only if its warning does so."""
    taken, warning = host.watch.stacks, host.watch.stuck
    if not taken or not warning or not host.recording:
        return None
    known = known_hang_on(host, launch, job, taken.stacks, has_stepped=warning.kind != "start")
    if not known or known.summary != warning.text:
        return None
    evidence = [EvidenceLine(warning.evidence, time=host.recording.moment(taken.time))]
    evidence += quoted_stacks(Standstill(taken, compare(taken.stacks)), host.recording)
    return Explanation(known.summary, known.fixes, evidence)
