"""The last round asks whether a silent host, a lost link, a container's end or Slurm's account explains the job's."""

import math
import signal
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from dstui.common.causes import Cause, Confidence
from dstui.common.clues import ParsedLog
from dstui.diagnose import thresholds
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.failure import Failure
from dstui.diagnose.incidents import silence
from dstui.diagnose.incidents.incident import KilledWhole, LinkDown, SilentHost
from dstui.diagnose.incidents.killed_whole import killed_whole
from dstui.diagnose.verdict import Host, HostOrder, Verdict
from dstui.logs.progress import step_before
from dstui.records.watch import Accounted

_MAY_BE_A_VICTIMS = ("user_exception", "native_crash", "cuda_kernel_error")  # in a wording that is not known
_SIGNALS = ("terminated", "scheduler_kill")
_SLURMS_KILLS = ("TIMEOUT", "DEADLINE", "PREEMPTED", "REQUEUED", "NODE_FAIL", "CANCELLED")


def explained_by_silence(failure: Failure, order: HostOrder, hosts: Sequence[Host]) -> tuple[Failure, HostOrder] | None:
    is_own = order.is_own and failure.cause != "node_unreachable"
    if is_own and failure.cause not in _MAY_BE_A_VICTIMS:
        return None
    latest = _latest_start_of_a_silence(failure, is_own)
    if silent := _silent_hosts(order.first, hosts, latest):
        return _fell_silent(failure, order, silent)
    if latest > 0 and (found := _outage(order.first, hosts)):
        host, outage = found
        return _link_was_down(failure, outage), replace(order, named=(host,))
    return None


def with_a_whole_kill(verdict: Verdict) -> Verdict:
    """A job that stops without a word may have been killed together with its recorder."""
    if verdict.outcome != "incomplete":
        return verdict
    for host in [host.verdict for host in verdict.hosts] or [verdict.described]:
        if host.outcome == "incomplete" and (kill := killed_whole(host.evidence)):
            recording = kill.recording
            failure = Failure(
                kill,
                host.evidence,
                host.launch,
                "host_oom",
                _confidence_in(kill),
                hosts=(recording.started.host,) if verdict.hosts else (),
                time=recording.last_time,
                moment=recording.moment(recording.last_time),
                step=verdict.step,
            )
            return replace(verdict, failure=failure)
    return verdict


def _confidence_in(kill: KilledWhole) -> Confidence:
    """Where the kernel is known to kill one process at a time, it takes a killer such as systemd-oomd."""
    return "possible" if kill.placed.oom_group is False else "likely"


def leaves_room_for_slurm(verdict: Verdict) -> bool:
    """The job itself saw its end only as a signal, or not at all."""
    failure = verdict.failure
    if not failure:
        return verdict.outcome == "incomplete"
    if failure.is_hang or (verdict.ending and verdict.ending.stopped_on_request):
        return False
    is_open = failure.cause in ("host_oom", "scheduler_kill", "network_error") and failure.confidence != "certain"
    return is_open or failure.cause in ("terminated", "peer_lost", "unknown")


def with_slurms_account(verdict: Verdict, account: Accounted | None) -> Verdict:
    if not account or not leaves_room_for_slurm(verdict) or _failed_long_before(verdict.failure, account):
        return verdict
    if slurm_state(account) == "OUT_OF_MEMORY":
        return replace(verdict, failure=_settled(verdict, account, "host_oom"))
    if slurm_state(account) not in _SLURMS_KILLS:
        return verdict
    failure = _settled(verdict, account, "scheduler_kill")
    names_the_node = slurm_state(account) == "NODE_FAIL" and verdict.failure and verdict.failure.cause == "peer_lost"
    hosts = failure.hosts if names_the_node else ()
    return replace(verdict, failure=replace(failure, ranks=(), suspicions=(), hosts=hosts))


def slurm_state(account: Accounted) -> str:
    """Slurm writes "CANCELLED by 1000"."""
    return account.state.partition(" ")[0]


def _latest_start_of_a_silence(failure: Failure, is_own: bool) -> float:
    """It is counted from the failure, so a negative one lies before it."""
    if is_own or failure.cause in _SIGNALS:
        return -thresholds.SILENT_BEFORE_A_SIGNAL
    return thresholds.SILENT_AFTER_A_HANG if failure.is_hang else thresholds.SILENT_AFTER_A_VICTIM


