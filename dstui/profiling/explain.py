"""This module makes a profile from the samples of a job's hosts."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dstui.common import words
from dstui.diagnose.causes.exception import look_at
from dstui.diagnose.causes.standstill import ALLOW_PTRACE
from dstui.job.config import JobConfig
from dstui.profiling import thresholds
from dstui.profiling.descriptions import DESCRIBERS
from dstui.profiling.findings import Finding, findings_in
from dstui.profiling.phases import named
from dstui.profiling.ranks import Rank, ranks_of
from dstui.profiling.wording import Description, at, measured, profile_for_longer, span, who
from dstui.records.diagnosis import EvidenceLine, Fix
from dstui.records.profile import HostSamples, Profile
from dstui.records.watch import REFUSED

_ALLOW_PTRACE = replace(
    ALLOW_PTRACE, detail="Then profile again. A container needs `--cap-add SYS_PTRACE`. Or run dstui as root."
)
_DOUBTS = {
    "gpu busy": "But the GPU is busy meanwhile, so this may cost nothing.",
    "gpu unread": "But the GPU may work meanwhile, and its utilisation could not be read.",
}


def explain_profile(hosts: Sequence[HostSamples], job: JobConfig) -> Profile:
    """There must be a host, and ranks are numbered across all. The files that the fixes name are not written."""
    ranks = ranks_of(hosts, bool(job.offloads))
    seconds = max(host.seconds for host in hosts)
    is_whole = len(ranks) >= (job.world_size or 0)
    unusual = _not_training(ranks, seconds)
    findings = [] if unusual else findings_in(ranks, is_whole)
    descriptions = [DESCRIBERS[finding.bottleneck](finding, ranks, job) for finding in findings]
    chosen = findings[0] if findings and not findings[0].doubt else None
    told = descriptions[0] if chosen else unusual or _nothing_stands_out(ranks, seconds, bool(findings))
    notes = [
        *told.notes,
        *(
            _aside(one, description)
            for one, description in zip(findings, descriptions, strict=True)
            if one is not chosen
        ),
        *_gaps(ranks, job),
        *(problem for host in hosts for problem in host.problems),
    ]
    is_refused = any(rank.measured.problem == REFUSED for rank in ranks)
    return Profile(
        min(host.began for host in hosts),
        seconds,
        told.summary,
        chosen.bottleneck if chosen else None,
        tuple(sorted(rank.number for rank in chosen.ranks)) if chosen else (),
        evidence=(*told.evidence, *_of_gpus(chosen, ranks), *_held(ranks)),
        fixes=(*told.fixes, *([_ALLOW_PTRACE] if is_refused else [])),
        notes=tuple(notes),
        shares=tuple(rank.as_shares() for rank in ranks),
    )


def _aside(finding: Finding, description: Description) -> str:
    if finding.doubt:
        return f"{description.summary} {_DOUBTS[finding.doubt]}"
    return f"Also: {description.summary}"


def _not_training(ranks: Sequence[Rank], seconds: float) -> Description | None:
    sampled = [rank for rank in ranks if rank.has_stacks]
    if starting := [rank for rank in sampled if rank.share("starting") >= thresholds.STARTING]:
        spot = starting[0].spots("starting")[0]
        note = f"Rank {starting[0].number} imports, compiles or loads, most of all in {named(spot.frame)}."
        fix = Fix("Profile again once the steps have begun", "")
        return Description(
            "The job is still starting, so this says nothing about its steps.", [at(spot.frame, note)], [fix]
        )
    if len(sampled) == len(ranks) > 1 and all(rank.stands_still and rank.share("communication") for rank in ranks):
        fix = Fix("See whether the job hangs", "In the viewer, p compares the ranks' stacks.")
        return Description(f"Every rank stood in one collective for all of these {seconds:.0f} s.", fixes=[fix])
    return None


def _nothing_stands_out(ranks: Sequence[Rank], seconds: float, has_doubts: bool) -> Description:
    if idler := _idler_gpus(ranks):
        return idler
    sampled = [rank for rank in ranks if rank.has_stacks]
    if not sampled:
        return _without_stacks(ranks, seconds)
    if not has_doubts and (inference := _inference(sampled)):
        return inference
    summary = f"Nothing stands out in {seconds:.0f} s of {words.plural(len(sampled), 'rank')}."
    if has_doubts:
        summary = "No bottleneck is certain: the stacks show a wait that the GPUs' utilisation does not confirm."
    evidence, notes = [], []
    rank = sampled[0]
    own = [spot for spot in rank.work_spots.values() if not spot.frame.in_library]
    if own and own[0].share >= thresholds.WORTH_A_NOTE:
        note = f"Rank {rank.number} computes most in or below {named(own[0].frame)}: {measured(rank, own[0].share)}."
        evidence.append(at(own[0].frame, note))
    if any(one.measured.uses_gpu for one in ranks):
        notes.append(
            "Stacks cannot divide a GPU's time into compute and communication, and NCCL's kernels count as busy. "
            "torch.profiler can."
        )
    elif min(one.share("communication") for one in sampled) >= thresholds.WORTH_A_NOTE:
        shares = span(one.share("communication") for one in sampled)
        notes.append(f"Collectives take {shares} of the time, which is usual for a small model without GPUs.")
    if crowded := [one for one in ranks if one.lacks_core >= thresholds.WORTH_A_NOTE]:
        notes.append(f"{who(crowded, 'wait')} for a core {span(one.lacks_core for one in crowded)} of the time.")
    return Description(summary, evidence, notes=notes)


def _idler_gpus(ranks: Sequence[Rank]) -> Description | None:
    """Utilisation alone names no bottleneck, since a pipeline's stages differ in it by design."""
    idle = {rank.number: rank.gpu_idle for rank in ranks if rank.gpu_idle is not None}
    usual = statistics.median_low(idle.values()) if idle else 0
    odd = [number for number, share in idle.items() if share - usual >= thresholds.IDLER_GPU]
    if not odd:
        return None
    summary = (
        f"The GPU of {words.ranks(odd)} idles {span(idle[number] for number in odd)} of the time, "
        f"and the others about {usual:.0%}. No stack shows why."
    )
    fix = Fix(
        f"Compare the work of {words.ranks(odd)} with the others'",
        "It may have shorter examples or fewer layers, or be the one for which the others wait in NCCL. "
        "torch.profiler tells which.",
    )
    return Description(summary, fixes=[fix])


