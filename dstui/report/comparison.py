"""A comparison holds runs side by side, with the secrets removed, and writes them as JSON."""

import json
import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, get_args

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.job.differences import NOT_SET, Difference, differences_among, source_name
from dstui.job.setting_values import Value
from dstui.job.settings import Source
from dstui.records.metrics import EVALUATION_LOSS, GRADIENT_NORM, LOSS, Metrics, Series
from dstui.report.compared_run import ComparedRun
from dstui.report.secret import REMOVED
from dstui.report.secret_names import names_a_secret


class Point(NamedTuple):
    step: int | None
    value: float


@frozen
class Losses:
    last: Point | None
    best: Point | None
    common: Point | None  # the last one up to the step that all runs have reached


@frozen
class Comparison:
    runs: tuple[ComparedRun, ...]
    training: tuple[Losses, ...]  # one for each run
    evaluation: tuple[Losses, ...]
    common_step: int | None
    differences: tuple[Difference, ...]

    def redact(self, text: str) -> str:
        return _redacted(text, self.runs)

    def unknown_of(self, run: ComparedRun) -> list[str]:
        return [source_name(source) for source in get_args(Source) if source in run.settings.unknown]

    def problems_of(self, run: ComparedRun) -> list[str]:
        return [self.redact(words.shortened(problem, 2000)) for problem in run.metrics.problems]


def compare(runs: Sequence[ComparedRun]) -> Comparison:
    curves = [series for run in runs if (series := run.metrics.series.get(LOSS)) and len(series.steps)]
    common = min(series.steps[-1] for series in curves) if len(curves) > 1 else None
    differences = differences_among([run.settings for run in runs])
    return Comparison(
        tuple(runs),
        tuple(_training_losses(run, common) for run in runs),
        tuple(_losses(run.metrics.series.get(EVALUATION_LOSS), common) for run in runs),
        common,
        tuple(_without_secrets(difference, runs) for difference in differences),
    )


def comparison_json(comparison: Comparison) -> str:
    record = {
        "schema": 1,
        "runs": [_run_record(comparison, index) for index in range(len(comparison.runs))],
        "common_step": comparison.common_step,
        "differences": [_difference_record(difference) for difference in comparison.differences],
    }
    return json.dumps(record, indent=2)


def _training_losses(run: ComparedRun, common: int | None) -> Losses:
    losses = _losses(_loss_of(run.metrics), common)
    if losses.last or run.progress.loss is None:
        return losses
    return replace(losses, last=Point(None, run.progress.loss))


def _loss_of(metrics: Metrics) -> Series | None:
    """The Trainer logs a NaN loss as 0, which would pass for the best. The gradient norm gives it away."""
    loss, norm = metrics.series.get(LOSS), metrics.series.get(GRADIENT_NORM)
    if not loss or not norm or 0 not in loss.values:
        return loss
    broken = {step for step, value in zip(norm.steps, norm.values, strict=True) if not math.isfinite(value)}
    points = zip(loss.steps, loss.values, strict=True)
    return replace(loss, values=[math.nan if value == 0 and step in broken else value for step, value in points])


def _losses(series: Series | None, common: int | None) -> Losses:
    if not series or not len(series.steps):
        return Losses(None, None, None)

    def point(index: int) -> Point:
        return Point(series.steps[index], series.values[index])

    finite = (index for index, value in enumerate(series.values) if math.isfinite(value))
    best = min(finite, key=series.values.__getitem__, default=None)
    reached = 0 if common is None else bisect_right(series.steps, common)
    return Losses(point(-1), None if best is None else point(best), point(reached - 1) if reached else None)


def _redacted(text: str, runs: Sequence[ComparedRun]) -> str:
    """What one run shows to be a secret is one in the others too."""
    for run in runs:
        text = run.redact(text)
    return text


def _without_secrets(difference: Difference, runs: Sequence[ComparedRun]) -> Difference:
    is_secret = difference.source != "versions" and names_a_secret(difference.name)

    def shown(value: Value | None) -> Value | None:
        if value is None or value == NOT_SET or value.meaning in (("true",), ("false",)):
            return value
        return replace(value, text=REMOVED if is_secret else _redacted(value.text, runs))

    return Difference(_redacted(difference.name, runs), difference.source, tuple(map(shown, difference.values)))


def _run_record(comparison: Comparison, index: int) -> dict[str, object]:
    run = comparison.runs[index]
    return {
        "run": run.name,
        "outcome": run.outcome,
        "cause": run.cause,
        "dead_run": {"step": run.dead_run.step} if run.dead_run else None,
        "step": run.progress.step,
        "total": run.progress.total,
        **_loss_fields(LOSS, comparison.training[index]),
        **_loss_fields(EVALUATION_LOSS, comparison.evaluation[index]),
        "steps_per_second": _finite(run.progress.steps_per_second),
        "samples_per_second": _finite(run.progress.samples_per_second),
        "seconds": _finite(run.seconds),
        "peak_gpu_memory": run.gpu_memory,
        "peak_host_memory": run.host_memory,
        "not_compared": [source for source in get_args(Source) if source in run.settings.unknown],
        "problems": comparison.problems_of(run),
    }


def _loss_fields(name: str, losses: Losses) -> dict[str, float | None]:
    points = {name: losses.last, f"best_{name}": losses.best, f"{name}_at_common_step": losses.common}
    return {field: _finite(point.value) if point else None for field, point in points.items()}


def _difference_record(difference: Difference) -> dict[str, object]:
    return {
        "name": difference.name,
        "values": [None if value in (None, NOT_SET) or not value else value.text for value in difference.values],
        "source": difference.source,
        "states": list(map(_state, difference.values)),
    }


def _state(value: Value | None) -> str:
    if value is None:
        return "unknown"
    if value == NOT_SET:
        return "not_set"
    return "default" if value.is_default else "given"


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None
