"""Which of a job's hosts failed first. As within a host, kind counts before time."""

import math
from collections.abc import Sequence

from dstui.diagnose.hosts import Host, lead, offset
from dstui.diagnose.ranking import FOLLOW_ONS
from dstui.records.diagnosis import Diagnosis

# What a host's own verdict can be, most telling first.
OWN, FOLLOW_ON, ENDED, HUNG, VICTIM, MUTE, FINE = range(7)
_CLEAN_UP = 10.0  # seconds after another host's failure from which a bare signal is only its consequence


def kind_of(host: Host) -> int:
    case, diagnosis = host.verdict.case, host.verdict.diagnosis
    if not case:
        return HUNG if diagnosis.outcome == "hung" else FINE
    if diagnosis.cause == "node_unreachable" and host.links:  # only ssh's own complaint, with its prefix
        return FINE
    if case.fault.only_victims:
        return VICTIM
    if diagnosis.cause in FOLLOW_ONS or diagnosis.cause == "unknown":
        return FOLLOW_ON if diagnosis.cause in FOLLOW_ONS else MUTE if not diagnosis.ranks else ENDED
    return ENDED if diagnosis.cause in ("terminated", "scheduler_kill") else OWN


def _candidates(hosts: Sequence[Host]) -> list[Host]:
    restarted = [host for host in hosts if _restart_of(host)]
    failed = [host for host in hosts if kind_of(host) != FINE and not _is_left_behind(host, restarted)]
    return [host for host in failed if not _is_aftermath(host, failed) and not _is_told_better(host, failed)]


def _restart_of(host: Host) -> float | None:
    """When its ranks began, if they are not its first."""
    first = next((process for process in host.recording.processes if process.seen.role == "rank"), None)
    ranks = host.verdict.launch.ranks
    return ranks[0].seen.time if ranks and first and not any(first is rank for rank in ranks) else None


def _is_left_behind(host: Host, restarted: Sequence[Host]) -> bool:
    """An elastic job has gone on without it."""
    return any(
        host.recording.ended
        and other.verdict.launch.world_size != host.verdict.launch.world_size
        and _at(host, other) < (_restart_of(other) or 0)
        for other in restarted
    )


def first_to_fail(hosts: Sequence[Host]) -> Host | None:
    failed = _candidates(hosts)
    if not failed:
        return None
    best = min(map(kind_of, failed))
    alike = [host for host in failed if kind_of(host) == best]
    earliest = min(alike, key=lambda host: _at(host, alike[0]))
    tied = [host for host in alike if not lead(earliest, host)]
    return min(tied, key=lambda host: (_doubt(host), host is not earliest))


def _at(host: Host, reference: Host) -> float:
    """Its failure, on the reference's clock."""
    return (host.failed_at or math.inf) - offset(host, reference).seconds


def _doubt(host: Host) -> tuple[bool, ...]:
    diagnosis, case = host.verdict.diagnosis, host.verdict.case
    is_clean_up = bool(case and (case.fault.stop or case.fault.signal == 15))
    is_unknown = diagnosis.cause in ("user_exception", "native_crash")  # as a victim's new wording would be
    waited = diagnosis.cause == "collective_timeout"
    return is_clean_up, is_unknown, not host.state.watch.stacks, not waited, not diagnosis.ranks, not host.ranks


def _is_aftermath(host: Host, failed: Sequence[Host]) -> bool:
    """Schedulers, launchers and dstui end the other hosts once one has failed or hangs."""
    case, kind = host.verdict.case, kind_of(host)
    if not case:
        return False
    if any(other.state.watch.stopped_hang for other in failed) and kind != OWN:
        return True
    stoppers = [
        other for other in failed if other.verdict.case and other.verdict.case.fault.stop and not case.fault.stop
    ]
    if any(offset(host, other).error < 1 and _at(host, other) >= _at(other, other) for other in stoppers):
        return True
    # A host that thrashes can make the others time out long before its OOM kill.
    is_proven = (host.verdict.diagnosis.cause, host.verdict.diagnosis.confidence) == ("host_oom", "certain")
    if kind >= VICTIM or (kind == OWN and (case.fault.error or is_proven)):
        return False
    # A victim can notice a rank's end before its recorder does.
    margin = _CLEAN_UP if kind != ENDED or host.verdict.diagnosis.cause == "unknown" else 1
    was_stopped = bool(case.fault.stop and not case.fault.stop.forwarded)
    return any(
        lead(other, host) > margin and (kind_of(other) != HUNG or was_stopped) for other in failed if other is not host
    )


def _is_told_better(host: Host, hosts: Sequence[Host]) -> bool:
    """It has only read in a log what another host's recorder saw."""
    case, named = host.verdict.case, set(host.verdict.diagnosis.ranks)
    if host.ranks and kind_of(host) == OWN and named and named.isdisjoint(host.ranks):
        return any(kind_of(other) == OWN and named.intersection(other.ranks) for other in hosts)
    if host.links or host.ranks or not case or case.fault.stop:
        return False
    recorded = [other for other in hosts if other.links and kind_of(other) != FINE]
    labels = {label for other in recorded for label in labels_of(other.name)}
    return bool(labels.intersection(host.verdict.diagnosis.hosts)) or any(
        other.verdict.diagnosis.cause == host.verdict.diagnosis.cause for other in recorded
    )


def labels_of(name: str) -> set[str]:
    """What pdsh may put before a host's lines."""
    host = name.rpartition("@")[2]
    return {host, host if host.replace(".", "").isdecimal() else host.partition(".")[0]}


def rivals(first: Host, hosts: Sequence[Host], diagnosis: Diagnosis) -> list[Host]:
    """Those that could have been first just as well."""
    alike = [
        host for host in _candidates(hosts) if host is not first and host.ranks and kind_of(host) == kind_of(first)
    ]
    return [host for host in alike if host.name not in diagnosis.hosts and _doubt(host)[0] <= _doubt(first)[0]]
