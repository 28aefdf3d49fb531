"""This module describes ranks that wait for data."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from dstui.common import words
from dstui.diagnose.causes.exception import look_at
from dstui.fixes import speed
from dstui.job.config import JobConfig
from dstui.profiling import thresholds
from dstui.profiling.cores import Cores, cores_around
from dstui.profiling.findings import Finding
from dstui.profiling.phases import Loader, named
from dstui.profiling.ranks import Rank, Spot, spots_among
from dstui.profiling.wording import Description, at, measured, others_waiting, span, who
from dstui.records.diagnosis import SPEED, EvidenceLine, Fix

_MOST_WORKERS = 16


def describe_data(finding: Finding, ranks: Sequence[Rank], job: JobConfig) -> Description:
    rank = finding.first
    ways = Counter(moment.loader for moment in rank.moments if moment.phase == "data")
    loader = ways.most_common(1)[0][0]
    summary = f"{who(finding.ranks, 'wait')} for data {span(one.share('data') for one in finding.ranks)} of the time"
    spot: Spot | None
    if loader == "waits":
        spot, evidence = _in_workers(finding.ranks)
        summary += f": the loader's workers are in {named(spot.frame)}" if spot else ", from the loader's workers"
    elif loader == "restarts":
        spot, evidence = None, [EvidenceLine("Most of that time goes into starting and ending the loader's workers.")]
        summary += ", while the loader's workers start and end"
    elif loader == "queue":
        spot, place = None, rank.spots("data")[0].frame
        evidence = [at(place, "It waits here for threads or processes of the script's own, which were not sampled.")]
        summary += f", at the queue in {named(place)}"
    else:
        spot = rank.spots("data")[0]
        note = (
            f"Rank {rank.number} loads in the thread that trains, and is here {measured(rank, spot.share)} of the time."
        )
        evidence = [at(spot.frame, note)]
        summary += f", {'mostly' if spot.share > finding.share / 2 else 'partly'} in {named(spot.frame)}"
    fixes = list(_loader_fixes(finding, loader, cores_around(rank, ranks), job))
    if spot and not spot.frame.in_library:
        fixes.append(look_at(spot.frame, "Make it cheaper, or do that work once, before the training."))
    if len(finding.ranks) <= len(ranks) / 2:
        why = "The others load in time, so this may be a slower disk or mount, or a shard with larger samples."
        fixes.append(Fix(f"Compare what {words.ranks(one.number for one in finding.ranks)} must read", why))
    fixes = fixes or [Fix("Prepare the data before the training", "Keep the result on a local disk.")]
    return Description(f"{summary}.{others_waiting(finding.ranks, ranks)}", evidence, fixes)


def _in_workers(ranks: Sequence[Rank]) -> tuple[Spot | None, list[EvidenceLine]]:
    places = [place for rank in ranks for place in rank.worker_places]
    if not (spots := spots_among(filter(None, places), len(places))):
        return None, [EvidenceLine("No worker was seen to fetch a batch.")]
    note = (
        f"The workers fetch in {_busy(ranks):.0%} of their {len(places)} samples, and are here in {spots[0].share:.0%}."
    )
    if (rank := ranks[0]).measured.worker_cores is not None:
        note += f" Those of rank {rank.number} use {rank.measured.worker_cores:.1f} cores."
    return spots[0], [at(spots[0].frame, note)]


def _busy(ranks: Sequence[Rank]) -> float:
    """Workers that were not seen count as busy, since their rank waits for them."""
    places = [place for rank in ranks for place in rank.worker_places]
    return sum(map(bool, places)) / len(places) if places else 1


def _loader_fixes(finding: Finding, loader: Loader | None, cores: Cores, job: JobConfig) -> Iterator[Fix]:
    if loader is None:
        detail = "As an IterableDataset in a DataLoader with num_workers=1, it runs beside the step."
        yield Fix("Load the next batch while the step runs", detail, effect=SPEED)
        return
    if loader == "queue":
        yield Fix("Fill that queue faster", "Start more of what fills it, or make each batch cheaper.", effect=SPEED)
        return
    if loader == "restarts" or (loader == "waits" and _busy(finding.ranks) < thresholds.BUSY_WORKERS):
        if any(moment.loader == "restarts" for moment in finding.first.moments):
            yield speed.persistent_workers(job)
        return
    present = 0 if loader == "fetches" else job.workers or finding.first.measured.workers or 1
    if (wanted := _workers_that_keep_up(finding, present, cores)) > present:
        yield speed.more_workers(job, present, wanted)
    elif present < _MOST_WORKERS:
        detail = f"Loading keeps the job's {cores.usable:g} cores busy, so more workers would only wait for one."
        yield Fix("Give the job more cores, and then more workers", detail, effect=SPEED)


def _workers_that_keep_up(finding: Finding, present: int, cores: Cores) -> int:
    """Workers that compute need a core each, and those that wait for a disk need none."""
    rank, rest = finding.first.measured, max(0.05, 1 - finding.share)
    needed = math.ceil((present or finding.share) / rest) + 1
    if present:
        computes = (rank.worker_cores or 0) >= present / 2 or cores.shortage == "workers"
    else:
        computes = (rank.cores.running or 0) + (rank.cores.waiting or 0) > rest + finding.share / 2
    return min(needed, _MOST_WORKERS, cores.each - 1 if computes and cores.allowed else needed)