def _silent_hosts(first: Host, hosts: Sequence[Host], latest: float) -> list[Host]:
    if first.ending and first.ending.stopped_on_request:
        return []
    silent = []
    for host in hosts:
        if host is first or not silence.is_silent(host.recording, host.contact, thresholds.SILENT_AFTER_A_FAILURE):
            continue
        has_failed_itself = any(rank.status for rank in host.verdict.launch.ranks)
        if not has_failed_itself and _explains(host, host.recording.last_time, first, hosts, latest):
            silent.append(host)
    return silent


def _outage(first: Host, hosts: Sequence[Host]) -> tuple[Host, LinkDown] | None:
    for host in hosts:
        outage = silence.last_outage(host.recording, host.contact)
        if outage and _explains(host, outage.start, first, hosts, 0, outage.end - outage.start):
            return host, outage
    return None


def _explains(
    host: Host, since: float, first: Host, hosts: Sequence[Host], latest: float, lasted: float = math.inf
) -> bool:
    """The silence began before the failure, and the training did not go on without that host."""
    apart = host.offset_from(first)
    since -= apart.seconds
    error = apart.error if apart.error < math.inf else 0
    if first.failed_at is None or not -latest - error <= first.failed_at - since <= thresholds.LONGEST_TIMEOUT:
        return False
    stalled = since + min(lasted, thresholds.SILENT_WHILE_RUNNING)
    if hung := first.evidence.watch.hung:
        return hung.since <= stalled
    return not any(went_on(other.evidence, log, stalled) for other in hosts for log in other.evidence.logs)


def went_on(host: HostEvidence, log: ParsedLog, time: float) -> bool:
    recorded = host.recorded_log(log.name)
    if not recorded or not log.progress.step:
        return False
    if (step := step_before(log, recorded.size_at(time))) is not None:
        return step < log.progress.step
    # The log's tail does not reach back so far.
    return sum(marked > time for marked in recorded.times) > thresholds.GROWTH_WHILE_FAILING


def _fell_silent(noticed: Failure, order: HostOrder, silent: list[Host]) -> tuple[Failure, HostOrder]:
    host = min(silent, key=lambda host: host.recording.last_time - host.offset_from(order.first).seconds)
    cause: Cause = noticed.cause if noticed.is_hang else "peer_lost"
    is_alone = len(silent) == 1
    kill = None if silence.is_cut(host.contact) else killed_whole(host.evidence)
    confidence: Confidence = "likely"
    if kill:
        cause, confidence = "host_oom", _confidence_in(kill)
    failure = replace(
        noticed,
        incident=SilentHost(host.recording, host.contact, host.ranks, kill),
        cause="node_unreachable" if silence.is_cut(host.contact) else cause,
        confidence=confidence if is_alone else "possible",
        ranks=host.ranks if is_alone else (),
        suspicions=(),
        hosts=tuple(one.name for one in silent),
        moment=host.recording.moment(host.recording.last_time),
        exit_code=None,
        noticed=noticed,
    )
    incidents = tuple(SilentHost(one.recording, one.contact, one.ranks) for one in silent)
    return failure, replace(order, named=(host,), silent=incidents)


def _link_was_down(noticed: Failure, outage: LinkDown) -> Failure:
    return replace(
        noticed,
        incident=outage,
        cause="network_error",
        confidence="likely",
        ranks=(),
        suspicions=(),
        hosts=(outage.name,),
        moment=outage.recording.moment(outage.start),
        noticed=noticed,
    )


def _failed_long_before(failure: Failure | None, account: Accounted) -> bool:
    if not failure or not failure.moment or not account.ended or isinstance(failure.incident, KilledWhole):
        return False
    return account.ended - failure.moment.timestamp() > _reach(failure, slurm_state(account))


def _reach(failure: Failure, state: str) -> float:
    if state == "NODE_FAIL":
        return thresholds.SLURM_NODE_FAILURE
    is_a_warning = failure.cause in _SIGNALS and failure.exit_code != -signal.SIGKILL
    if state == "OUT_OF_MEMORY" or (is_a_warning and state not in ("CANCELLED", "REQUEUED")):
        return thresholds.SLURM_WARNING
    return thresholds.SLURM_AT_ONCE


def _settled(verdict: Verdict, account: Accounted, cause: Cause) -> Failure:
    noticed = verdict.failure
    failure = noticed or Failure(account, verdict.described.evidence, verdict.described.launch, cause, "certain")
    ended = datetime.fromtimestamp(account.ended).astimezone() if account.ended else None
    moment = failure.moment or ended
    return replace(
        failure, incident=account, cause=cause, confidence="certain", moment=moment, step=verdict.step, noticed=noticed
    )
