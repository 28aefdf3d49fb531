"""This module says on which host a failure lies, and how sure it is that this host was first."""

import math
from collections.abc import Sequence

from dstui.common import words
from dstui.diagnose.causes.explanation import Explanation
from dstui.diagnose.choose.among_hosts import tied_otherwise
from dstui.diagnose.describe.on_host import summary_of_host
from dstui.diagnose.failure import Failure
from dstui.diagnose.verdict import Host, HostOrder
from dstui.records.diagnosis import Alternative, EvidenceLine
from dstui.records.watch import CONNECTED, Linked

_NAME_THEIR_GPU = ("gpu_oom", "gpu_hardware", "cuda_kernel_error", "gpu_unavailable")
_MOST_OF_A_KIND, _LARGEST_WORLD = 3, 1 << 16


def explain_among_hosts(own: Explanation, failure: Failure, order: HostOrder) -> Explanation:
    """`own` is what the first host alone shows."""
    evidence = list(own.evidence)
    if later := order.runner_up:
        note = f"{later.name} failed at least {order.first.lead_over(later):.2f} s later:"
        evidence.append(EvidenceLine(f"{note} {summary_of_host(later.verdict)} {_clocks(order.first, later)}"))
    alternatives = [*_tied_causes(order, failure), *_earlier_cause(order), *own.alternatives]
    return Explanation(_summary(own.summary, failure, order), own.fixes, evidence, alternatives, own.ruled_out)


def leading_notes(order: HostOrder) -> list[str]:
    first, notes = order.first, []
    task = first.recording.started.task
    if task and task.number is not None and not first.ranks:
        notes.append(f"It was task {task.number}, on {first.name}.")
    if order.tied:
        notes.append(f"Which host failed first cannot be known. {_clocks(first, order.tied[0])}")
    if order.killed_at_once:
        hosts = words.plural(len(order.killed_at_once) + 1, "host")
        notes.append(f"{hosts} lost ranks to SIGKILL at once, as under a scheduler's kill.")
    if len(order.named) > 1:
        names = dict.fromkeys(host.name for host in order.named)
        notes.append(f"The hosts: {words.shortened(', '.join(names), 200)}.")
    return notes


def trailing_notes(order: HostOrder, is_placed: bool) -> list[str]:
    """`is_placed` is false where a silence or a lost link explains the failure."""
    notes = []
    if is_placed and order.is_own and len(order.named) == 1 and order.named[0] is order.first:
        notes.append(f"Commands that look at or change the machine are meant for {order.first.name}.")
    for host in order.consequences:
        notes.append(f"Also on {host.name}, perhaps as a result: {summary_of_host(host.verdict)}")
    return notes


def about_unrecorded_hosts(unrecorded: Sequence[Linked]) -> list[str]:
    failed = [link for link in unrecorded if link.state != CONNECTED and link.problem]
    notes = [f"{link.host} is known from its log only: {link.problem}. {link.remedy}" for link in failed]
    if rest := notes[_MOST_OF_A_KIND:]:
        return [*notes[:_MOST_OF_A_KIND], f"So are {len(rest)} more hosts."]
    return notes


def about_missing_ranks(hosts: Sequence[Host]) -> list[str]:
    world = max((host.verdict.launch.world_size or 0 for host in hosts if host.ranks), default=0)
    missing = set(range(min(world, _LARGEST_WORLD))).difference(*(host.ranks for host in hosts))
    return [f"No recording here holds {words.ranks(missing)}."] if missing else []


def _summary(own: str, failure: Failure, order: HostOrder) -> str:
    summary = f"{own.rstrip('.')}. So did {words.ranks(order.further_ranks)}." if order.further_ranks else own
    if len(order.named) == 1:
        summary = f"{_place(order.named[0], order.ranks, failure)}: {summary}"
    if order.tied:
        summary += f" It is a tie between {words.shortened(words.listing(failure.hosts), 120)}."
    return summary


def _place(host: Host, ranks: tuple[int, ...], failure: Failure) -> str:
    gpus = {gpu for rank in ranks if (gpu := _gpu_of(host, rank))}
    if len(gpus) != 1 or failure.cause in _NAME_THEIR_GPU:
        return host.name
    return f"{host.name}, GPU {gpus.pop()}"


def _gpu_of(host: Host, rank: int) -> str | None:
    sample = host.last_sample
    process = next((process for process in host.verdict.launch.ranks if process.seen.rank == rank), None)
    return sample.gpu_of(process.pid, process.seen.device) if process and sample else None


def _tied_causes(order: HostOrder, failure: Failure) -> list[Alternative]:
    first_of_each = {host.failure.cause: host for host in reversed(tied_otherwise(order, failure)) if host.failure}
    listed = list(first_of_each.items())[:_MOST_OF_A_KIND]
    return [Alternative(cause, f"{host.name}: {summary_of_host(host.verdict)}") for cause, host in listed]


def _earlier_cause(order: HostOrder) -> list[Alternative]:
    host = order.earlier
    if not host or not host.failure:
        return []
    why = (
        f"{host.name} had failed {words.roughly(host.lead_over(order.first))} earlier: {summary_of_host(host.verdict)}"
    )
    return [Alternative(host.failure.cause, why)]


def _clocks(one: Host, other: Host) -> str:
    apart = one.offset_from(other)
    if apart.error == math.inf:
        return "Their clocks are not known to agree: NTP does not report both as synchronised."
    shift = "agree"
    if abs(apart.seconds) >= 0.05:  # less would be shown as 0.0 s
        shift = f"differ by {abs(apart.seconds):.1f} s, which is allowed for and known"
    return f"Their clocks {shift} to within {apart.error * 1000:.0f} ms ({apart.known_from})."
