"""These rules say which of a job's hosts failed first. As within a launch, kind counts before time."""

import math
import signal
from collections.abc import Sequence
from enum import IntEnum, auto

from dstui.common.causes import FOLLOW_ONS
from dstui.diagnose import thresholds
from dstui.diagnose.choose.rules import best
from dstui.diagnose.verdict import Host


class Kind(IntEnum):
    """This is what a host's own verdict can be, the most telling first."""

    OWN = auto()  # a rank's own error or fatal signal
    FOLLOW_ON = auto()  # a network error, which a victim can have too
    ENDED = auto()  # by a signal from outside, or with a bare exit status
    HUNG = auto()
    VICTIM = auto()
    MUTE = auto()  # nothing says how or which rank
    FINE = auto()


def kind_of(host: Host) -> Kind:
    failure = host.failure
    if not failure or (failure.cause == "node_unreachable" and host.links):  # only ssh's own complaint
        return Kind.FINE
    if not failure.ending:
        return Kind.HUNG
    if failure.ending.only_victims:
        return Kind.VICTIM
    if failure.cause in FOLLOW_ONS:
        return Kind.FOLLOW_ON
    if failure.cause == "unknown" and not failure.ranks:
        return Kind.MUTE
    return Kind.ENDED if failure.cause in ("terminated", "scheduler_kill", "unknown") else Kind.OWN


def first_to_fail(hosts: Sequence[Host]) -> Host | None:
    failed = _candidates(hosts)
    if not failed:
        return None
    most_telling = min(map(kind_of, failed))
    alike = [host for host in failed if kind_of(host) == most_telling]
    earliest = min(alike, key=lambda host: _failure_time(host, alike[0]))
    tied = [host for host in alike if host is not earliest and not earliest.lead_over(host)]
    rules = (_was_not_cleaned_up, _has_a_known_cause, _has_stacks, _timed_out, _names_a_rank, _has_ranks)
    return best([earliest, *tied], rules)


def rivals_of(first: Host, hosts: Sequence[Host], named: Sequence[str]) -> list[Host]:
    """These could have been first just as well."""
    alike = [host for host in _candidates(hosts) if host is not first and kind_of(host) == kind_of(first)]
    others = [host for host in alike if host.ranks and host.name not in named]
    return list(filter(_was_not_cleaned_up, others)) if _was_not_cleaned_up(first) else others


def labels_of(name: str) -> set[str]:
    """pdsh may put any of these before a host's lines."""
    host = name.rpartition("@")[2]
    return {host, host if host.replace(".", "").isdecimal() else host.partition(".")[0]}


def _was_not_cleaned_up(host: Host) -> bool:
    return not host.ending or not (host.ending.stop or host.ending.signal == signal.SIGTERM)


def _has_a_known_cause(host: Host) -> bool:
    """A victim's error in a new wording would have one of these two."""
    return host.failure is not None and host.failure.cause not in ("user_exception", "native_crash")


def _has_stacks(host: Host) -> bool:
    return host.evidence.watch.stacks is not None


def _timed_out(host: Host) -> bool:
    return host.failure is not None and host.failure.cause == "collective_timeout"


def _names_a_rank(host: Host) -> bool:
    return host.failure is not None and bool(host.failure.ranks)


def _has_ranks(host: Host) -> bool:
    return bool(host.ranks)


def _failure_time(host: Host, reference: Host) -> float:
    """It is on the reference's clock."""
    return (host.failed_at or math.inf) - host.offset_from(reference).seconds


def _candidates(hosts: Sequence[Host]) -> list[Host]:
    failed = [host for host in hosts if kind_of(host) != Kind.FINE]
    restarted = [host for host in hosts if _restart_of(host)] if failed else []
    failed = [host for host in failed if not _is_left_behind(host, restarted)]
    return [host for host in failed if not _is_aftermath(host, failed) and not _is_told_better(host, failed)]


def _restart_of(host: Host) -> float | None:
    """It returns when the host's ranks began, if they are not its first."""
    first = next((process for process in host.recording.processes if process.seen.role == "rank"), None)
    ranks = host.verdict.launch.ranks
    return ranks[0].seen.time if ranks and first and first not in ranks else None


def _is_left_behind(host: Host, restarted: Sequence[Host]) -> bool:
    """An elastic job has gone on without it."""
    if not host.recording.ended:
        return False
    resized = [other for other in restarted if other.verdict.launch.world_size != host.verdict.launch.world_size]
    return any(_failure_time(host, other) < (_restart_of(other) or 0) for other in resized)


def _is_aftermath(host: Host, failed: Sequence[Host]) -> bool:
    """Schedulers, launchers and dstui end the other hosts once one has failed or hangs."""
    if not host.ending:
        return False
    if kind_of(host) != Kind.OWN and any(other.evidence.watch.stopped_hang for other in failed):
        return True
    if not host.ending.stop and any(_follows_the_stop_of(host, other) for other in failed):
        return True
    return _may_be_a_clean_up(host) and _came_well_after_another(host, failed)


def _follows_the_stop_of(host: Host, other: Host) -> bool:
    if not other.ending or not other.ending.stop or host.offset_from(other).error >= thresholds.CLOCKS_AGREE:
        return False
    return _failure_time(host, other) >= _failure_time(other, other)


def _may_be_a_clean_up(host: Host) -> bool:
    assert host.failure and host.ending
    if kind_of(host) != Kind.OWN:
        return kind_of(host) < Kind.VICTIM
    # A host that thrashes can make the others time out long before its OOM kill.
    is_oom_kill = (host.failure.cause, host.failure.confidence) == ("host_oom", "certain")
    return not host.ending.error and not is_oom_kill


def _came_well_after_another(host: Host, failed: Sequence[Host]) -> bool:
    assert host.failure and host.ending
    is_from_outside = kind_of(host) == Kind.ENDED and host.failure.cause != "unknown"
    margin = thresholds.SIGNAL_AFTER_A_FAILURE if is_from_outside else thresholds.HOST_CLEAN_UP
    # A hang ends nothing by itself.
    others = [other for other in failed if kind_of(other) != Kind.HUNG or host.ending.stopped_on_request]
    return any(other.lead_over(host) > margin for other in others if other is not host)


def _is_told_better(host: Host, failed: Sequence[Host]) -> bool:
    """It has only read in a log what another host's recorder saw."""
    if host.ranks:
        return _names_another_hosts_ranks(host, failed)
    if host.links or not host.ending or host.ending.stop:
        return False
    return any(_saw_the_same(other, host) for other in failed if other.links)


def _names_another_hosts_ranks(host: Host, failed: Sequence[Host]) -> bool:
    assert host.failure
    named = set(host.failure.ranks)
    if kind_of(host) != Kind.OWN or not named.isdisjoint(host.ranks):
        return False
    return any(kind_of(other) == Kind.OWN and named.intersection(other.ranks) for other in failed)


def _saw_the_same(recorded: Host, starter: Host) -> bool:
    assert recorded.failure and starter.failure
    is_named = not labels_of(recorded.name).isdisjoint(starter.failure.hosts)
    return is_named or recorded.failure.cause == starter.failure.cause
