"""One verdict from those of a job's hosts. As within a host, kind counts before time."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dstui.diagnose.hosts import Host, lead, offset
from dstui.diagnose.ranking import FOLLOW_ONS
from dstui.diagnose.silence import is_silent, silence_warning, with_silence
from dstui.diagnose.verdict import Verdict, diagnose
from dstui.model import words
from dstui.model.findings import Alternative, Diagnosis, Evidence, Suspect
from dstui.model.frozen import frozen
from dstui.model.watch import CONNECTED, Linked

# What a host's own verdict can be, most telling first.
OWN, FOLLOW_ON, ENDED, HUNG, VICTIM, MUTE, FINE = range(7)
_CLEAN_UP = 10.0  # seconds after another host's failure from which a bare signal is only its consequence


@frozen
class Joint:
    verdict: Verdict
    source: Host  # whose verdict it is built on
    culprit: Host | None = None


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


def first_to_fail(hosts: Sequence[Host]) -> Host | None:
    failed = [host for host in hosts if kind_of(host) != FINE]
    failed = [host for host in failed if not _is_aftermath(host, failed) and not _is_told_better(host, hosts)]
    if not failed:
        return None
    best = min(map(kind_of, failed))
    alike = [host for host in failed if kind_of(host) == best]
    earliest = min(alike, key=lambda host: _at(host, alike[0]))
    tied = [host for host in alike if not lead(earliest, host)]
    return min(tied, key=lambda host: (_doubt(host), host is not earliest))


def joint_verdict(hosts: Sequence[Host], unrecorded: Sequence[Linked]) -> Joint:
    """The first host is the one that the user came through."""
    if not (first := first_to_fail(hosts)):
        return Joint(
            replace(hosts[0].verdict, diagnosis=_with_the_rest(_without_failure(hosts), hosts, unrecorded)), hosts[0]
        )
    verdict, kind = _with_all_errors(first, hosts), kind_of(first)
    diagnosis = verdict.diagnosis
    if (kind != OWN or diagnosis.cause == "node_unreachable") and (silence := with_silence(diagnosis, first, hosts)):
        diagnosis, named = silence[0], [silence[1]]
    else:
        named = [host for host in hosts if set(host.ranks) & set(diagnosis.ranks)]
        named = named or [host for host in hosts if host is first and host.ranks and kind in (OWN, FOLLOW_ON, MUTE)]
        named.sort(key=lambda host: host is not first)
        diagnosis = _placed(diagnosis, named, first, kind)
        if kind in (OWN, ENDED) and named:
            diagnosis = _with_the_order(diagnosis, first, hosts)
    diagnosis = _with_the_rest(diagnosis, hosts, unrecorded)
    return Joint(replace(verdict, diagnosis=diagnosis), first, named[0] if named else None)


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
    if kind >= VICTIM or (kind == OWN and (case.fault.error or host.verdict.diagnosis.confidence == "certain")):
        return False
    # A victim can notice a rank's end before its recorder does.
    margin = _CLEAN_UP if kind != ENDED or host.verdict.diagnosis.cause == "unknown" else 1
    was_stopped = bool(case.fault.stop and not case.fault.stop.forwarded)
    return any(
        lead(other, host) > margin and (kind_of(other) != HUNG or was_stopped) for other in failed if other is not host
    )


def _is_told_better(host: Host, hosts: Sequence[Host]) -> bool:
    """The starting host has only the log of what the others' recorders saw."""
    case = host.verdict.case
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


def _with_all_errors(first: Host, hosts: Sequence[Host]) -> Verdict:
    """Who only waited, and who was behind, shows only across hosts."""
    cases = [case for host in hosts if host is not first and host.ranks and (case := host.verdict.case)]
    errors = tuple(error for case in cases for error in case.fault.errors if error.rank is not None)
    if not errors or not first.verdict.case or not first.ranks:
        return first.verdict
    return diagnose(replace(first.state, errors_elsewhere=errors))


def _placed(diagnosis: Diagnosis, named: list[Host], first: Host, kind: int) -> Diagnosis:
    if not named:
        return diagnosis
    names = tuple(host.name for host in named)
    if len(named) > 1:
        note = f"The hosts: {words.shortened(', '.join(names), 200)}."
        return replace(diagnosis, hosts=names, notes=(note, *diagnosis.notes))
    host = named[0]
    gpus = sorted({gpu for rank in diagnosis.ranks if (gpu := _gpu_of(host, rank))})
    place = host.name + (f", GPU {gpus[0]}" if len(gpus) == 1 else "")
    notes = [f"Commands that look at or change the machine are meant for {host.name}."] * (
        kind == OWN and host is first
    )
    return replace(diagnosis, summary=f"{place}: {diagnosis.summary}", hosts=names, notes=(*diagnosis.notes, *notes))


