"""This module asks NCCL twice, keeps what is this job's and stands still, and finds the ranks' numbers in the job."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from dstui.common.frozen import frozen
from dstui.probes import ras
from dstui.records.collectives import Communicator, Counts, Member
from dstui.watcher import thresholds

_MOST_COMMUNICATORS, _MOST_MEMBERS = 32, 512  # that are stored; the second is for each count


@frozen
class Job:
    ranks: Mapping[int, int | None]  # by the pid that each knows itself by
    addresses: frozenset[str]  # of this host
    world_size: int | None

    def runs(self, member: Member) -> bool:
        """Containers on different hosts often have the same pids."""
        return member.pid in self.ranks and member.address in self.addresses


def stuck_communicators(port: ras.Port, job: Job) -> tuple[Communicator, ...]:
    """It raises RasError."""
    first = _ask(port, job)
    time.sleep(thresholds.RAS_APART)
    return standing_still(first, _ask(port, job))


def _ask(port: ras.Port, job: Job) -> list[Communicator]:
    """Every rank of every job of this user listens on the port, and the kernel chooses who answers."""
    deadline = time.monotonic() + thresholds.RAS_PATIENCE
    problem = None
    for _ in range(thresholds.RAS_TRIES):
        try:
            if (own := of_the_job(ras.ask(port, deadline), job, port.is_shared)) is not None:
                return own
            problem = ras.RasError("named no process of this job")
        except ras.RasError as error:
            problem = problem or error
    assert problem
    raise problem


def of_the_job(communicators: Sequence[Communicator], job: Job, is_shared: bool) -> list[Communicator] | None:
    """It returns None for an answer that is not known to be this job's."""
    is_ours = any(job.runs(member) for one in communicators for member in _members(one))
    lists_everyone = any(len(counts.tallies) == 1 for one in communicators for counts in one.counts)
    if not is_ours and (is_shared or lists_everyone):
        return None
    worlds = [one for one in communicators if _is_the_world(one, job)]
    known = {(member.address, member.pid): member.place for one in worlds for member in _members(one) if member.pid}

    def numbered(member: Member, is_world: bool) -> Member:
        rank = member.place if is_world else known.get((member.address, member.pid or 0))
        if member.pid and job.runs(member):
            return replace(member, rank=job.ranks[member.pid], is_here=True)
        return replace(member, rank=rank)

    own = [_with_members(one, numbered, one in worlds) for one in communicators]
    if not lists_everyone:
        return own
    return [one for one in own if any(member.is_here or member.rank is not None for member in _members(one))]


def _is_the_world(communicator: Communicator, job: Job) -> bool:
    """Its ranks are the job's own numbers: it has the job's size, and this host's ranks stand in their places."""
    members = set(_members(communicator))
    here = [member for member in members if member.address in job.addresses]
    is_in_place = all(member.pid and job.ranks.get(member.pid) == member.place for member in here)
    is_listed_whole = len(members) == communicator.size
    return (
        bool(job.world_size)
        and communicator.size == job.world_size
        and is_in_place
        and bool(here or not is_listed_whole)
    )


def _members(communicator: Communicator) -> Iterator[Member]:
    yield from communicator.missing
    for counts in communicator.counts:
        for tally in counts.tallies:
            yield from tally.members


def _with_members(
    communicator: Communicator, numbered: Callable[[Member, bool], Member], is_world: bool
) -> Communicator:
    missing = tuple(numbered(member, is_world) for member in communicator.missing)
    counts = []
    for one in communicator.counts:
        whole = _with_the_majority(one, communicator) if is_world else one
        tallies = [
            replace(tally, members=tuple(numbered(member, is_world) for member in tally.members))
            for tally in whole.tallies
        ]
        counts.append(Counts(one.operation, tuple(tallies)))
    return replace(communicator, counts=tuple(counts), missing=missing)


def _with_the_majority(counts: Counts, communicator: Communicator) -> Counts:
    """The text answer leaves its members out. They are whoever is left."""
    listed = {member.place for tally in counts.tallies for member in tally.members}
    listed |= {member.place for member in communicator.missing}
    rest = tuple(Member(place) for place in range(communicator.size or 0) if place not in listed)
    tallies = [
        replace(tally, members=rest) if not tally.members and tally.size == len(rest) else tally
        for tally in counts.tallies
    ]
    return Counts(counts.operation, tuple(tallies))


def standing_still(first: Sequence[Communicator], second: Sequence[Communicator]) -> tuple[Communicator, ...]:
    """Unequal counts are normal while anything moves. It raises RasError if that leaves nothing to tell."""
    before = {one.name: one for one in first}
    is_still = {one.name: _numbers(one) for one in first} == {one.name: _numbers(one) for one in second}
    found = []
    for one in second:
        was_missing = {member.place for member in before[one.name].missing} if one.name in before else set()
        missing = tuple(member for member in one.missing if member.place in was_missing)[:_MOST_MEMBERS]
        uneven = tuple(_shortened(counts) for counts in one.counts if len(counts.tallies) > 1 and is_still)
        if missing or uneven:
            found.append(replace(one, counts=uneven, missing=missing))
    if not found and not is_still:
        raise ras.RasError("shows that collectives are still being launched")
    return tuple(found[:_MOST_COMMUNICATORS])


def _numbers(communicator: Communicator) -> list[tuple[str, int, int]]:
    return [(counts.operation, tally.count, tally.size) for counts in communicator.counts for tally in counts.tallies]


def _shortened(counts: Counts) -> Counts:
    return Counts(counts.operation, tuple(replace(one, members=one.members[:_MOST_MEMBERS]) for one in counts.tallies))
