"""The hosts of a snapshot, each with its fullest gauge."""

from statistics import median

from dstui.common import words
from dstui.diagnose.first_host import FINE, VICTIM, kind_of
from dstui.diagnose.hosts import Host
from dstui.diagnose.silence import is_silent, is_unheard
from dstui.records.diagnosis import Diagnosis
from dstui.session.session import Session
from dstui.views.snapshot import Gauge, HostRow

_ORDER = ("failed", "suspect", "odd")
_STANDS_OUT = 0.15  # of its limit, above the median host


def host_rows(session: Session) -> list[HostRow]:
    diagnosis, shown = session.verdict().diagnosis, session.shown.recording
    # A host that only starts the others holds nothing of the job.
    hosts = [host for host in session.hosts if host.links or host.ranks or not host.state.watch.spread]
    gauges = list(map(_gauges, hosts))
    shares: dict[str, list[float]] = {}
    for gauge in (gauge for own in gauges for gauge in own):
        shares.setdefault(gauge.label.partition(" ")[0], []).append(gauge.fraction)
    usual = {label: median(values) for label, values in shares.items()}
    rows = []
    for host, own in zip(hosts, gauges, strict=True):
        odd = [one for one in own if one.fraction > usual[one.label.partition(" ")[0]] + _STANDS_OUT]
        worst = max(odd or own, key=lambda gauge: gauge.fraction, default=None)
        state, mark = _state(host, diagnosis, _is_named(host, session), bool(odd))
        ranks = words.ranks(host.ranks) if host.ranks else ""
        rows.append(HostRow(host.label, ranks, worst, state, mark, host.recording is shown))
    for link in session.peers.unrecorded():
        state = (
            f"logs only: {link.problem}"
            if link.problem
            else "waiting for its launcher"
            if session.alive
            else "logs only"
        )
        mark = "failed" if link.host in diagnosis.hosts else "odd" if link.problem else ""
        rows.append(HostRow(link.host, state=state, mark=mark))
    return sorted(rows, key=lambda row: _ORDER.index(row.mark) if row.mark in _ORDER else len(_ORDER))


def _gauges(host: Host) -> list[Gauge]:
    case = host.verdict.case
    samples = (case.lead_up if case else ()) or host.recording.samples
    if not samples:
        return []
    sample = samples[-1]
    gpu = max(
        (gpu for gpu in sample.gpus if gpu.used and gpu.total),
        key=lambda g: (g.used or 0) / (g.total or 1),
        default=None,
    )
    usages = {
        "memory": (case and case.reading("memory")) or sample.memory,
        "shm": (case and case.reading("shm")) or sample.shm,
    }
    found = [Gauge(label, usage.peak, usage.total) for label, usage in usages.items() if usage]
    return [*found, Gauge(f"GPU {gpu.index}", gpu.used, gpu.total)] if gpu else found


def _is_named(host: Host, session: Session) -> bool:
    diagnosis, source = session.verdict().diagnosis, session.source.recording
    is_another_task = source is not None and source is not host.recording and source.started.host == host.name
    return diagnosis.failed and host.name in diagnosis.hosts and not (is_another_task and host.recording.started.task)


def _state(host: Host, diagnosis: Diagnosis, is_named: bool, stands_out: bool) -> tuple[str, str]:
    if is_silent(host) or (is_named and not host.verdict.case and host.quiet > 5 and not host.recording.ended):
        since = f"silent since {host.recording.moment(host.recording.last_time):%H:%M:%S}"
        return since, "failed" if is_named else "odd"
    if is_unheard(host):
        return "not heard from", ""
    if is_named:
        return {"hung": "hangs"}.get(
            diagnosis.outcome, "failed first" if len(diagnosis.hosts) == 1 else "failed"
        ), "failed"
    if any(suspect.rank in host.ranks for suspect in diagnosis.suspects):
        return "suspect (inferred)", "suspect"
    if host.verdict.case and kind_of(host) != FINE:
        return "lost or waited for a peer" if kind_of(host) == VICTIM else "ended", ""
    if not host.state.alive:
        return "finished" if host.verdict.diagnosis.outcome == "succeeded" else "not seen to end", ""
    warned = next((one for one in diagnosis.warnings if one.text.startswith(f"{host.name}: ")), None)
    if warned or stands_out:
        return warned.text.partition(": ")[2] if warned else "fuller than the others", "odd"
    return "running" if host.ranks else "starting", "running"
