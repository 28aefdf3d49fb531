"""What a report's charts show. Their labels are made of numbers, never of a job's text."""

import math
from collections.abc import Sequence
from itertools import pairwise

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.diagnose.verdict import Verdict
from dstui.records.diagnosis import Diagnosis
from dstui.records.history import highest
from dstui.records.recording import MEMORY, SHM, Recording, gpu_gauge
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


def charts_of(session: Session) -> list[Chart]:
    verdict, recording = session.verdict(), session.source.recording
    found: list[Chart | None] = []
    if recording and machine.measured_the_job(recording, verdict):
        for name, title in ((MEMORY, "Host memory"), (SHM, "/dev/shm")):
            found.append(_gauge(title, name, machine.total_of(name, recording, verdict), recording, verdict))
        totals = {gpu.index: gpu.total for sample in recording.samples for gpu in sample.gpus if gpu.total}
        for index, total in sorted(totals.items()):
            found.append(_gauge(f"GPU {index} memory", gpu_gauge(index), total, recording, verdict))
    points = [point for _, point in session.meter.points]
    steps = [point.step for point in points]
    found.append(_by_step("Loss", steps, [point.loss for point in points], verdict.diagnosis))
    rates = (
        ("samples/s", [point.samples_per_second for point in points]),
        ("steps/s", [point.steps_per_second for point in points]),
        ("steps/s", _measured_pace(session)),
    )
    charts = (_by_step(f"Throughput, {unit}", steps, values, verdict.diagnosis) for unit, values in rates)
    return list(filter(None, [*found, next(filter(None, charts), None)]))


def _gauge(title: str, name: str, total: int | None, recording: Recording, verdict: Verdict) -> Chart | None:
    history, moment = recording.histories.get(name), verdict.diagnosis.moment
    if not history or not total:
        return None
    readings = [(index * history.stretch, high) for index, high in enumerate(history.highs)]
    failure = None
    if verdict.diagnosis.failed and moment and moment.tzinfo:
        failure = max(0, moment.timestamp() - history.origin)
        # The last sample can be a second older than the reading at the death.
        if held := verdict.case.reading(name) if verdict.case and name in (MEMORY, SHM) else None:
            readings = sorted([*readings, (failure, held.peak)], key=lambda reading: reading[0])
    peak = highest([high for _, high in readings]) or 0
    top, seconds = max(total, peak), max(recording.last_time - history.origin, readings[-1][0], failure or 0, 1)
    return Chart(
        title,
        f"peak {words.share(peak, total)}",
        tuple((time / seconds, None if high is None else high / top) for time, high in readings),
        (f"{recording.moment(history.origin):%H:%M:%S}", f"+{words.duration(seconds)}"),
        ("0", words.size(top)),
        None if failure is None else failure / seconds,
        f"{verdict.diagnosis.outcome} at {moment:%H:%M:%S}" if moment else "",
    )


def _by_step(
    title: str, steps: Sequence[int | None], values: Sequence[float | None], diagnosis: Diagnosis
) -> Chart | None:
    known = [(step, value) for step, value in zip(steps, values, strict=False) if value is not None]
    finite = [value for _, value in known if math.isfinite(value)]
    if len(finite) < 2:
        return None
    places = [step for step, _ in known if step is not None]
    # Steps start again with an epoch or a second try, and some logs print none.
    by_step = len(set(places)) > 1 and places == sorted(places)
    known = [pair for pair in known if pair[0] is not None] if by_step else known
    places = places if by_step else list(range(len(known)))
    failure = max(places[0], diagnosis.step) if by_step and diagnosis.step is not None else places[-1]
    first, last = places[0], max(places[-1], failure)
    low, high = min(0, *finite), max(finite)
    heights = ((value - low) / (high - low or 1) if math.isfinite(value) else None for _, value in known)
    return Chart(
        title,
        f"last {known[-1][1]:.4g}",
        tuple(zip(((place - first) / (last - first) for place in places), heights, strict=True)),
        (f"step {first}", f"step {last}") if by_step else ("first logged", "last logged"),
        (f"{low:.4g}", f"{high:.4g}"),
        (failure - first) / (last - first) if diagnosis.failed else None,
        diagnosis.outcome + ("" if diagnosis.step is None else f" at step {diagnosis.step}"),
    )


def _measured_pace(session: Session) -> list[float | None]:
    """For a log that prints no rate: from when the recorder saw its lines, over a second or more."""
    meter = session.meter
    name = next((reader.source.name for reader in session.readers if reader.meter is meter), "")
    log = session.state().recorded_log(name)
    marks: list[tuple[int, float, int]] = []
    for index, (offset, point) in enumerate(meter.points):
        time = log.time_at(offset) if log else None
        if time and point.step is not None and (not marks or time >= marks[-1][1] + 1):
            marks.append((index, time, point.step))
    rates = {
        index: (step - then) / (time - since)
        for (_, since, then), (index, time, step) in pairwise(marks)
        if step > then
    }
    return [rates.get(index) for index in range(len(meter.points))]
