"""This module puts each bottleneck into words: a headline, evidence and fixes."""

from collections.abc import Callable, Sequence

from dstui.common import words
from dstui.diagnose.causes.exception import look_at
from dstui.fixes import speed
from dstui.fixes.loader import fewer_workers
from dstui.job.config import JobConfig
from dstui.profiling import thresholds
from dstui.profiling.cores import Cores, cores_around
from dstui.profiling.findings import Finding
from dstui.profiling.loading import describe_data
from dstui.profiling.phases import named
from dstui.profiling.ranks import Rank, spots_among
from dstui.profiling.wording import (
    Description,
    at,
    measured,
    others_waiting,
    profile_for_longer,
    span,
    usual_collective,
    who,
)
from dstui.records.diagnosis import SPEED, EvidenceLine, Fix
from dstui.records.profile import Bottleneck, Phase

_CORES_FOR_A_RANK = 2  # one for the thread that trains, and one for those that communicate


def _straggler(finding: Finding, ranks: Sequence[Rank], job: JobConfig) -> Description:
    rank, spot = finding.first, finding.spot
    numbers = {one.number for one in finding.ranks}
    others = [other for other in ranks if other.number not in numbers and other.has_stacks]
    whose = "its" if len(numbers) == 1 else f"rank {rank.number}'s"
    if spot:
        why = f"{spot.share:.0%} of {whose} time is in {named(spot.frame)}"
        elsewhere = span(other.share_in(spot.frame) for other in others)
        note = (
            f"Rank {rank.number} is in this function {measured(rank, spot.share)} of the time, the others {elsewhere}."
        )
        evidence = [at(spot.frame, note)]
    else:
        why = f"{rank.working:.0%} of {whose} time is computing, against {span(one.working for one in others)}"
        evidence = [EvidenceLine("No single function explains the difference.")]
    if waiting := others_waiting(finding.ranks, ranks):
        theirs = span(one.waiting for one in others)
        note = f"Rank {rank.number} waits {rank.waiting:.0%} of the time, the others {theirs}."
        evidence.append(EvidenceLine(note))
    if spot and not spot.frame.in_library:
        fix = look_at(
            spot.frame, f"Every step waits for the slowest rank. Find why rank {rank.number} takes longer here."
        )
    else:
        detail = (
            "Longer sequences or larger images take longer: group the samples by length, or pack them. "
            f"If the batches are alike, run without that device of {rank.host.host}, to see if it is the hardware."
        )
        fix = Fix(f"Compare the batches of rank {rank.number} with the others'", detail)
    notes = ["The model is split across ranks, so their parts may differ in size."] if job.model_parallel > 1 else []
    return Description(f"{who(finding.ranks, 'hold')} the others up: {why}.{waiting}", evidence, [fix], notes)


def _saving(finding: Finding, ranks: Sequence[Rank], job: JobConfig) -> Description:
    return _recurring(finding, ranks, "saving", "save", lambda share: speed.fewer_saves(job, share))


def _evaluation(finding: Finding, ranks: Sequence[Rank], job: JobConfig) -> Description:
    return _recurring(finding, ranks, "evaluation", "evaluation", lambda share: speed.fewer_evaluations(job, share))


def _recurring(
    finding: Finding, ranks: Sequence[Rank], phase: Phase, noun: str, less_often: Callable[[float | None], Fix]
) -> Description:
    """One save that happens to fall into the profile says nothing about how often the job saves."""
    rank = finding.first
    moments = [moment for moment in rank.moments if moment.phase == phase]
    entry = spots_among((moment.entry for moment in moments), len(moments))[0].frame
    callers = spots_among((one.caller for one in moments if one.caller and one.entry == entry), len(moments))
    line = callers[0].frame if callers else entry
    place = f"{entry.function}, called from {named(line)}" if callers else named(entry)
    where = f", in {place}.{others_waiting(finding.ranks, ranks)}"
    count, seconds = rank.stretches(phase), rank.host.seconds
    if count > 1:
        note = f"Rank {rank.number} spent {measured(rank, finding.share)} in at least {count} {noun}s."
        summary = f"{phase.capitalize()} takes {span(one.share(phase) for one in finding.ranks)} of the time{where}"
        return Description(summary, [at(line, note)], [less_often(min(finding.cost, thresholds.THROUGHOUT))])
    how_much = "all" if finding.share >= thresholds.THROUGHOUT else f"{finding.share:.0%}"
    summary = f"{phase.capitalize()} took {how_much} of these {seconds:.0f} s{where}"
    note = f"Rank {rank.number} was in one stretch of it, for at least {words.roughly(finding.share * seconds)}."
    longer = profile_for_longer(seconds, f"One {noun} does not show how much of the whole run they take.")
    return Description(summary, [at(line, note)], [longer, less_often(None)])


