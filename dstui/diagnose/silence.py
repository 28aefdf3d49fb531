"""A host whose recording just stops, or whose link was down, as the reason why the others failed or hang."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dstui.common import words
from dstui.common.clues import ParsedLog
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.hosts import Host, offset
from dstui.job.command import quoted
from dstui.logs.progress import step_before
from dstui.records.diagnosis import Alternative, Diagnosis, EvidenceLine, Fix
from dstui.records.watch import CONNECTED, LOST, Warned

AFTER_A_FAILURE, WHILE_RUNNING = 8.0, 30.0  # seconds of quiet that count as silence
_LONGEST_TIMEOUT = 2 * 3600
_FULL = 0.9
_LAST_WORDS = 20  # times that a log may grow while a job fails


def is_silent(host: Host, seconds: float = WHILE_RUNNING) -> bool:
    if host.recording.ended:
        return False
    return _is_cut(host) if host.links else host.quiet > seconds


def is_unheard(host: Host) -> bool:
    """Nothing arrives, and nobody has found the link broken. So dstui's own end of it is gone, and not the host."""
    return bool(host.links) and not host.recording.ended and not _is_cut(host) and host.quiet > WHILE_RUNNING


def silence_warning(host: Host) -> Warned:
    since = host.recording.last_time
    evidence = f"ssh to it fails: {host.links[-1].problem}." if _is_cut(host) else "Its recording has stopped growing."
    text = f"{host.name} has been silent since {host.recording.moment(since):%H:%M:%S}."
    return Warned(since, f"silent:{host.name}", text, evidence, "Check that the host is up and can be reached.")


def unheard_warning(host: Host, starter: str) -> Warned:
    since = host.recording.last_time
    text = f"Nothing has come from the hosts since {host.recording.moment(since):%H:%M:%S}: dstui's watcher has died."
    return Warned(since, "watcher", text, "That says nothing about the job.", f"Open this run on {starter} to go on.")


def with_silence(
    diagnosis: Diagnosis, witness: Host, hosts: Sequence[Host], is_own: bool
) -> tuple[Diagnosis, Host] | None:
    """`witness` is the host that the diagnosis comes from, and `is_own` says that it has not only lost a peer."""
    if is_own and diagnosis.cause not in (
        "user_exception",
        "native_crash",
        "cuda_kernel_error",
    ):  # as a victim's may read
        return None
    # A signal to the whole job silences some hosts too, but not beforehand.
    latest = (
        -5
        if is_own or diagnosis.cause in ("terminated", "scheduler_kill")
        else 3
        if diagnosis.outcome == "hung"
        else 0.5
    )
    silent = [
        host
        for host in hosts
        if host is not witness and is_silent(host, AFTER_A_FAILURE)
        if not any(process.status for process in host.verdict.launch.ranks)
        if _explains(host, host.recording.last_time, witness, hosts, latest)
    ]
    if silent and not (witness.verdict.case and (stop := witness.verdict.case.fault.stop) and not stop.forwarded):
        first = min(silent, key=lambda host: host.recording.last_time - offset(host, witness).seconds)
        return _fell_silent(diagnosis, first, silent), first
    for host in hosts if latest > 0 else ():
        if (outage := _last_outage(host)) and _explains(host, outage[0], witness, hosts, 0, outage[1] - outage[0]):
            return _link_was_down(diagnosis, host, *outage), host
    return None


def _is_cut(host: Host) -> bool:
    return bool(host.links) and host.links[-1].state == LOST


def _last_outage(host: Host) -> tuple[float, float] | None:
    """One that is over. A connection that was closed, and could be made again at once, is none."""
    lost = next((link for link in reversed(host.links) if link.state == LOST), None)
    if not lost or host.links[-1].state != CONNECTED or host.links[-1].time - lost.time < AFTER_A_FAILURE:
        return None
    return lost.time, host.links[-1].time


def _explains(
    host: Host, since: float, witness: Host, hosts: Sequence[Host], latest: float, lasted: float = math.inf
) -> bool:
    """It began before the failure, and the training did not go on without that host."""
    apart = offset(host, witness)
    since, error = since - apart.seconds, apart.error if apart.error < math.inf else 0
    if witness.failed_at is None or not -latest - error <= witness.failed_at - since <= _LONGEST_TIMEOUT:
        return False
    stalled = since + min(lasted, WHILE_RUNNING)
    if hung := witness.state.watch.hung:
        return hung.since <= stalled
    return not any(_went_on(other.state, log, stalled) for other in hosts for log in other.state.logs)