def _gpu_of(host: Host, rank: int) -> str | None:
    case = host.verdict.case
    samples = (case.lead_up if case else None) or host.recording.samples
    process = next((process for process in host.verdict.launch.ranks if process.seen.rank == rank), None)
    return samples[-1].gpu_of(process.pid, process.seen.device) if process and samples else None


def _with_the_order(diagnosis: Diagnosis, first: Host, hosts: Sequence[Host]) -> Diagnosis:
    rivals = [host for host in hosts if host is not first and host.ranks and kind_of(host) == kind_of(first)]
    rivals = [host for host in rivals if host.name not in diagnosis.hosts and _doubt(host)[0] <= _doubt(first)[0]]
    tied = [host for host in rivals if not lead(first, host)]
    if not tied:
        for host in sorted(rivals, key=lambda host: lead(first, host))[:1]:
            note = f"{host.name} failed at least {lead(first, host):.2f} s later: {host.verdict.diagnosis.summary}"
            diagnosis = replace(diagnosis, evidence=(*diagnosis.evidence, Evidence(f"{note} {_clocks(first, host)}")))
        return diagnosis
    names = (*diagnosis.hosts, *(host.name for host in tied))
    listed = words.shortened(words.listing(names), 120)
    diagnosis = replace(
        diagnosis,
        hosts=names,
        summary=f"{diagnosis.summary} It is a tie between {listed}.",
        notes=(f"Which host failed first cannot be known. {_clocks(first, tied[0])}", *diagnosis.notes),
    )
    ranks = sorted({*diagnosis.ranks, *(rank for host in tied for rank in host.verdict.diagnosis.ranks)})
    others = [host for host in tied if host.verdict.diagnosis.cause != diagnosis.cause]
    if not others and offset(first, tied[0]).error < 1:
        return replace(diagnosis, ranks=tuple(ranks))
    found = {host.verdict.diagnosis.cause or "unknown": host for host in reversed(others)}
    alternatives = [
        Alternative(cause, f"{host.name}: {host.verdict.diagnosis.summary}") for cause, host in found.items()
    ]
    return replace(
        diagnosis,
        ranks=(),
        suspects=tuple(Suspect(rank, "It was the first to fail on its host.") for rank in ranks[:8]),
        confidence="possible" if others else diagnosis.confidence,
        alternatives=(*alternatives[:3], *diagnosis.alternatives),
    )


def _clocks(one: Host, other: Host) -> str:
    apart = offset(one, other)
    if apart.error == math.inf:
        return "Their clocks are not known to agree: NTP does not report both as synchronised."
    shift = (
        f"differ by {abs(apart.seconds):.1f} s, which is allowed for and known"
        if abs(apart.seconds) >= 0.05
        else "agree"
    )
    return f"Their clocks {shift} to within {apart.error * 1000:.0f} ms ({apart.known_from})."


def _without_failure(hosts: Sequence[Host]) -> Diagnosis:
    """A host that was recorded over ssh has no command of its own to judge by."""
    own = [host.verdict.diagnosis for host in hosts if not host.links]
    for outcome in ("running", "incomplete"):
        if found := next((diagnosis for diagnosis in own if diagnosis.outcome == outcome), None):
            return found
    return own[0]


def _with_the_rest(diagnosis: Diagnosis, hosts: Sequence[Host], unrecorded: Sequence[Linked]) -> Diagnosis:
    notes = [
        f"{link.host} is known from its log only: {link.problem}. {link.remedy}"
        for link in unrecorded
        if link.state != CONNECTED and link.problem
    ]
    notes[3:] = [f"So are {len(notes) - 3} more hosts."] * (len(notes) > 3)
    world = max((host.verdict.launch.world_size or 0 for host in hosts if host.ranks), default=0)
    missing = set(range(min(world, 1 << 16))).difference(*(host.ranks for host in hosts))
    if missing and diagnosis.outcome != "running" and not unrecorded:
        notes.append(f"No recording here holds {words.ranks(missing)}.")
    warnings = {
        one.kind if host is hosts[0] else f"{one.kind}@{host.name}": one.on(host.name) if host.ranks else one
        for host in hosts
        for one in host.state.watch.warnings.values()
    }
    silent = [host for host in hosts if is_silent(host)]
    if len(silent) < len(hosts):
        warnings |= {one.kind: one for one in map(silence_warning, silent)}
    steps = [host.verdict.diagnosis.step for host in hosts if host.verdict.diagnosis.step is not None]
    steps = steps or [log.progress.step for host in hosts for log in host.state.logs if log.progress.step is not None]
    return replace(
        diagnosis,
        notes=(*diagnosis.notes, *notes),
        warnings=tuple(warnings.values()) if diagnosis.outcome != "succeeded" else (),
        step=max(steps, default=None) if diagnosis.failed and diagnosis.step is None else diagnosis.step,
        checkpoint=diagnosis.checkpoint
        or next(filter(None, (host.verdict.diagnosis.checkpoint for host in hosts)), None),
        files=tuple(dict.fromkeys(log.name for host in hosts for log in host.state.logs)),
    )
