"""A hindrance is something in the log or the machine that slows a job. Stacks do not show it, nor what it costs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.fixes import activations, host_memory
from dstui.fixes.change import with_variables
from dstui.job.command import quoted
from dstui.job.config import JobConfig
from dstui.logs import phases
from dstui.records.diagnosis import SPEED, EvidenceLine, Fix
from dstui.records.machine import Port
from dstui.records.profile import HostSamples, Profile

RECENT = 300  # seconds of the log, and of a link's past, that speak of the present
_FEWEST_FLUSHES = 5  # steps with one; the first steps of a healthy run have a few
_LEAST_THROTTLED = 0.25  # of the readings
# Major faults also come from mapped data sets, and other jobs swap too. So all three must hold.
_LEAST_SWAPPED, _LEAST_SWAPPED_IN, _FEWEST_FAULTS = 32 * words.MIB, words.MIB, 20  # the last two a second
_MOST_OF_A_KIND = 3

_NETWORK = re.compile(r"NCCL INFO Using network (\w+)")
_FLUSH = re.compile(r"(?<!\d)\d+ pytorch allocator cache flushes since last step")
_EMPTY_CACHE = Fix(
    "Let all ranks empty their caches at the same step",
    "Call get_accelerator().empty_cache() every few steps, if no more memory can be freed. The Trainer does so "
    "with --torch_empty_cache_steps.",
    effect=SPEED,
)


@frozen
class LogParts:
    name: str
    start: str = ""  # of the launch that runs
    recent: str = ""


@frozen
class Circumstances:
    job: JobConfig
    logs: tuple[LogParts, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)  # of the ranks


@frozen
class Hindrance:
    headline: str
    evidence: tuple[EvidenceLine, ...]
    fixes: tuple[Fix, ...]
    is_present: bool = True  # or else it has passed, or may not touch the job


def with_hindrances(profile: Profile, hosts: Sequence[HostSamples], around: Circumstances) -> Profile:
    """The first that is present becomes the headline, unless the samples show a bottleneck."""
    found = sorted(hindrances(hosts, around), key=lambda one: not one.is_present)
    lead = found[0] if found and found[0].is_present and not profile.bottleneck else None
    evidence = [line for one in found for line in _evidence_of(one, is_headline=one is lead)]
    fixes = [fix for one in found for fix in one.fixes]
    if lead:
        evidence += [EvidenceLine(f"Apart from that: {profile.summary}"), *profile.evidence]
        fixes += profile.fixes
    else:
        evidence, fixes = [*profile.evidence, *evidence], [*profile.fixes, *fixes]
    summary = lead.headline if lead else profile.summary
    distinct = tuple({(fix.title, fix.command): fix for fix in fixes}.values())
    return replace(profile, summary=summary, evidence=tuple(evidence), fixes=distinct)


def _evidence_of(hindrance: Hindrance, is_headline: bool) -> list[EvidenceLine]:
    first, *rest = hindrance.evidence
    return [first if is_headline else replace(first, note=f"{hindrance.headline} {first.note}"), *rest]


def hindrances(hosts: Sequence[HostSamples], around: Circumstances) -> list[Hindrance]:
    """The kinds that cost most come first."""
    spans_hosts = len({host.host for host in hosts}) > 1 or around.job.nodes > 1
    kinds = (
        [found for host in hosts if (found := _swapping(host, around.job, spans_hosts))],
        list(_on_sockets(hosts, around)) if spans_hosts else [],
        [found for host in hosts for found in _throttled_gpus(host, spans_hosts)],
        [found for host in hosts for found in _fallen_links(host, around.variables, spans_hosts)],
        list(_cache_flushes(around)),
    )
    return [one for kind in kinds for one in _first_few(kind)]


def _first_few(alike: list[Hindrance]) -> list[Hindrance]:
    shown = sorted(alike, key=lambda one: not one.is_present)[:_MOST_OF_A_KIND]
    if more := len(alike) - len(shown):
        shown[-1] = replace(shown[-1], evidence=(*shown[-1].evidence, EvidenceLine(f"There are {more} more like it.")))
    return shown


def _swapping(host: HostSamples, job: JobConfig, spans_hosts: bool) -> Hindrance | None:
    machine = host.machine
    paging = [one for one in machine.paging if one.swapped >= _LEAST_SWAPPED and one.major_faults >= _FEWEST_FAULTS]
    if not paging or (machine.swapped_in or 0) < _LEAST_SWAPPED_IN:
        return None
    pids = {one.pid for one in paging}
    numbers = [rank.rank for rank in host.ranks if rank.pid in pids and rank.rank is not None]
    note = (
        f"{words.size(sum(one.swapped for one in paging))} of the memory of "
        f"{words.ranks(numbers) if numbers else 'the job'} is swapped out, with "
        f"{sum(one.major_faults for one in paging):.0f} major faults a second. "
        f"The host reads {words.size(machine.swapped_in or 0)} a second back from swap."
    )
    fixes = [*host_memory.use_less_memory(job, phases.TRAINING, certain=False)[:2]]
    fixes.append(host_memory.more_memory(None, None, None))
    return Hindrance(f"The job is swapping{_on(host, spans_hosts)}.", (EvidenceLine(note),), tuple(fixes))


def _throttled_gpus(host: HostSamples, spans_hosts: bool) -> Iterator[Hindrance]:
    for throttle in host.machine.throttles:
        users = [rank.rank for rank in host.ranks if rank.gpu == throttle.gpu]
        if not users or throttle.share < _LEAST_THROTTLED:
            continue
        name = f"GPU {throttle.gpu}{_on(host, spans_hosts)}"
        heat = "" if throttle.celsius is None else f", at up to {throttle.celsius}°C"
        note = f"Its driver said so in {throttle.share:.0%} of the readings{heat}."
        if numbers := [number for number in users if number is not None]:
            note += f" It serves {words.ranks(numbers)}."
        fix = Fix(
            f"Have the cooling and the power of {name} checked",
            "Until then, run on other GPUs. This shows its clocks, and why they are held down.",
            f"nvidia-smi -i {throttle.gpu} -q -d PERFORMANCE,CLOCK,TEMPERATURE,POWER",
        )
        yield Hindrance(f"{name} is slowed by {words.listing(throttle.reasons)}.", (EvidenceLine(note),), (fix,))


def _fallen_links(host: HostSamples, variables: Mapping[str, str], spans_hosts: bool) -> Iterator[Hindrance]:
    for port in host.machine.ports:
        seen = port.latest
        is_asked_for = not seen.is_active and _is_named(port, variables.get("NCCL_IB_HCA", ""))
        if not port.falls and not (is_asked_for and spans_hosts):
            continue
        name = f"{'RoCE' if seen.is_roce else 'InfiniBand'} link {seen.name}{_on(host, spans_hosts)}"
        ago = seen.time - (port.fell_at or 0)
        note = "NCCL_IB_HCA names it."
        if port.falls:
            note = f"It has gone down {words.plural(port.falls, 'time')} while dstui watched, last {_ago(ago)}."
        if not spans_hosts:
            note += " A job on one host uses it only for its storage, if at all."
        fix = Fix(
            f"Have the cable and the switch port of the {name} checked",
            "Until then, leave that host out if you can. This shows the link's state and speed there.",
            f"ibv_devinfo -v -d {quoted(seen.name.rpartition(':')[0])}",
        )
        headline = f"The {name} {'went down, and is up again' if seen.is_active else 'is down'}."
        yield Hindrance(headline, (EvidenceLine(note),), (fix,), spans_hosts and (not seen.is_active or ago < RECENT))


def _ago(seconds: float) -> str:
    return f"{words.roughly(seconds)} ago" if seconds >= 1 else "during the profile"


def _is_named(port: Port, wanted: str) -> bool:
    """A mere prefix, such as "mlx5", also covers the ports that were never cabled."""
    names = [] if wanted.startswith("^") else wanted.lstrip("=").split(",")
    return port.latest.name in names or port.latest.name.removesuffix(":1") in names


def _on_sockets(hosts: Sequence[HostSamples], around: Circumstances) -> Iterator[Hindrance]:
    """RoCE ports do not count: a Mellanox Ethernet card shows one, whether or not its network can carry that."""
    active = [
        [port.latest.name for port in host.machine.ports if port.latest.is_active and not port.latest.is_roce]
        for host in hosts
    ]
    if not all(active) or not (sign := _sign_of_sockets(hosts, around)):
        return
    ports = EvidenceLine(f"{hosts[0].host} has {words.listing(active[0])} active.")
    fix = _for_sockets(hosts, around)
    yield Hindrance("NCCL runs over sockets, although InfiniBand is there.", (sign, ports), (fix,))


def _sign_of_sockets(hosts: Sequence[HostSamples], around: Circumstances) -> EvidenceLine | None:
    said = [(log.name, found[-1]) for log in around.logs if (found := list(_NETWORK.finditer(log.start)))]
    for name, line in said:
        if line[1] == "Socket":
            return EvidenceLine("NCCL said so when it started.", name, text=line[0])
    setting = _forcing_setting(around.variables)
    if said or not setting or not any(rank.uses_gpu for host in hosts for rank in host.ranks):
        return None
    return EvidenceLine(f"The ranks have {setting[0]}={around.variables[setting[0]]}.")


def _forcing_setting(variables: Mapping[str, str]) -> tuple[str, str] | None:
    """It returns the variable that keeps NCCL on sockets, and the value that does not."""
    network = variables.get("NCCL_NET", "").lower()
    if network == "socket":
        return "NCCL_NET", "IB"
    if variables.get("NCCL_IB_DISABLE") == "1" and not network and "NCCL_NET_PLUGIN" not in variables:
        return "NCCL_IB_DISABLE", "0"
    return None


def _for_sockets(hosts: Sequence[HostSamples], around: Circumstances) -> Fix:
    starts = "\n".join(log.start for log in around.logs)
    if setting := _forcing_setting(around.variables):
        detail = "If a script sets it, change it there. It may have been set to get round a broken fabric."
        values = dict([setting]) | ({"NCCL_IB_DISABLE": "0"} if "NCCL_IB_DISABLE" in around.variables else {})
        return with_variables(Fix("Let NCCL use InfiniBand", detail, effect=SPEED), around.job, **values)
    if "NCCL_IB_DISABLE set by environment to 1" in starts:
        detail = "NCCL found it set to 1. Look in the script, in ~/.nccl.conf and in /etc/nccl.conf."
        return Fix("Take NCCL_IB_DISABLE out", detail, effect=SPEED)
    if without := [host.host for host in hosts if host.machine.has_verbs is False]:
        detail = f"The ranks on {without[0]} see no /dev/infiniband. A pod must request the cluster's RDMA resource."
        command = "docker run --device=/dev/infiniband --ulimit memlock=-1 ..."
        return Fix("Give the job's container the InfiniBand devices", detail, command, SPEED)
    if "Failed to open libibverbs" in starts:
        detail = "NCCL could not load it. On Red Hat and its kin the package is rdma-core."
        return Fix("Install libibverbs where the job runs", detail, "apt install libibverbs1 ibverbs-providers", SPEED)
    named = around.variables.get("NCCL_IB_HCA")
    detail = f"NCCL_IB_HCA={named} must name one of them. " if named else ""
    detail += "Run this where the ranks run. If it finds no device, the card's driver for libibverbs is missing."
    return Fix("See whether the job can open the active ports", detail, "ibv_devinfo")


def _cache_flushes(around: Circumstances) -> Iterator[Hindrance]:
    """Only rank 0 prints it, so a second log with it is a copy."""
    counted = [(log.name, _FLUSH.findall(log.recent)) for log in around.logs]
    name, lines = max(counted, key=lambda one: len(one[1]), default=("", []))
    if len(lines) < _FEWEST_FLUSHES:
        return
    job = around.job
    note = f"ZeRO-3 has reported it in {len(lines)} steps of the last {words.roughly(RECENT)}."
    fixes = (activations.smaller_batch(job) if job.micro_batch else None, activations.checkpointing(job), _EMPTY_CACHE)
    yield Hindrance(
        "GPU memory is so short that torch keeps flushing its cache.",
        (EvidenceLine(note, name, text=lines[-1]),),
        tuple(filter(None, fixes)),
    )


def _on(host: HostSamples, spans_hosts: bool) -> str:
    return f" on {host.host}" if spans_hosts else ""
