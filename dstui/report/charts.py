"""This module says what a report's gauge charts show. Their labels are made of numbers, never of a job's text."""

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.diagnose.verdict import Verdict
from dstui.records.diagnosis import Diagnosis
from dstui.records.events import Usage
from dstui.records.gauges import GAUGES, gpu_gauge
from dstui.records.history import highest
from dstui.records.rates import RATES, RateKind
from dstui.records.recording import Recording
from dstui.report import machine
from dstui.session.session import Session


@frozen
class Chart:
    title: str
    summary: str
    points: tuple[tuple[float, float | None], ...]  # from 0 to 1 on both axes; None is a gap
    x_labels: tuple[str, str]
    y_labels: tuple[str, str]
    failure: float | None = None
    failure_label: str = ""


def gauge_charts(session: Session) -> list[Chart]:
    verdict = session.verdict()
    recording = session.source.recording
    if not recording or not machine.measured_the_job(recording, verdict):
        return []
    return [chart for chart in _gauge_charts(recording, verdict, session.diagnose()) if chart]


def _gauge_charts(recording: Recording, verdict: Verdict, diagnosis: Diagnosis) -> list[Chart | None]:
    charts = []
    for gauge in GAUGES:
        total = machine.total_of(gauge.name, recording, verdict)
        at_failure = verdict.ending.reading(gauge.name) if verdict.ending else None
        charts.append(_by_time(gauge.title, gauge.name, total, at_failure, recording, diagnosis))
    totals = {gpu.index: gpu.total for sample in recording.samples for gpu in sample.gpus if gpu.total}
    for index, total in sorted(totals.items()):
        charts.append(_by_time(f"GPU {index} memory", gpu_gauge(index), total, None, recording, diagnosis))
    return charts + [_of_a_rate(kind, recording, diagnosis) for kind in RATES]


def _of_a_rate(kind: RateKind, recording: Recording, diagnosis: Diagnosis) -> Chart | None:
    history = recording.rates.get(kind.name)
    means = history.means() if history else ()
    top = highest(means) or 0
    if not history or top < words.MIB:
        return None
    failure = _seconds_to_failure(history.origin, diagnosis)
    seconds = max(recording.last_time - history.origin, failure or 0, 1)
    return Chart(
        f"{kind.label}, {kind.inward} and {kind.outward}",
        f"mean {words.size(history.mean())}/s",
        tuple((index * history.stretch / seconds, _share(mean, top)) for index, mean in enumerate(means)),
        (f"{recording.moment(history.origin):%H:%M:%S}", f"+{words.duration(seconds)}"),
        ("0", f"{words.size(top)}/s"),
        _share(failure, seconds),
        _failure_label(diagnosis),
    )


def _by_time(
    title: str, name: str, total: int | None, at_failure: Usage | None, recording: Recording, diagnosis: Diagnosis
) -> Chart | None:
    history = recording.histories.get(name)
    if not history or not total:
        return None
    readings = [(index * history.stretch, high) for index, high in enumerate(history.highs)]
    failure = _seconds_to_failure(history.origin, diagnosis)
    if failure is not None and at_failure:
        # The last sample can be a second older than the reading at the death.
        readings = sorted([*readings, (failure, at_failure.peak)], key=lambda reading: reading[0])
    peak = highest([high for _, high in readings]) or 0
    top = max(total, peak)
    seconds = max(recording.last_time - history.origin, readings[-1][0], failure or 0, 1)
    return Chart(
        title,
        f"peak {words.share(peak, total)}",
        tuple((time / seconds, _share(high, top)) for time, high in readings),
        (f"{recording.moment(history.origin):%H:%M:%S}", f"+{words.duration(seconds)}"),
        ("0", words.size(top)),
        _share(failure, seconds),
        _failure_label(diagnosis),
    )


def _failure_label(diagnosis: Diagnosis) -> str:
    return f"{diagnosis.outcome} at {diagnosis.moment:%H:%M:%S}" if diagnosis.moment else ""


def _seconds_to_failure(origin: float, diagnosis: Diagnosis) -> float | None:
    moment = diagnosis.moment
    if not diagnosis.failed or not moment or not moment.tzinfo:
        return None
    return max(0, moment.timestamp() - origin)


def _share(part: float | None, whole: float) -> float | None:
    return None if part is None else part / whole
