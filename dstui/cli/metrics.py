"""`dstui metrics` prints a job's series: as charts, as JSON or as CSV."""

import csv
import io
import json
import math
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from dstui.cli.diagnose import open_session, streams_among
from dstui.cli.output import STDOUT, say, write_all
from dstui.common.errors import InputError, reason
from dstui.records.metrics import Metrics, Series
from dstui.session.metrics import metrics_in, metrics_of

_FORMULA_SIGNS = ("=", "+", "-", "@")


def metrics_command(path: Path, as_json: bool, as_csv: bool, only: str | None) -> int:
    metrics = _read(path)
    for problem in metrics.problems:
        say(problem)
    if only:
        metrics = _filtered(metrics, only)
    if as_json or as_csv:
        _print(_json_parts(metrics) if as_json else _csv_parts(metrics), "utf-8")
    else:
        encoding = getattr(sys.__stdout__, "encoding", None) or "utf-8"
        _print((f"{line}\n" for line in _charts(metrics, encoding)), encoding)
    return 0


def _read(path: Path) -> Metrics:
    if not streams_among([path]):
        return metrics_of(path)
    with open_session([path]) as session:
        return metrics_in(session, "standard input" if str(path) == "-" else str(path))


def _filtered(metrics: Metrics, text: str) -> Metrics:
    series = {name: one for name, one in metrics.series.items() if text.lower() in name.lower()}
    if not series:
        raise InputError(f"no series has {text!r} in its name; there are {', '.join(metrics.series)}")
    return replace(metrics, series=series)


def _charts(metrics: Metrics, encoding: str) -> list[str]:
    from dstui.charts.text import metrics_lines

    colour = os.isatty(STDOUT) and not os.environ.get("NO_COLOR")
    width = max(20, shutil.get_terminal_size((120, 24)).columns)
    return metrics_lines(metrics, width, colour=colour, ascii_only=not encoding.lower().startswith("utf"))


def _json_parts(metrics: Metrics) -> Iterator[str]:
    """It goes series by series, so that millions of points are never all text at once."""
    yield '{"schema": 1, "series": {'
    for index, (name, series) in enumerate(metrics.series.items()):
        yield f"{', ' * bool(index)}{json.dumps(name)}: {json.dumps(_points(series))}"
    marks = [{"kind": mark.kind, "step": mark.step, "text": mark.text} for mark in metrics.marks]
    rest = json.dumps({"marks": marks, "files": metrics.files, "problems": metrics.problems})
    yield "}, " + rest[1:] + "\n"


def _csv_parts(metrics: Metrics) -> Iterator[str]:
    yield "series,step,value\n"
    for name, series in metrics.series.items():
        text = io.StringIO()
        cell = f"'{name}" if name.startswith(_FORMULA_SIGNS) else name  # a spreadsheet would run it
        csv.writer(text, lineterminator="\n").writerows((cell, *point) for point in _points(series))
        yield text.getvalue()


def _points(series: Series) -> list[tuple[int, float | None]]:
    points = zip(series.steps, series.values, strict=True)
    return [(step, value if math.isfinite(value) else None) for step, value in points]


def _print(parts: Iterable[str], encoding: str) -> None:
    try:
        for part in parts:
            write_all(STDOUT, part.encode(encoding, "replace"))
    except BrokenPipeError:  # as under `head`
        pass
    except OSError as error:
        raise InputError(f"cannot write to standard output: {reason(error)}") from error
