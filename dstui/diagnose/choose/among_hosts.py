"""The third round picks among the hosts' failures, and notes how the other hosts stand to the winner."""

import signal
from collections.abc import Sequence
from dataclasses import replace

from dstui.diagnose import thresholds
from dstui.diagnose.choose.collectives import with_collectives
from dstui.diagnose.choose.host_rules import Kind, first_to_fail, kind_of, rivals_of
from dstui.diagnose.choose.on_host import with_the_other_hosts
from dstui.diagnose.choose.outside import explained_by_silence
from dstui.diagnose.evidence import Contact
from dstui.diagnose.failure import Failure, Suspicion
from dstui.diagnose.verdict import Host, HostOrder, HostVerdict, Verdict
from dstui.records.collectives import Dump

_MOST_CONSEQUENCES, _MOST_SUSPECTS = 2, 8  # that are mentioned


def job_verdict(verdicts: Sequence[HostVerdict], contacts: Sequence[Contact], dumps: Sequence[Dump]) -> Verdict:
    """The first verdict is that of the host that the user came through."""
    hosts = hosts_of(verdicts, contacts)
    evidence = [verdict.evidence for verdict in verdicts]
    if not hosts:
        alone = with_collectives(verdicts[0], evidence, dumps)
        return Verdict(alone, alone, alone.failure)
    if not (first := first_to_fail(hosts)):
        described = _least_finished(hosts)
        return Verdict(verdicts[0], described, described.failure, hosts)
    source = with_collectives(_seen_with_the_others(first, hosts), evidence, dumps)
    assert source.failure
    order = HostOrder(first, kind_of(first) == Kind.OWN, consequences=_consequences(first, hosts))
    failure, order = explained_by_silence(source.failure, order, hosts) or _placed(source.failure, order, hosts)
    return Verdict(source, source, failure, hosts, order)


def hosts_of(verdicts: Sequence[HostVerdict], contacts: Sequence[Contact]) -> tuple[Host, ...]:
    return tuple(
        Host(verdict, verdict.evidence.recording, contact)
        for verdict, contact in zip(verdicts, contacts, strict=False)
        if verdict.evidence.recording
    )


def _least_finished(hosts: Sequence[Host]) -> HostVerdict:
    """A host that was recorded over ssh has no command of its own to judge by."""
    own = [host.verdict for host in hosts if not host.links]
    for outcome in ("running", "incomplete"):
        for verdict in own:
            if verdict.outcome == outcome:
                return verdict
    return own[0]


def _seen_with_the_others(first: Host, hosts: Sequence[Host]) -> HostVerdict:
    if not first.ranks:
        return first.verdict
    errors, steps = [], []
    for host in hosts:
        if host is first:
            continue
        if host.ranks and host.ending:
            errors += [error for error in host.ending.errors if error.rank is not None]
        steps += [log.progress.step for log in host.evidence.logs if log.progress.step is not None]
    return with_the_other_hosts(first.verdict, tuple(errors), max(steps, default=None))


def _consequences(first: Host, hosts: Sequence[Host]) -> tuple[Host, ...]:
    """These have failed in a more telling way, but so late that it may be a result."""
    if kind_of(first) == Kind.OWN:
        return ()
    return tuple(host for host in hosts if host.ranks and kind_of(host) == Kind.OWN)[:_MOST_CONSEQUENCES]


def _placed(failure: Failure, order: HostOrder, hosts: Sequence[Host]) -> tuple[Failure, HostOrder]:
    first = order.first
    alike = _with_the_same_error(first, hosts)
    further = {rank for host in alike if host.failure for rank in host.failure.ranks} - set(failure.ranks)
    if further:
        failure = replace(failure, ranks=tuple(sorted({*failure.ranks, *further})), suspicions=())
    named = _named_hosts(failure, first, alike, hosts)
    order = replace(order, named=named, ranks=failure.ranks, further_ranks=tuple(sorted(further)))
    if not named:
        return failure, order
    failure = replace(failure, hosts=_names(named))
    if kind_of(first) not in (Kind.OWN, Kind.ENDED):
        return failure, order
    order = _with_rivals(order, failure, hosts)
    return _with_the_tie(_with_doubts(failure, order), order), order


