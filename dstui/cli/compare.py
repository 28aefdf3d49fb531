"""`dstui compare` puts runs side by side."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from dstui.cli.diagnose import read_and_diagnose
from dstui.cli.output import STDOUT, write_line
from dstui.common import words
from dstui.common.errors import InputError
from dstui.records.metrics import EVALUATION_LOSS, LOSS
from dstui.report.compared_run import ComparedRun, run_of_metrics, run_of_session
from dstui.report.comparison import Comparison, compare, comparison_json
from dstui.report.comparison_text import MOST_RUNS, Page, comparison_lines
from dstui.session.metrics import MetricReader, is_metric_file, metrics_in, metrics_of
from dstui.session.session import Session

_NARROWEST, _WIDEST = 40, 200  # columns


def compare_command(paths: Sequence[Path], as_json: bool, only: Sequence[str]) -> int:
    if len(paths) < 2:
        raise InputError("compare needs two runs or more, as in `dstui compare RUN RUN`. `dstui list` shows yours")
    if len(paths) > MOST_RUNS and not as_json:
        raise InputError(f"{len(paths)} runs do not fit side by side: give at most {MOST_RUNS}, or use --json")
    comparison = compare([_read(path) for path in paths])
    if as_json:
        write_line(STDOUT, comparison_json(comparison))
    else:
        write_line(STDOUT, "\n".join(comparison_lines(comparison, _curves(comparison, only), _page())))
    return 0


def _read(path: Path) -> ComparedRun:
    if is_metric_file(path):
        return run_of_metrics(path, metrics_of(path))
    session = Session.open([path], keep_lines=True)  # or else it would not follow the pace
    if session.attempt or not path.is_dir():
        read_and_diagnose(session)
    elif not _holds_a_log(session):
        return run_of_metrics(path, metrics_in(session, str(path)))
    reader = MetricReader(session)
    reader.poll()
    return run_of_session(path, session, reader.metrics)


def _holds_a_log(session: Session) -> bool:
    """An output folder has other texts too, such as a model card, and those show no outcome."""
    try:
        diagnosis = read_and_diagnose(session)
    except InputError:
        return False
    logs = [log for log in session.merged_evidence().logs if not log.name.endswith((".json", ".jsonl", ".csv", ".md"))]
    return bool(logs) and (diagnosis.outcome != "incomplete" or any(log.clues or log.steps for log in logs))


def _curves(comparison: Comparison, only: Sequence[str]) -> list[str]:
    names = list(dict.fromkeys(name for run in comparison.runs for name in run.metrics.series))
    if not only:
        return [name for name in (LOSS, EVALUATION_LOSS) if name in names]
    chosen = [name for name in names if any(text.lower() in name.lower() for text in only)]
    if not chosen:
        there = words.shortened(comparison.redact(", ".join(names)), 400) or "none"
        raise InputError(f"no series has {' or '.join(only)} in its name. The runs have: {there}")
    return chosen


def _page() -> Page:
    columns, rows = shutil.get_terminal_size((100, 40))
    return Page(
        width=min(max(columns, _NARROWEST), _WIDEST),
        height=rows,
        colour=os.isatty(STDOUT) and not os.environ.get("NO_COLOR"),
        ascii_only="utf" not in (getattr(sys.__stdout__, "encoding", None) or "utf-8").lower(),
    )
