"""This module says what a report's charts show. Their labels are made of numbers, never of a job's text."""

import math
from collections.abc import Sequence
from itertools import pairwise

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.diagnose.verdict import Verdict
from dstui.records.diagnosis import Diagnosis
from dstui.records.events import Usage
from dstui.records.gauges import GAUGES, gpu_gauge
from dstui.records.history import highest
from dstui.records.recording import Recording
from dstui.report import machine
from dstui.session.earlier_attempts import EarlierAttempts, joined, stretch_of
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


def charts_of(session: Session) -> list[Chart]:
    verdict = session.verdict()
    recording = session.source.recording
    charts: list[Chart | None] = []
    if recording and machine.measured_the_job(recording, verdict):
        charts += _gauge_charts(recording, verdict, session.diagnose())
    steps = [point.step for _, point in session.tracker.points]
    charts.append(_loss(session))
    charts.append(_throughput(session, steps, session.diagnose()))
    return [chart for chart in charts if chart]


def _loss(session: Session) -> Chart | None:
    """It is the whole run's, across its attempts."""
    earlier = EarlierAttempts(stretch_of)
    earlier.look_back_from(session.attempt)
    earlier.poll()
    points = [point for _, point in session.tracker.points]
    if earlier.summaries:
        points = [point.progress for point in joined([*earlier.summaries, stretch_of(session)])]
    return _by_step("Loss", [point.step for point in points], [point.loss for point in points], session.diagnose())


def _gauge_charts(recording: Recording, verdict: Verdict, diagnosis: Diagnosis) -> list[Chart | None]:
    charts = []
    for gauge in GAUGES:
        total = machine.total_of(gauge.name, recording, verdict)
        at_failure = verdict.ending.reading(gauge.name) if verdict.ending else None
        charts.append(_by_time(gauge.title, gauge.name, total, at_failure, recording, diagnosis))
    totals = {gpu.index: gpu.total for sample in recording.samples for gpu in sample.gpus if gpu.total}
    for index, total in sorted(totals.items()):
        charts.append(_by_time(f"GPU {index} memory", gpu_gauge(index), total, None, recording, diagnosis))
    return charts


def _throughput(session: Session, steps: Sequence[int | None], diagnosis: Diagnosis) -> Chart | None:
    """It charts the first kind of rate that there is."""
    points = [point for _, point in session.tracker.points]
    return (
        _by_step("Throughput, samples/s", steps, [point.samples_per_second for point in points], diagnosis)
        or _by_step("Throughput, steps/s", steps, [point.steps_per_second for point in points], diagnosis)
        or _by_step("Throughput, steps/s", steps, _measured_pace(session), diagnosis)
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
        f"{diagnosis.outcome} at {diagnosis.moment:%H:%M:%S}" if diagnosis.moment else "",
    )


def _seconds_to_failure(origin: float, diagnosis: Diagnosis) -> float | None:
    moment = diagnosis.moment
    if not diagnosis.failed or not moment or not moment.tzinfo:
        return None
    return max(0, moment.timestamp() - origin)


def _share(part: float | None, whole: float) -> float | None:
    return None if part is None else part / whole


def _by_step(
    title: str, steps: Sequence[int | None], values: Sequence[float | None], diagnosis: Diagnosis
) -> Chart | None:
    known = [(step, value) for step, value in zip(steps, values, strict=False) if value is not None]
    finite = [value for _, value in known if math.isfinite(value)]
    if len(finite) < 2:
        return None
    axis = _step_axis(known, diagnosis.step)
    low, high = min(0, *finite), max(finite)
    return Chart(
        title,
        f"last {axis.values[-1][1]:.4g}",
        tuple((axis.position(place), _height(value, low, high)) for place, value in axis.values),
        axis.labels,
        (f"{low:.4g}", f"{high:.4g}"),
        axis.position(axis.failure) if diagnosis.failed else None,
        diagnosis.outcome if diagnosis.step is None else f"{diagnosis.outcome} at step {diagnosis.step}",
    )


def _height(value: float, low: float, high: float) -> float | None:
    if not math.isfinite(value):
        return None
    return (value - low) / (high - low or 1)


@frozen
class _Axis:
    """A place on a horizontal axis is a step, or else a number in the order of the log."""

    values: list[tuple[int, float]]  # each with its place
    first: int
    last: int
    failure: int
    labels: tuple[str, str]

    def position(self, place: int) -> float:
        return (place - self.first) / (self.last - self.first)


def _step_axis(known: list[tuple[int | None, float]], failed_step: int | None) -> _Axis:
    with_steps = [(step, value) for step, value in known if step is not None]
    steps = [step for step, _ in with_steps]
    # Steps start again with an epoch or a second try, and some logs print none.
    if len(set(steps)) < 2 or steps != sorted(steps):
        in_order = [(place, value) for place, (_, value) in enumerate(known)]
        last = len(known) - 1
        return _Axis(in_order, 0, last, last, ("first logged", "last logged"))
    first = steps[0]
    failure = steps[-1] if failed_step is None else max(first, failed_step)
    last = max(steps[-1], failure)
    return _Axis(with_steps, first, last, failure, (f"step {first}", f"step {last}"))


def _measured_pace(session: Session) -> list[float | None]:
    """It is for a log that prints no rate, and goes by when the recorder saw the log's lines."""
    rates = {}
    for (_, earlier_time, earlier_step), (index, time, step) in pairwise(_timed_steps(session)):
        if step > earlier_step:
            rates[index] = (step - earlier_step) / (time - earlier_time)
    return [rates.get(index) for index in range(len(session.tracker.points))]


def _timed_steps(session: Session) -> list[tuple[int, float, int]]:
    """It returns the index, the time and the step of points that are a second or more apart."""
    tracker = session.tracker
    name = next((reader.source.name for reader in session.readers if reader.tracker is tracker), "")
    log = session.merged_evidence().recorded_log(name)
    if not log:
        return []
    timed: list[tuple[int, float, int]] = []
    for index, (offset, point) in enumerate(tracker.points):
        time = log.time_at(offset)
        if not time or point.step is None:
            continue
        if not timed or time >= timed[-1][1] + 1:
            timed.append((index, time, point.step))
    return timed
