"""This module compares the ranks' collectives, and follows who waits for whom to the one that holds all up."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field, replace
from typing import Literal

from dstui.common.frozen import frozen
from dstui.records.collectives import Call, Communicator, Dump, GroupCalls, Member, Tally

Source = Literal["dumps", "RAS"]
# In the order in which they explain each other: a rank is absent because it is unresponsive, and not the reverse.
Kind = Literal["differs", "unresponsive", "absent", "circle", "all joined"]

# In any other operation the ranks may pass different amounts.
_EQUAL_AMOUNTS = re.compile(r"_?(?:all_?reduce|broadcast|reduce|all_?gather|reduce_scatter)(?:_base|_single|_tensor)?")
_CLOCKS_DIFFER = 2.0  # seconds


@frozen
class Party:
    """RAS may give no more of some ranks than their process, or than their number."""

    ranks: tuple[int, ...] = ()
    size: int = 0
    members: tuple[Member, ...] = ()
    call: Call | None = None  # the one that they made: for absent ranks, their last

    @property
    def names(self) -> set[object]:
        return {*self.ranks, *((one.address, one.pid) for one in self.members if one.rank is None and one.pid)}


@frozen
class Stuck:
    source: Source
    kind: Kind
    operation: str = ""
    number: int | None = None
    group: str | None = None  # None for the one of all ranks
    waiting: Party = field(default_factory=Party)
    late: Party = field(default_factory=Party)
    unheard: tuple[int, ...] = ()  # the members of whom no dump says anything
    parties: tuple[Party, ...] = ()  # that made different calls, the smallest first
    links: "tuple[Stuck, ...]" = ()  # of a circle, or that follow from this one

    @property
    def is_called_alone(self) -> bool:
        """Most ranks are absent, so the fault may as well lie with the few that made the call."""
        return self.kind == "absent" and self.late.size > self.waiting.size + len(self.unheard)

    @property
    def culprits(self) -> tuple[int, ...]:
        if self.kind == "differs":
            *fewer, most = self.parties
            odd = sorted(rank for party in fewer for rank in party.ranks)
            return tuple(odd) if len(odd) + len(self.unheard) < most.size else ()
        return () if self.is_called_alone else self.late.ranks

    @property
    def suspects(self) -> tuple[int, ...]:
        if self.kind == "circle":
            fewest, next_fewest, *_ = sorted((link.waiting for link in self.links), key=lambda party: party.size)
            return fewest.ranks if fewest.size < next_fewest.size else ()
        if self.kind == "all joined":
            return self.unheard if len(self.unheard) <= self.waiting.size else ()
        return self.waiting.ranks if self.is_called_alone else ()


def stuck_in_dumps(dumps: Iterable[Dump], world_size: int | None) -> Stuck | None:
    by_rank = {dump.rank: dump for dump in dumps if dump.rank is not None}
    size = world_size or max((dump.world_size or 0 for dump in by_rank.values()), default=0)
    world = range(max(min(size, 1 << 16), max(by_rank, default=-1) + 1))
    groups: dict[tuple[str, tuple[int, ...]], dict[int, GroupCalls]] = {}
    for rank, dump in sorted(by_rank.items()):
        for group in dump.groups:
            groups.setdefault((group.name, group.members), {})[rank] = group
    found = []
    for calls in groups.values():
        group = next(iter(calls.values()))
        members = world if group.is_default else group.members or tuple(calls)
        name = None if group.is_default else f"group {group.name}"
        own = [_in_collectives(calls, members, by_rank), *_in_transfers(calls, by_rank)]
        found += [replace(one, group=name) for one in own if one]
    return _root(found)


def _party(ranks: Iterable[int], call: Call | None = None) -> Party:
    listed = tuple(sorted(ranks))
    return Party(listed, len(listed), call=call)


def _in_collectives(calls: dict[int, GroupCalls], members: Sequence[int], dumps: dict[int, Dump]) -> Stuck | None:
    if differing := _first_difference(calls):
        return replace(differing, unheard=tuple(rank for rank in members if rank not in calls))
    made = {call.number: call for group in calls.values() for call in group.calls}
    started = _started(calls, members, dumps, made)
    unheard = tuple(rank for rank in members if rank not in started)
    lowest = min(started.values(), default=0)
    waiting = [rank for rank, count in started.items() if count > lowest]
    behind = {rank: calls[rank].waits_at if rank in calls else None for rank in started.keys() - waiting}
    is_over = any(calls[rank].is_gloo and (calls[rank].waits_at or lowest + 1) > lowest for rank in waiting)
    late = sorted(rank for rank, waits_at in behind.items() if is_over or not waits_at)
    call = made.get(lowest + 1 if late else min(filter(None, behind.values()), default=0))
    if not call:
        return None
    if not late:  # even those that are furthest behind wait in this group
        return Stuck("dumps", "all joined", call.operation, call.number, None, _party(started, call), unheard=unheard)
    if all(_has_finished(calls[rank]) for rank in waiting):
        return None
    absent = _party(late, calls[late[0]].call(lowest) if late[0] in calls else None)
    return Stuck("dumps", "absent", call.operation, call.number, None, _party(waiting, call), absent, unheard)


def _started(
    calls: dict[int, GroupCalls], members: Sequence[int], dumps: dict[int, Dump], made: dict[int, Call]
) -> dict[int, int]:
    """It returns how many collectives each rank had started, where that is known."""
    counts = {rank: group.started for rank, group in calls.items() if group.started is not None}
    counts |= {rank: 0 for rank in members if rank not in calls and rank in dumps and dumps[rank].is_whole}
    # A dump that is older than a call cannot show that its rank stayed away from it.
    return {
        rank: count
        for rank, count in counts.items()
        if count + 1 not in made or made[count + 1].time <= dumps[rank].written + _CLOCKS_DIFFER
    }


def _has_finished(group: GroupCalls) -> bool:
    return bool(group.calls) and group.calls[-1].is_done


def _first_difference(calls: dict[int, GroupCalls]) -> Stuck | None:
    by_number: dict[int, dict[int, Call]] = {}
    for rank, group in calls.items():
        for call in group.calls:
            by_number.setdefault(call.number, {})[rank] = call
    for number, made in sorted(by_number.items()):
        alike: dict[tuple[str, str], list[int]] = {}
        for rank, call in made.items():
            amount = call.amount if _EQUAL_AMOUNTS.fullmatch(call.operation) else ""
            alike.setdefault((call.operation, amount), []).append(rank)
        if len(alike) > 1 and not all(call.is_done for call in made.values()):
            parties = [_party(ranks, made[ranks[0]]) for ranks in sorted(alike.values(), key=len)]
            return Stuck("dumps", "differs", number=number, parties=tuple(parties))
    return None


def _in_transfers(calls: dict[int, GroupCalls], dumps: dict[int, Dump]) -> Iterator[Stuck]:
    for rank, group in calls.items():
        for call in group.transfers:
            if (peer := call.peer) is None:
                continue
            theirs = calls[peer].transfers if peer in calls else ()
            waits = Stuck("dumps", "all joined", call.operation, waiting=_party([rank], call))
            if peer not in dumps or dumps[peer].written + _CLOCKS_DIFFER < call.time:
                yield replace(waits, unheard=(peer,))
            elif any(other.peer == rank and other.operation != call.operation for other in theirs):
                yield replace(waits, waiting=_party([rank, peer], call))
            else:
                yield replace(waits, kind="absent", late=_party([peer]))


def stuck_by_ras(communicators: Iterable[Communicator], world_size: int | None) -> Stuck | None:
    found = []
    for communicator in communicators:
        group = None if communicator.size == world_size else f"a communicator of {communicator.size or 'some'} ranks"
        if missing := communicator.missing:
            found.append(Stuck("RAS", "unresponsive", late=_party_of([Tally(0, len(missing), missing)])))
        for counts in communicator.counts:
            if ahead := counts.tallies[1:]:
                behind = counts.tallies[0]
                waiting, late = _party_of(ahead), _party_of([behind])
                found.append(Stuck("RAS", "absent", counts.operation, behind.count + 1, group, waiting, late))
    return _root(found)


def _party_of(tallies: Sequence[Tally]) -> Party:
    members = tuple(member for tally in tallies for member in tally.members)
    ranks = sorted(member.rank for member in members if member.rank is not None)
    return Party(tuple(ranks), sum(tally.size for tally in tallies), members)


def _root(found: list[Stuck]) -> Stuck | None:
    """A rank that is absent here because it waits elsewhere is only a victim."""
    if outright := [one for one in found if one.kind in ("differs", "unresponsive")]:
        return outright[0]
    absent = [one for one in found if one.kind == "absent"]
    joined = [one for one in found if one.kind == "all joined"]
    waiting = set().union(*(one.waiting.names for one in found))
    for one in sorted(absent, key=lambda one: (one.is_called_alone, not one.late.names)):
        if free := _without(one.late, waiting):
            return replace(one, late=free, links=tuple(other for other in absent if other is not one))
    if joined:
        first = min(joined, key=lambda one: (not one.unheard, one.waiting.call.time if one.waiting.call else 0))
        return replace(first, links=tuple(absent))
    return Stuck(absent[0].source, "circle", links=tuple(absent)) if len(absent) > 1 else None


def _without(party: Party, names: set[object]) -> Party | None:
    gone = party.names & names
    if len(gone) >= party.size:
        return None
    ranks = tuple(rank for rank in party.ranks if rank not in gone)
    members = tuple(one for one in party.members if one.rank not in gone and (one.address, one.pid) not in gone)
    call = party.call if party.ranks[:1] == ranks[:1] else None
    return Party(ranks, party.size - len(gone), members, call)
