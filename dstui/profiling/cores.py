"""This module sets the cores that a host's ranks may use against what they ask for."""

from collections.abc import Sequence
from typing import Literal

from dstui.common.frozen import frozen
from dstui.profiling import thresholds
from dstui.profiling.ranks import Rank

Shortage = Literal["threads", "quota", "affinity", "workers"]


@frozen
class Cores:
    """These are the cores of the ranks that compete with each other."""

    ranks: tuple[Rank, ...]
    allowed: int
    quota: float | None
    throttled: float
    compute_threads: int
    workers: int
    used: float
    used_by_workers: float

    @property
    def usable(self) -> float:
        return min(self.allowed, self.quota or self.allowed)

    @property
    def each(self) -> int:
        """It is the number of whole cores for one rank."""
        return int(self.usable // len(self.ranks))

    @property
    def shortage(self) -> Shortage | None:
        """It is how the job itself comes to have too few."""
        if self.compute_threads > max(len(self.ranks), thresholds.TOO_MANY_THREADS * self.usable):
            return "threads"
        if self.throttled >= thresholds.THROTTLED:
            return "quota"
        if 0 < self.allowed < len(self.ranks):
            return "affinity"
        if self.workers + len(self.ranks) > self.usable and self.used_by_workers >= self.usable / 3 > 0:
            return "workers"
        return None


def cores_around(rank: Rank, ranks: Sequence[Rank]) -> Cores:
    own = rank.measured.cores
    allowed = set(own.allowed)
    on_host = [other for other in ranks if other.host is rank.host]
    if own.quota and (own.throttled or 0) >= thresholds.THROTTLED:
        rivals = on_host
    else:
        rivals = [other for other in on_host if other is rank or not allowed.isdisjoint(other.measured.cores.allowed)]
    measured = [other.measured for other in rivals]
    return Cores(
        tuple(rivals),
        allowed=len(allowed.union(*(one.cores.allowed for one in measured))),
        quota=own.quota,
        throttled=own.throttled or 0,
        compute_threads=sum(one.cores.compute_threads or 0 for one in measured),
        workers=sum(one.workers for one in measured),
        used=sum(one.cores.cores_used or 0 for one in measured),
        used_by_workers=sum(one.worker_cores or 0 for one in measured),
    )
