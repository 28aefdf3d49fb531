"""This module makes the hosts of a snapshot, each with its fullest gauge."""

from collections import defaultdict
from statistics import median

from dstui.common import words
from dstui.diagnose.choose.host_rules import Kind, kind_of
from dstui.diagnose.verdict import Host
from dstui.records.diagnosis import Diagnosis
from dstui.records.gauges import GAUGES
from dstui.records.recording import Recording
from dstui.records.watch import Linked
from dstui.session.session import Session
from dstui.views.snapshot import Gauge, HostRow, Mark

_ORDER = ("failed", "suspect", "odd")
_STANDS_OUT = 0.15  # of its limit, above the median host
_QUIET = 5  # seconds, after which a host that the diagnosis names is called silent
_Gauges = dict[str, Gauge]  # by their kind


def host_rows(session: Session) -> list[HostRow]:
    diagnosis, shown, source = session.diagnose(), session.shown.recording, session.source
    # A host that only starts the others holds nothing of the job.
    hosts = [host for host in session.hosts if host.links or host.ranks or not host.evidence.watch.spread]
    gauges = list(map(_gauges, hosts))
    usual = _usual_shares(gauges)
    rows = []
    for host, own in zip(hosts, gauges, strict=True):
        odd = [gauge for kind, gauge in own.items() if gauge.fraction > usual[kind] + _STANDS_OUT]
        worst = max(odd or own.values(), key=lambda gauge: gauge.fraction, default=None)
        state, mark = _state(host, diagnosis, _is_named(host, diagnosis, source.recording), bool(odd))
        ranks = words.ranks(host.ranks) if host.ranks else ""
        rows.append(HostRow(host.label, ranks, worst, state, mark, host.recording is shown))
    rows += [_unrecorded(link, diagnosis, session.alive) for link in session.other_hosts.unrecorded()]
    return sorted(rows, key=_urgency)


def _urgency(row: HostRow) -> int:
    return _ORDER.index(row.mark) if row.mark in _ORDER else len(_ORDER)


def _gauges(host: Host) -> _Gauges:
    if not (sample := host.last_sample):
        return {}
    gauges = {}
    for kind in GAUGES:
        held = host.ending.reading(kind.name) if host.ending else None
        if usage := held or sample.usage(kind.name):
            gauges[kind.name] = Gauge(kind.name, usage.peak, usage.total)
    gpus = [
        Gauge(f"GPU {gpu.index}", gpu.used, gpu.total, is_gpu=True) for gpu in sample.gpus if gpu.used and gpu.total
    ]
    if gpus:
        gauges["gpu"] = max(gpus, key=lambda gauge: gauge.fraction)
    return gauges


def _usual_shares(gauges: list[_Gauges]) -> dict[str, float]:
    shares = defaultdict(list)
    for own in gauges:
        for kind, gauge in own.items():
            shares[kind].append(gauge.fraction)
    return {kind: median(values) for kind, values in shares.items()}


def _unrecorded(link: Linked, diagnosis: Diagnosis, is_alive: bool) -> HostRow:
    state = "waiting for its launcher" if is_alive else "logs only"
    mark: Mark = ""
    if link.problem:
        state, mark = f"logs only: {link.problem}", "odd"
    return HostRow(link.host, state=state, mark="failed" if link.host in diagnosis.hosts else mark)


def _is_named(host: Host, diagnosis: Diagnosis, source: Recording | None) -> bool:
    is_another_task = source is not None and source is not host.recording and source.started.host == host.name
    return diagnosis.failed and host.name in diagnosis.hosts and not (is_another_task and host.recording.started.task)


def _state(host: Host, diagnosis: Diagnosis, is_named: bool, stands_out: bool) -> tuple[str, Mark]:
    if host.is_silent or (is_named and _has_just_stopped(host)):
        since = f"silent since {host.recording.moment(host.recording.last_time):%H:%M:%S}"
        return since, "failed" if is_named else "odd"
    if host.is_unheard:
        return "not heard from", ""
    if is_named:
        return _how_it_failed(diagnosis), "failed"
    if any(suspect.rank in host.ranks for suspect in diagnosis.suspects):
        return "suspect (inferred)", "suspect"
    return _own_state(host, stands_out)


def _has_just_stopped(host: Host) -> bool:
    return not host.ending and host.contact.quiet > _QUIET and not host.recording.ended


def _how_it_failed(diagnosis: Diagnosis) -> str:
    if diagnosis.outcome == "hung":
        return "hangs"
    return "failed first" if len(diagnosis.hosts) == 1 else "failed"


def _own_state(host: Host, stands_out: bool) -> tuple[str, Mark]:
    if host.ending and kind_of(host) != Kind.FINE:
        return "lost or waited for a peer" if kind_of(host) == Kind.VICTIM else "ended", ""
    if not host.evidence.alive:
        return "finished" if host.verdict.outcome == "succeeded" else "not seen to end", ""
    if warning := host.warning:
        return warning.text, "odd"
    if stands_out:
        return "fuller than the others", "odd"
    return "running" if host.ranks else "starting", "running"
