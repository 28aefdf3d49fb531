"""This module counts one rank's samples: its shares with their errors, and the places where its time goes."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import pairwise

from dstui.common.clues import Frame
from dstui.common.frozen import frozen
from dstui.profiling import thresholds
from dstui.profiling.phases import Moment, feeders_in, in_worker, inferring_in, moment_of
from dstui.records.profile import HostSamples, Phase, RankSamples, RankShares, Share, Stacks

_Z = 1.96  # standard errors in half of a 95% interval


@frozen
class Spot:
    """A spot is a function in which time goes."""

    frame: Frame  # at its most frequent line
    share: float


@frozen
class Rank:
    number: int
    host: HostSamples
    measured: RankSamples
    moments: tuple[Moment, ...]  # one for each sample, in order

    @cached_property
    def phases(self) -> Counter[Phase]:
        return Counter(moment.phase for moment in self.moments)

    @property
    def gpu_idle(self) -> float | None:
        return None if self.measured.gpu_busy is None else 1 - self.measured.gpu_busy

    @property
    def has_stacks(self) -> bool:
        return len(self.moments) >= thresholds.FEWEST_SAMPLES

    @property
    def stands_still(self) -> bool:
        return self.has_stacks and len(self.measured.stacks.distinct) == 1

    @property
    def lacks_core(self) -> float:
        return self.measured.cores.waiting or 0

    @cached_property
    def waiting(self) -> float:
        """It is the share in which the rank may wait for the others."""
        return self.share_where(lambda moment: moment.phase == "communication" or moment.may_wait)

    @cached_property
    def working(self) -> float:
        return sum(spot.share for spot in self.work_spots.values())

    @cached_property
    def work_spots(self) -> dict[tuple[str, ...], Spot]:
        """It has the functions in which the rank computes, and surely does not wait. The largest comes first."""
        places = (moment.place for moment in self.moments if moment.phase == "compute" and not moment.may_wait)
        return {_function_of(spot.frame): spot for spot in spots_among(places, len(self.moments))}

    def share_in(self, frame: Frame) -> float:
        """It returns the share in which the rank computes in that frame's function."""
        spot = self.work_spots.get(_function_of(frame))
        return spot.share if spot else 0

    def share(self, phase: Phase) -> float:
        return self.phases[phase] / len(self.moments) if self.moments else 0

    def share_where(self, holds: Callable[[Moment], object]) -> float:
        return sum(1 for moment in self.moments if holds(moment)) / len(self.moments) if self.moments else 0

    def error(self, share: float) -> float:
        """py-spy samples at random intervals, so counts are binomial. This is Agresti and Coull's interval."""
        count = len(self.moments) + _Z**2
        centre = (share * len(self.moments) + _Z**2 / 2) / count
        return _Z * math.sqrt(centre * (1 - centre) / count)

    def stretches(self, phase: Phase) -> int:
        """It returns how often the rank was seen to enter the phase. One sample outside it may be a torn read."""
        inside = [index for index, moment in enumerate(self.moments) if moment.phase == phase]
        return bool(inside) + sum(later - earlier > 2 for earlier, later in pairwise(inside))

    def spots(self, phase: Phase) -> list[Spot]:
        return spots_among([moment.place for moment in self.moments if moment.phase == phase], len(self.moments))

    @cached_property
    def worker_places(self) -> list[Frame | None]:
        """None stands for a sample in which the worker waited. A worker that never fetched serves another loader."""
        places: list[Frame | None] = []
        for stacks in self.measured.worker_stacks:
            distinct = [in_worker(stack) for stack in _frames_of(stacks, self.host)]
            if any(distinct):
                places += [distinct[index] for index in stacks.order]
        return places

    @cached_property
    def inference(self) -> Spot | None:
        """It is the largest of the user's functions that run a model without gradients, with all that it calls."""
        marked = {self.host.frames[index] for index in self.host.without_gradients}
        distinct = inferring_in(_frames_of(self.measured.stacks, self.host), marked)
        samples = zip(self.measured.stacks.order, self.moments, strict=True)
        places = [distinct[index] for index, moment in samples if moment.phase != "evaluation"]
        return next(iter(spots_among(filter(None, places), len(places))), None)

    def as_shares(self) -> RankShares:
        shares = [(phase, self.share(phase)) for phase, _ in self.phases.most_common()]
        return RankShares(
            self.number,
            self.host.host,
            len(self.moments),
            tuple(Share(phase, round(share, 3), round(self.error(share), 3)) for phase, share in shares),
            self.measured.cores.running,
            self.measured.cores.waiting,
            self.measured.gpu_busy,
        )


def ranks_of(hosts: Sequence[HostSamples], offloads: bool) -> list[Rank]:
    """A process without a number of its own gets the lowest that is free."""
    taken = {one.rank for host in hosts for one in host.ranks}
    free = (number for number in range(len(taken) + sum(len(host.ranks) for host in hosts)) if number not in taken)
    ranks: dict[int, Rank] = {}
    for host in hosts:
        generators = {host.frames[index] for index in host.generators}
        for one in host.ranks:
            stacks = _frames_of(one.stacks, host)
            feeders = feeders_in(stacks, generators)
            distinct = [moment_of(stack, feeders, offloads) for stack in stacks]
            number = next(free) if one.rank is None or one.rank in ranks else one.rank
            ranks[number] = Rank(number, host, one, tuple(distinct[index] for index in one.stacks.order))
    return [ranks[number] for number in sorted(ranks)]


def _function_of(frame: Frame) -> tuple[str, ...]:
    """All of a script's top level is one function, so there the line counts too."""
    return frame.path, frame.function, str(frame.line) if frame.function == "<module>" else ""


def spots_among(places: Iterable[Frame], samples: int) -> list[Spot]:
    """The largest comes first."""
    by_function: dict[tuple[str, ...], Counter[Frame]] = {}
    for frame in places:
        by_function.setdefault(_function_of(frame), Counter())[frame] += 1
    spots = [Spot(lines.most_common(1)[0][0], lines.total() / samples) for lines in by_function.values()]
    return sorted(spots, key=lambda spot: -spot.share)


def _frames_of(stacks: Stacks, host: HostSamples) -> list[list[Frame]]:
    return [[host.frames[index] for index in stack] for stack in stacks.distinct]