def _with_the_same_error(first: Host, hosts: Sequence[Host]) -> list[Host]:
    """Then it is no host's fault, whichever came first."""
    if not (own := _exception_of(first)):
        return []
    same = [host for host in hosts if host is not first and _exception_of(host) == own]
    return [host for host in same if host.failure and set(host.failure.ranks) <= set(host.ranks)]


def _exception_of(host: Host) -> object:
    error = host.ending.error if host.ending else None
    if not error or not error.exception or not host.ranks or kind_of(host) != Kind.OWN:
        return None
    return error.exception, error.message, error.frames[-1:], error.signature


def _named_hosts(failure: Failure, first: Host, alike: list[Host], hosts: Sequence[Host]) -> tuple[Host, ...]:
    failed_alike = {id(host) for host in (first, *alike)} if alike else set()
    named = [host for host in hosts if id(host) in failed_alike or not set(host.ranks).isdisjoint(failure.ranks)]
    if not named and first.ranks and _lies_on(first, hosts):
        return (first,)
    return tuple(sorted(named, key=lambda host: host is not first))


def _lies_on(first: Host, hosts: Sequence[Host]) -> bool:
    """A signal from outside points at a host only if no other got one."""
    if kind_of(first) != Kind.ENDED:
        return kind_of(first) in (Kind.OWN, Kind.FOLLOW_ON, Kind.MUTE)
    was_stopped = first.ending is not None and first.ending.stopped_on_request
    return not was_stopped and sum(kind_of(host) == Kind.ENDED for host in hosts) == 1


def _names(hosts: Sequence[Host]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(host.name for host in hosts))


def _with_rivals(order: HostOrder, failure: Failure, hosts: Sequence[Host]) -> HostOrder:
    first = order.first
    earlier = _well_before(first, hosts)
    rivals = rivals_of(first, hosts, failure.hosts)
    tied = tuple(host for host in rivals if not first.lead_over(host))
    is_open_kill = failure.exit_code == -signal.SIGKILL and (failure.confidence != "certain" or earlier)
    return replace(
        order,
        earlier=earlier,
        killed_at_once=_killed_with(first, rivals) if is_open_kill else (),
        tied=tied,
        runner_up=None if tied else min(rivals, key=first.lead_over, default=None),
    )


def _well_before(first: Host, hosts: Sequence[Host]) -> Host | None:
    earlier = [host for host in hosts if host.ending and host.ranks and host.lead_over(first) > thresholds.WELL_BEFORE]
    return max(earlier, key=lambda host: host.lead_over(first), default=None)


def _killed_with(first: Host, rivals: Sequence[Host]) -> tuple[Host, ...]:
    killed = [host for host in rivals if host.failure and host.failure.exit_code == -signal.SIGKILL]
    return tuple(host for host in killed if first.lead_over(host) < thresholds.KILLED_AT_ONCE)


def _with_doubts(failure: Failure, order: HostOrder) -> Failure:
    if order.killed_at_once or tied_otherwise(order, failure):
        return replace(failure, confidence="possible")
    if order.earlier and failure.confidence == "certain":
        return replace(failure, confidence="likely")
    return failure


def tied_otherwise(order: HostOrder, failure: Failure) -> list[Host]:
    """These tied hosts failed of another cause."""
    return [host for host in order.tied if host.failure and host.failure.cause != failure.cause]


def _with_the_tie(failure: Failure, order: HostOrder) -> Failure:
    """Ranks that died of one cause in the same second are all named. Otherwise they are only suspects."""
    if not order.tied:
        return failure
    ranks = sorted({*failure.ranks, *(rank for host in order.tied if host.failure for rank in host.failure.ranks)})
    failure = replace(failure, hosts=_names((*order.named, *order.tied)))
    clocks_agree = order.first.offset_from(order.tied[0]).error < thresholds.CLOCKS_AGREE
    if clocks_agree and not tied_otherwise(order, failure):
        return replace(failure, ranks=tuple(ranks))
    suspicions = tuple(Suspicion(rank, "first here") for rank in ranks[:_MOST_SUSPECTS])
    return replace(failure, ranks=(), suspicions=suspicions)
