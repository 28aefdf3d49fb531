"""One verdict from those of a job's hosts."""

from collections.abc import Sequence
from dataclasses import replace

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.diagnose.first_host import ENDED, FOLLOW_ON, MUTE, OWN, first_to_fail, kind_of, rivals
from dstui.diagnose.host_fixes import for_every_host
from dstui.diagnose.hosts import Host
from dstui.diagnose.order import with_the_order
from dstui.diagnose.silence import is_silent, is_unheard, silence_warning, unheard_warning, with_silence
from dstui.diagnose.verdict import Verdict, about_the_attempts, about_the_wrapper, diagnose
from dstui.records.diagnosis import Diagnosis
from dstui.records.watch import CONNECTED, Linked


@frozen
class Joint:
    verdict: Verdict
    source: Host  # whose verdict it is built on
    culprit: Host | None = None


def joint_verdict(hosts: Sequence[Host], unrecorded: Sequence[Linked]) -> Joint:
    """The first host is the one that the user came through."""
    if not (first := first_to_fail(hosts)):
        return Joint(
            replace(hosts[0].verdict, diagnosis=_with_the_rest(_without_failure(hosts), hosts, unrecorded)), hosts[0]
        )
    verdict, kind = _with_all_errors(first, hosts), kind_of(first)
    diagnosis = verdict.diagnosis
    if silence := with_silence(diagnosis, first, hosts, is_own=kind == OWN and diagnosis.cause != "node_unreachable"):
        diagnosis, named = silence[0], [silence[1]]
    else:
        alike = _alike(first, hosts)
        if more := {rank for host in alike for rank in host.verdict.diagnosis.ranks} - set(diagnosis.ranks):
            summary = f"{diagnosis.summary.rstrip('.')}. So did {words.ranks(more)}."
            diagnosis = replace(diagnosis, summary=summary, ranks=tuple(sorted({*diagnosis.ranks, *more})), suspects=())
        named = [
            host
            for host in hosts
            if set(host.ranks) & set(diagnosis.ranks) or (alike and any(host is one for one in (first, *alike)))
        ]
        stop = verdict.case.fault.stop if verdict.case else None
        is_alone = kind == ENDED and not (stop and not stop.forwarded) and sum(kind_of(h) == ENDED for h in hosts) == 1
        named = named or [first] * bool(first.ranks and (is_alone or kind in (OWN, FOLLOW_ON, MUTE)))
        named.sort(key=lambda host: host is not first)
        diagnosis = _placed(diagnosis, named, first, kind)
        if kind in (OWN, ENDED) and named:
            diagnosis = with_the_order(diagnosis, first, rivals(first, hosts, diagnosis), hosts)
    later = [host for host in hosts if host is not first and host.ranks and kind_of(host) == OWN and kind != OWN]
    notes = tuple(f"Also on {host.name}, perhaps as a result: {host.verdict.diagnosis.summary}" for host in later[:2])
    diagnosis = replace(diagnosis, notes=(*diagnosis.notes, *notes))
    if (task := first.recording.started.task) and task.number is not None and not first.ranks:
        diagnosis = replace(diagnosis, notes=(f"It was task {task.number}, on {first.name}.", *diagnosis.notes))
    diagnosis = for_every_host(diagnosis, first, hosts[0])
    if first.links:
        notes = (*diagnosis.notes, *about_the_wrapper(hosts[0].state), *about_the_attempts(hosts[0].state))
        diagnosis = replace(diagnosis, notes=notes)
    diagnosis = _with_the_rest(diagnosis, hosts, unrecorded)
    return Joint(replace(verdict, diagnosis=diagnosis), first, named[0] if named else None)


def _with_all_errors(first: Host, hosts: Sequence[Host]) -> Verdict:
    """Who only waited, and who was behind, shows only across hosts."""
    cases = [case for host in hosts if host is not first and host.ranks and (case := host.verdict.case)]
    errors = tuple(error for case in cases for error in case.fault.errors if error.rank is not None)
    steps = (log.progress.step for host in hosts if host is not first for log in host.state.logs)
    step = max((step for step in steps if step is not None), default=None)
    if not first.verdict.case or not first.ranks:
        return first.verdict
    return diagnose(replace(first.state, errors_elsewhere=errors, step_elsewhere=step))


def _alike(first: Host, hosts: Sequence[Host]) -> list[Host]:
    """The other hosts that have raised the very same error. Then it is no host's fault, whichever came first."""

    def error_of(host: Host) -> object:
        error = host.verdict.case.fault.error if host.verdict.case and host.ranks and kind_of(host) == OWN else None
        return error and error.exception and (error.exception, error.message, error.frames[-1:], error.signature)

    own = error_of(first)
    same = [host for host in hosts if own and host is not first and error_of(host) == own]
    return [host for host in same if set(host.verdict.diagnosis.ranks) <= set(host.ranks)]


def _placed(diagnosis: Diagnosis, named: list[Host], first: Host, kind: int) -> Diagnosis:
    if not named:
        return diagnosis
    names = tuple(dict.fromkeys(host.name for host in named))
    if len(named) > 1:
        note = f"The hosts: {words.shortened(', '.join(names), 200)}."
        return replace(diagnosis, hosts=names, notes=(note, *diagnosis.notes))
    host = named[0]
    gpus = sorted({gpu for rank in diagnosis.ranks if (gpu := _gpu_of(host, rank))})
    place = host.name + (f", GPU {gpus[0]}" if len(gpus) == 1 and "GPU " not in diagnosis.summary else "")
    notes = [f"Commands that look at or change the machine are meant for {host.name}."] * (
        kind == OWN and host is first
    )
    return replace(diagnosis, summary=f"{place}: {diagnosis.summary}", hosts=names, notes=(*diagnosis.notes, *notes))


def _gpu_of(host: Host, rank: int) -> str | None:
    case = host.verdict.case
    samples = (case.lead_up if case else None) or host.recording.samples
    process = next((process for process in host.verdict.launch.ranks if process.seen.rank == rank), None)
    return samples[-1].gpu_of(process.pid, process.seen.device) if process and samples else None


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
    warnings |= {one.kind: one for one in (unheard_warning(host, hosts[0].name) for host in hosts if is_unheard(host))}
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