def _inference(ranks: Sequence[Rank]) -> Description | None:
    """An evaluation under any name looks like this, but so do a policy's rollouts. So no bottleneck is named."""
    rank = max(ranks, key=lambda one: one.inference.share if one.inference else 0)
    if not (spot := rank.inference) or spot.share - rank.error(spot.share) < thresholds.LARGE:
        return None
    summary = (
        f"{spot.share:.0%} of these {rank.host.seconds:.0f} s went to {named(spot.frame)}, which runs a model "
        "without gradients, as an evaluation does."
    )
    note = f"Rank {rank.number} is in or below this function {measured(rank, spot.share)} of the time."
    fix = look_at(spot.frame, "If it is an evaluation, run it less often, or on fewer batches.")
    return Description(summary, [at(spot.frame, note)], [fix])


def _without_stacks(ranks: Sequence[Rank], seconds: float) -> Description:
    evidence = []
    if timed := [rank for rank in ranks if rank.measured.cores.running is not None]:
        running = span(rank.measured.cores.running or 0 for rank in timed)
        waiting = span(rank.lacks_core for rank in timed)
        evidence.append(EvidenceLine(f"{who(timed)} ran {running} of the time, and waited for a core {waiting}."))
    if all(rank.measured.ended for rank in ranks):
        return Description("The job ended before there were enough samples.", evidence)
    is_too_short = seconds < thresholds.SAMPLERS_START and all(rank.measured.problem != REFUSED for rank in ranks)
    if is_too_short or any(rank.moments for rank in ranks):
        fix = profile_for_longer(seconds, f"A rank needs at least {thresholds.FEWEST_SAMPLES} samples.")
        return Description("There are too few samples to say where the time goes.", evidence, [fix])
    return Description("The ranks' stacks cannot be read, and /proc alone shows no bottleneck.", evidence)


def _of_gpus(finding: Finding | None, ranks: Sequence[Rank]) -> Iterator[EvidenceLine]:
    if finding and (idle := finding.first.gpu_idle) is not None:
        note = f"The GPU of rank {finding.first.number} was idle {idle:.0%} of the time"
        is_bound = finding.cost < finding.share
        yield EvidenceLine(f"{note}, so no more than that is lost." if is_bound else f"{note}.")
    elif busy := [rank.measured.gpu_busy for rank in ranks if rank.measured.gpu_busy is not None]:
        yield EvidenceLine(f"The GPUs were busy {span(busy)} of the time.")


def _held(ranks: Sequence[Rank]) -> Iterator[EvidenceLine]:
    if stopped := [rank for rank in ranks if rank.measured.cores.stopped]:
        shares = span(rank.measured.cores.stopped or 0 for rank in stopped)
        yield EvidenceLine(f"{who(stopped)} stood stopped by a signal or a debugger, {shares} of the time.")
    if on_disk := [rank for rank in ranks if (rank.measured.cores.on_disk or 0) >= thresholds.ON_DISK]:
        shares = span(rank.measured.cores.on_disk or 0 for rank in on_disk)
        yield EvidenceLine(f"{who(on_disk)} stood blocked in the kernel, usually on a disk, {shares} of the time.")


def _gaps(ranks: Sequence[Rank], job: JobConfig) -> Iterator[str]:
    """It says what the profile does not cover."""
    by_problem: dict[str, list[int]] = {}
    for rank in ranks:
        if rank.measured.problem and not rank.measured.ended:
            by_problem.setdefault(rank.measured.problem, []).append(rank.number)
    for problem, numbers in by_problem.items():
        yield f"There are no stacks of {words.ranks(numbers)}: {problem}."
    if ended := [rank for rank in ranks if rank.measured.ended]:
        yield f"{who(ended)} ended during the profile."
    if still := [rank for rank in ranks if rank.stands_still and not rank.share("communication")]:
        yield f"{who(still)} stood at one line throughout, as in a hang or a long call."
    if len(ranks) < (job.world_size or 0):
        yield f"This covers {len(ranks)} of the job's {job.world_size} ranks. The others may be what these wait for."
