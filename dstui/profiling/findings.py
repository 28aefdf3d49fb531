"""This module decides what stands out in the ranks' samples. It writes no sentences."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from dstui.common.frozen import frozen
from dstui.profiling import thresholds
from dstui.profiling.cores import cores_around
from dstui.profiling.ranks import Rank, Spot
from dstui.records.profile import Bottleneck

Doubt = Literal["gpu busy", "gpu unread"]
_Interruption = Literal["data", "saving", "evaluation", "optimizer"]
_INTERRUPTIONS: tuple[_Interruption, ...] = ("data", "saving", "evaluation", "optimizer")


@frozen
class Finding:
    bottleneck: Bottleneck
    ranks: tuple[Rank, ...]  # the one in which it shows most comes first
    share: float  # of that rank's time, by its stacks or by /proc
    spot: Spot | None = None  # a straggler's
    doubt: Doubt | None = None  # why it may cost the training nothing

    @property
    def first(self) -> Rank:
        return self.ranks[0]

    @property
    def cost(self) -> float:
        """A GPU works on while Python waits, so no more is lost than the time in which it idles."""
        idle = self.first.gpu_idle
        return self.share if idle is None or self.bottleneck == "evaluation" else min(self.share, idle)


def findings_in(ranks: Sequence[Rank], is_whole: bool) -> list[Finding]:
    """The weightiest comes first, and those in doubt last. `is_whole` says that the job has no other ranks."""
    sampled = [rank for rank in ranks if rank.has_stacks]
    found = [*_interruptions(sampled), *_stragglers(sampled), *_lack_of_cores(ranks)]
    if not found and is_whole and len(sampled) == len(ranks) > 1:
        found += _communication(sampled)
    return sorted(map(_beside_the_gpus, found), key=lambda finding: (bool(finding.doubt), -_weight(finding)))


def _weight(finding: Finding) -> float:
    return finding.cost / thresholds.OUTWEIGHS if finding.bottleneck == "cpu" else finding.cost


def _beside_the_gpus(finding: Finding) -> Finding:
    """An evaluation is the GPU's work too. In any other phase a busy GPU may be working on the step before."""
    if finding.bottleneck == "evaluation":
        return finding
    confirmed = [
        rank for rank in finding.ranks if not rank.measured.uses_gpu or (rank.gpu_idle or 0) >= thresholds.LARGE
    ]
    if confirmed and confirmed[0] is finding.first:
        return replace(finding, ranks=tuple(confirmed))
    if confirmed and finding.bottleneck != "straggler":
        return replace(finding, ranks=tuple(confirmed), share=_share_of(finding, confirmed[0]))
    return replace(finding, doubt="gpu unread" if finding.first.gpu_idle is None else "gpu busy")


def _share_of(finding: Finding, rank: Rank) -> float:
    assert finding.bottleneck != "straggler"
    return rank.lacks_core if finding.bottleneck == "cpu" else rank.share(finding.bottleneck)


def _interruptions(ranks: Sequence[Rank]) -> Iterator[Finding]:
    for phase in _INTERRUPTIONS:
        ordered = sorted(ranks, key=lambda rank: -rank.share(phase))
        most = ordered[0].share(phase) if ordered else 0
        if most >= thresholds.LARGE and most - ordered[0].error(most) >= thresholds.SURELY:
            yield Finding(phase, tuple(rank for rank in ordered if rank.share(phase) >= most / 2), most)


def _stragglers(ranks: Sequence[Rank]) -> Iterator[Finding]:
    if len(ranks) < 2:
        return
    usual = _Usual(ranks)
    found = sorted(filter(None, map(usual.exceeded_by, ranks)), key=lambda finding: -finding.share)
    if found and len(found) < len(ranks):
        yield replace(found[0], ranks=tuple(finding.first for finding in found))


class _Usual:
    """This is what the ranks do that are not slow. Up to half of them may be."""

    def __init__(self, ranks: Sequence[Rank]) -> None:
        self._ranks = ranks
        self._waiting = statistics.median_high(rank.waiting for rank in ranks)
        self._working = statistics.median_low(rank.working for rank in ranks)
        self._lacks_core = statistics.median_low(rank.lacks_core for rank in ranks)
        self._gpu_idle = statistics.median_low(rank.gpu_idle or 0 for rank in ranks)

    def exceeded_by(self, rank: Rank) -> Finding | None:
        gap = min(self._waiting - rank.waiting, rank.working - self._working)
        own_gap = gap - max(0, rank.lacks_core - self._lacks_core)  # the rest is the scheduler's doing
        others_wait = own_gap >= thresholds.GAP and _is_beyond_chance(rank, rank.waiting, self._waiting)
        # Under NCCL the others wait wherever they next read a result, and their stacks do not show that as waiting.
        gpu_idles = (rank.gpu_idle or 0) - self._gpu_idle >= thresholds.IDLER_GPU
        if not others_wait and not gpu_idles:
            return None
        if found := self._odd_spot(rank):
            spot, excess = found
            if gpu_idles or excess >= gap / 2:
                return Finding("straggler", (rank,), excess, spot)
        if others_wait and own_gap >= thresholds.GAP_WITHOUT_A_PLACE:
            return Finding("straggler", (rank,), gap)
        return None

    def _odd_spot(self, rank: Rank) -> tuple[Spot, float] | None:
        """It returns the function in which the rank spends most beyond the usual, and how much."""
        odd = []
        for spot in rank.work_spots.values():
            if spot.share < thresholds.GAP:
                break
            usual = statistics.median_low(other.share_in(spot.frame) for other in self._ranks)
            if spot.share - usual >= thresholds.GAP and _is_beyond_chance(rank, spot.share, usual):
                odd.append((spot, spot.share - usual))
        return max(odd, key=lambda pair: pair[1], default=None)


def _is_beyond_chance(rank: Rank, one: float, other: float) -> bool:
    return abs(one - other) >= thresholds.GAP_IN_ERRORS * math.hypot(rank.error(one), rank.error(other))


def _lack_of_cores(ranks: Sequence[Rank]) -> Iterator[Finding]:
    ordered = sorted(ranks, key=lambda rank: -rank.lacks_core)
    most = ordered[0].lacks_core if ordered else 0
    if most < thresholds.CROWDED_BY_ITSELF:
        return
    if most >= thresholds.CROWDED_BY_OTHERS or cores_around(ordered[0], ranks).shortage:
        yield Finding("cpu", tuple(rank for rank in ordered if rank.lacks_core >= most / 2), most)


def _communication(ranks: Sequence[Rank]) -> Iterator[Finding]:
    """A rank in a collective may only wait for another. That is ruled out as far as all ranks wait alike."""
    ordered = sorted(ranks, key=lambda rank: rank.share("communication"))
    least = ordered[0].share("communication")
    # Ranks that are held up in turns each show little of it, and all wait for the sum.
    in_turns = sum(max(0, sum(map(rank.share, _INTERRUPTIONS)) - thresholds.USUAL_LOADING) for rank in ordered[1:])
    uses_gpus = any(rank.measured.uses_gpu for rank in ranks)
    needed = thresholds.COMMUNICATION_WITH_GPUS if uses_gpus else thresholds.COMMUNICATION_ON_CPUS
    if least - in_turns >= needed:
        yield Finding("communication", tuple(ordered), least)
