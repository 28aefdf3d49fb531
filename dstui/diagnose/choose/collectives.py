"""What the collectives show is held against what the stacks and the log say about who held the others up."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.failure import Blame, Collectives, Failure, Sign, Suspicion
from dstui.diagnose.incidents.collectives import Stuck, stuck_by_ras, stuck_in_dumps
from dstui.diagnose.verdict import HostVerdict
from dstui.records.collectives import Dump

_MOST_SUSPECTS = 8


def latest_dumps(hosts: Iterable[HostEvidence], on_disk: Iterable[Dump]) -> list[Dump]:
    """It returns each rank's latest that can be used, and then the files that cannot."""
    dumps = [*(dump for host in hosts for dump in host.watch.dumps.values()), *on_disk]
    dumps.sort(key=lambda dump: (dump.last_time or 0, dump.written))
    usable = {dump.rank: dump for dump in dumps if not dump.problem}
    paths = {dump.path for dump in usable.values()}
    unusable = {dump.path: dump for dump in dumps if dump.problem and dump.path not in paths}
    return [*usable.values(), *unusable.values()]


def with_collectives(verdict: HostVerdict, hosts: Sequence[HostEvidence], on_disk: Sequence[Dump]) -> HostVerdict:
    failure = verdict.failure
    if failure and failure.cause != "collective_timeout":
        return verdict
    dumps = [dump for dump in latest_dumps(hosts, on_disk) if not dump.problem]
    asked = verdict.evidence.watch.collectives
    if not dumps and not asked:
        return verdict
    size = verdict.launch.world_size
    found = [stuck_in_dumps(dumps, size), stuck_by_ras(asked.communicators, size) if asked else None]
    stuck = sorted(filter(None, found), key=lambda one: (not one.culprits, one.kind == "all joined"))
    if not failure:
        return _hung_by_the_dumps(verdict, stuck, dumps)
    return replace(verdict, failure=_blamed(failure, Collectives(tuple(stuck), tuple(dumps))))


def _hung_by_the_dumps(verdict: HostVerdict, stuck: list[Stuck], dumps: list[Dump]) -> HostVerdict:
    """The log just stops, as it does under a timeout of months. A dump of a running job can be uneven too."""
    if verdict.outcome != "incomplete" or verdict.evidence.recording or not stuck or stuck[0].kind == "all joined":
        return verdict
    step = verdict.health.step if verdict.health else None
    hang = Failure(None, verdict.evidence, verdict.launch, "collective_timeout", "possible", step=step, is_hang=True)
    return replace(verdict, failure=_blamed(hang, Collectives(tuple(stuck), tuple(dumps))), health=None)


def _blamed(failure: Failure, found: Collectives) -> Failure:
    if not found.stuck:
        return replace(failure, collectives=found)
    first = found.stuck[0]
    if failure.standstill and any(group.held for group in failure.standstill.comparison.odd):
        return replace(failure, collectives=replace(found, is_overruled=True))  # a rank that cannot run explains all
    claims = [set(ranks) for ranks in (failure.ranks, *(one.culprits for one in found.stuck)) if ranks]
    if first.culprits and set.intersection(*claims):
        return _named(failure, replace(found, is_confirmed=len(claims) > 1))
    if first.culprits or (failure.ranks and _rules_out(first, failure.ranks)):
        return _disputed(failure, replace(found, disputed=failure.ranks, is_disputed=True))
    failure = replace(
        failure, collectives=found, confidence="certain" if first.kind == "differs" else failure.confidence
    )
    if failure.ranks or not first.suspects:
        return failure
    sign: Sign = "no dump" if first.kind == "all joined" else "other collective"
    return replace(failure, suspicions=_suspicions(dict.fromkeys(first.suspects, sign), failure))


def _rules_out(stuck: Stuck, ranks: tuple[int, ...]) -> bool:
    """These ranks were taken to be late, and have joined."""
    is_waiting = stuck.kind == "all joined" or (stuck.kind == "absent" and not stuck.is_called_alone)
    return is_waiting and set(ranks) <= set(stuck.waiting.ranks)


def _named(failure: Failure, found: Collectives) -> Failure:
    ranks, recording = found.stuck[0].culprits, failure.host.recording
    if found.stuck[0].kind == "differs":  # that never clears, as slow work does
        failure = replace(failure, confidence="certain")
    if ranks != failure.ranks:
        is_here = set(ranks) <= {rank.seen.rank for rank in failure.launch.ranks}
        failure = replace(failure, blame=Blame(ranks), hosts=(recording.started.host,) if recording and is_here else ())
    return replace(failure, ranks=ranks, suspicions=(), collectives=found)


def _disputed(failure: Failure, found: Collectives) -> Failure:
    signs: dict[int, Sign] = {rank: "collectives" for one in found.stuck for rank in one.culprits}
    signs = signs or dict.fromkeys(found.stuck[0].suspects, "no dump")
    by_stacks = failure.standstill and failure.standstill.comparison.is_clear
    signs |= dict.fromkeys(failure.ranks, "odd stack" if by_stacks else "the log")
    return replace(
        failure, ranks=(), hosts=(), blame=Blame(), suspicions=_suspicions(signs, failure), collectives=found
    )


def _suspicions(signs: dict[int, Sign], failure: Failure) -> tuple[Suspicion, ...]:
    earlier = [one for one in failure.suspicions if one.rank not in signs]
    return (*(Suspicion(rank, sign) for rank, sign in signs.items()), *earlier)[:_MOST_SUSPECTS]