def _went_on(state: HostEvidence, log: ParsedLog, time: float) -> bool:
    recorded = state.recorded_log(log.name)
    if not recorded or not log.progress.step:
        return False
    if (step := step_before(log, recorded.size_at(time))) is not None:
        return step < log.progress.step
    return sum(marked > time for marked in recorded.times) > _LAST_WORDS  # the log's tail does not reach back


def _fell_silent(diagnosis: Diagnosis, host: Host, silent: list[Host]) -> Diagnosis:
    recording = host.recording
    moment, last = recording.moment(recording.last_time), next(reversed(recording.samples), None)
    who = words.shortened(words.listing([one.name for one in silent]), 80)
    ranks = tuple(sorted(rank for one in silent for rank in one.ranks))
    who += f" ({words.ranks(ranks)})" * bool(ranks)
    rest = "the job hangs" if diagnosis.outcome == "hung" else "the job failed on the other hosts"
    evidence = [EvidenceLine(f"The recording of {host.name} stops without an end, while its ranks ran.", time=moment)]
    cause, summary = diagnosis.cause, f"{who} fell silent at {moment:%H:%M:%S}, and {rest}."
    alternatives = [
        Alternative("network_error", "A host that has lost its network cannot write its recording either."),
        Alternative("scheduler_kill", "An eviction, a pre-emption or a reboot ends a job together with its recorder."),
    ]
    look = "uptime; sudo dmesg -T | tail -20"
    fixes = [
        Fix(
            f"Check {host.name}",
            "If it does not answer, look at its power and its link, or leave it out. Then resume from a checkpoint.",
            f"{host.ssh} {quoted(look)}",
        )
    ]
    if _is_cut(host):
        cause, summary = "node_unreachable", f"The link to {who} was lost at {moment:%H:%M:%S}, and {rest}."
        evidence.append(EvidenceLine(f"dstui's own ssh to it fails since then: {host.links[-1].problem}.", time=moment))
        alternatives = [Alternative("network_error", "From here a host that is down and a cut link look the same.")]
    elif diagnosis.outcome != "hung":
        cause = "peer_lost"
    if last and last.memory:
        evidence.append(
            EvidenceLine(f"Its memory last read {words.share(last.memory.peak, last.memory.total)}.", time=moment)
        )
        if last.memory.peak_fraction > _FULL:
            why = "Its memory was nearly full. That can freeze a host, and in a pod the OOM killer ends every process."
            alternatives.insert(0, Alternative("host_oom", why))
    return replace(
        diagnosis,
        cause=cause,
        summary=summary,
        confidence="likely" if len(silent) == 1 else "possible",
        ranks=ranks if len(silent) == 1 else (),
        suspects=(),
        hosts=tuple(one.name for one in silent),
        moment=moment,
        exit_code=None,
        evidence=(*evidence, *diagnosis.evidence),
        notes=tuple(note for note in diagnosis.notes if "which rank" not in note),
        ruled_out=(),
        alternatives=tuple(alternatives),
        fixes=(*fixes, *(fix for fix in diagnosis.fixes if (fix.command or "").startswith("dstui stop"))),
    )


def _link_was_down(diagnosis: Diagnosis, host: Host, start: float, end: float) -> Diagnosis:
    moment = host.recording.moment(start)
    span = f"from {moment:%H:%M:%S} to {host.recording.moment(end):%H:%M:%S}"
    fix = Fix(
        f"Check the network of {host.name}",
        "Look for a link that went down at that time. Then resume from a checkpoint.",
        f"{host.ssh} 'ip -s link; sudo dmesg -T | grep -i link | tail'",
    )
    return replace(
        diagnosis,
        cause="network_error",
        confidence="likely",
        summary=f"The link to {host.name} was down {span}, and the job did not recover.",
        ranks=(),
        suspects=(),
        hosts=(host.name,),
        moment=moment,
        evidence=(EvidenceLine(f"dstui's own ssh to it got no answer {span}.", time=moment), *diagnosis.evidence),
        alternatives=(Alternative("host_oom", "A host that is short of memory can freeze for a while."),),
        fixes=(fix, *diagnosis.fixes),
    )