def _optimizer(finding: Finding, ranks: Sequence[Rank], job: JobConfig) -> Description:
    rank = finding.first
    spot, cores = rank.spots("optimizer")[0], cores_around(rank, ranks)
    shares = span(one.share("optimizer") for one in finding.ranks)
    note = f"Rank {rank.number} is in {named(spot.frame)} {measured(rank, spot.share)} of the time."
    fixes = []
    threads = rank.measured.cores.compute_threads
    if threads is not None and cores.each >= 2 * max(1, threads) and job.variable("OMP_NUM_THREADS"):
        why = f"The optimizer's step runs on OpenMP's threads, and the job's {cores.usable:g} cores are not all used."
        fixes.append(speed.threads_for_each_rank(job, cores.each, why))
    fixes.append(speed.without_offload(job))
    return Description(f"The offloaded optimizer takes {shares} of the time.", [at(spot.frame, note)], fixes)


def _communication(finding: Finding, ranks: Sequence[Rank], job: JobConfig) -> Description:
    rank = finding.first
    collective = usual_collective([rank])
    caller = spots_among((one.entry for one in rank.moments if one.collective == collective), len(rank.moments))[0]
    shares = span(one.share("communication") for one in ranks)
    summary = f"Collectives take {shares} of every rank's time, most of all {collective}"
    note = f"Rank {rank.number} waits least, and is in that call {measured(rank, caller.share)} of the time."
    if caller.frame.in_library:
        fixes = list(speed.less_communication(job, rank.measured.uses_gpu))
    else:
        fixes = [look_at(caller.frame, "This is the script's own collective. Call it less often, or on less data.")]
    if not fixes:
        detail = "Accumulating more gradients changes the global batch. NCCL_DEBUG=INFO shows which links are used."
        fixes = [Fix("Do more work between two collectives, with a larger micro batch", detail)]
    notes = ["Ranks that are slow in turns, as with batches of uneven length, look the same."]
    return Description(f"{summary} from {named(caller.frame)}.", [at(caller.frame, note)], fixes, notes)


def _cpu(finding: Finding, ranks: Sequence[Rank], job: JobConfig) -> Description:
    rank = finding.first
    cores = cores_around(rank, ranks)
    own, has = rank.measured.cores, f"{cores.usable:g} core{'' if cores.usable == 1 else 's'}"
    many = words.plural(len(cores.ranks), "rank")
    causes = {
        "threads": f"{cores.compute_threads} busy threads share {has}",
        "quota": f"the cgroup's quota of {has} ran out in {cores.throttled:.0%} of its periods",
        "affinity": f"{many} share {has}",
        "workers": f"{many} and {words.plural(cores.workers, 'loader worker')} share {has}",
        None: f"the job gets {cores.used:.1f} of its {has}",
    }
    shares = span(one.lacks_core for one in finding.ranks)
    summary = f"{who(finding.ranks, 'wait')} for a core {shares} of the time: {causes[cores.shortage]}."
    note = f"Rank {rank.number} ran {own.running or 0:.0%} of the time, and was in the run queue {rank.lacks_core:.0%}."
    if own.threads and own.allowed and rank.host.cores:
        note += f" It has {words.plural(own.threads, 'thread')}, and may use {len(own.allowed)}"
        note += f" of the {rank.host.cores} cores of {rank.host.host}."
    return Description(summary, [EvidenceLine(note)], _more_cores(rank, cores, job))


def _more_cores(rank: Rank, cores: Cores, job: JobConfig) -> list[Fix]:
    wanted = _CORES_FOR_A_RANK * len(cores.ranks) + round(cores.used_by_workers)
    wanted = max(wanted, 2 * round(cores.usable)) if wanted <= cores.usable else wanted
    title = f"Give the job {wanted} cores on {rank.host.host}"
    how = "That is --cpus-per-task or --cpus-per-gpu under Slurm, --cpus in Docker, and limits.cpu in Kubernetes."
    more = Fix(title, how, effect=SPEED)
    if cores.shortage == "threads":
        why = "torch starts a thread for each core of the machine, in every rank."
        return [speed.threads_for_each_rank(job, max(1, cores.each), why), *([] if cores.each else [more])]
    if cores.shortage == "workers":
        count = max(1, cores.each - 1)
        fewer = fewer_workers(
            job, f"Lower the loader's workers to {count}", "They take the ranks' cores.", count, False
        )
        return [more, fewer] if fewer and count < (job.workers or 0) else [more]
    if cores.shortage == "affinity" and cores.allowed < (rank.host.cores or 0):
        detail = f"taskset, numactl, a launcher's binding or a cpuset holds the ranks to {cores.allowed}. {how}"
        title = f"Let the ranks use more of the {rank.host.cores} cores"
        return [Fix(title, detail, f"taskset -cp {rank.measured.pid}", SPEED)]
    if cores.shortage or cores.used >= thresholds.FILLS_ITS_CORES * cores.usable:
        return [more]
    return [Fix(f"See what else runs on {rank.host.host}", "Other processes take the cores.", "top -b -n 1 | head -20")]


DESCRIBERS: dict[Bottleneck, Callable[[Finding, Sequence[Rank], JobConfig], Description]] = {
    "data": describe_data,
    "straggler": _straggler,
    "communication": _communication,
    "optimizer": _optimizer,
    "saving": _saving,
    "evaluation": _evaluation,
    "cpu": _cpu,
}
