"""This module gives every series that a job has reported, across its attempts."""

import math
import time
from bisect import bisect_left, bisect_right
from pathlib import Path

from dstui.common.errors import InputError
from dstui.common.frozen import frozen
from dstui.common.text import one_line
from dstui.files.discovery import check_readable
from dstui.logs.metrics.table import Columns, last_step, overlaid, starts_afresh, up_to
from dstui.records.metrics import EVALUATION_LOSS, GRADIENT_NORM, LEARNING_RATE, LOSS, Metrics, Series, StepMark
from dstui.rundir.lineage import earlier_attempts
from dstui.rundir.run_directory import Attempt
from dstui.session.series.attempt import AttemptSeries
from dstui.session.series.joining import continued
from dstui.session.series.sources import kind_of
from dstui.session.session import Session

_FIRST = (LOSS, EVALUATION_LOSS, GRADIENT_NORM, LEARNING_RATE)


@frozen
class _Part:
    """It is one attempt's share of the run, or that of several in a row."""

    columns: Columns
    marks: tuple[StepMark, ...] = ()
    files: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    saved_step: int | None = None  # of the checkpoint from which it has gone on


class MetricReader:
    """It follows a session, which its owner polls. Use it in that session's thread, and hand `metrics` to any."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._start()

    def _start(self) -> None:
        session = self._session
        self._attempt = session.attempt
        self._shown = AttemptSeries(session, [str(path) for path in session.paths if path.is_dir()])
        self._to_read: list[Attempt] = earlier_attempts(session.attempt) if session.attempt else []
        self._reading: AttemptSeries | None = None
        self._earlier = _Part({})
        self._state: object = None
        self._metrics: Metrics | None = None

    @property
    def metrics(self) -> Metrics:
        if not self._metrics:
            self._metrics = _as_metrics(_after(self._earlier, _part_of(self._shown)), self._failure())
        return self._metrics

    @property
    def unread(self) -> int:
        """It is about so many bytes, and 0 once all is read."""
        return self._shown.unread + len(self._to_read)

    @property
    def log_name(self) -> str | None:
        """The offsets are this log's."""
        log = self._shown.log
        return log.name if log else None

    def poll(self, seconds: float = math.inf) -> bool:
        """It reads what is new, for about this long at most, and returns whether anything has changed."""
        deadline = time.monotonic() + seconds
        session = self._session
        if session.attempt != self._attempt or (session.watch.follows and self._is_without_its_past()):
            self._start()
        changed = self._shown.poll(deadline) | self._read_earlier(deadline)
        state = session.alive, session.unread > 0, session.watch.follows, session.watch.course, self._failure()
        if changed or state != self._state:
            self._state, self._metrics = state, None
            return True
        return False

    def step_at(self, moment: float) -> int | None:
        """It returns the step that the shown attempt had printed by then."""
        recorded = self._shown.recorded(self.log_name or "")
        return self.step_before(recorded.size_at(moment)) if recorded else None

    def step_before(self, offset: int) -> int | None:
        log = self._shown.log
        index = bisect_right(log.series.offsets, offset) if log else 0
        return log.series.steps[index - 1] + _shift(self._shown) if log and index else None

    def offset_of(self, step: int) -> int | None:
        """It returns the end of the line in which that step, or else the next, was first printed."""
        log = self._shown.log
        if not log:
            return None
        index = bisect_left(log.series.steps, step - _shift(self._shown))
        return log.series.offsets[index] if index < len(log.series.offsets) else None

    def time_of(self, step: int) -> float | None:
        recorded, offset = self._shown.recorded(self.log_name or ""), self.offset_of(step)
        return recorded.time_at(offset) if recorded and offset is not None else None

    def _is_without_its_past(self) -> bool:
        """An attempt's link to the one before may be written after the first look."""
        return isinstance(self._state, tuple) and self._state[2] is None

    def _read_earlier(self, deadline: float) -> bool:
        changed = False
        while self._to_read:
            series = self._reading = self._reading or AttemptSeries(Session(attempt=self._to_read[0]))
            assert series.session
            has_read = series.session.poll(max(0, deadline - time.monotonic()))
            if not (has_read and series.session.unread):
                series.poll(deadline)
                if not series.unread:
                    self._earlier, self._reading, changed = _after(self._earlier, _part_of(series)), None, True
                    del self._to_read[0]
            if time.monotonic() >= deadline:
                break
        return changed

    def _failure(self) -> StepMark | None:
        session = self._session
        if not session.readers:
            return None
        verdict = session.verdict()
        if not verdict.failure or verdict.step is None:
            return None
        return StepMark("failure", verdict.step + _shift(self._shown), verdict.outcome)


def metrics_of(path: Path) -> Metrics:
    """The path is a run directory, a log, a metric file or an output folder. It raises InputError without a series."""
    if is_metric_file(path):
        series = AttemptSeries(None, [str(path)])
        series.poll(math.inf)
        return _required(_as_metrics(_part_of(series), None), str(path))
    if path.is_dir():
        check_readable(path)
    return metrics_in(Session.open([path]), str(path))


def metrics_in(session: Session, name: str) -> Metrics:
    """It reads all of a session, and raises InputError without a series."""
    session.poll()
    reader = MetricReader(session)
    reader.poll()
    return _required(reader.metrics, name)


def is_metric_file(path: Path) -> bool:
    return bool(kind_of(path.name) or path.suffix.lower() in (".json", ".jsonl")) and path.is_file()


def _required(metrics: Metrics, name: str) -> Metrics:
    if not metrics.series:
        raise InputError(" ".join([f"found no values by step in {name}.", *metrics.problems]))
    return metrics


def _saved_step(series: AttemptSeries) -> int | None:
    watch = series.session.watch if series.session else None
    if not watch or not watch.follows or (watch.course and watch.course.course == "started over"):
        return None
    return watch.follows.step if watch.follows.checkpoint else None


def _shift(series: AttemptSeries) -> int:
    """Many scripts count from the start again after a resume. Their steps are added to the checkpoint's."""
    saved, log = _saved_step(series), series.log
    loss = log.series.table.columns.get(LOSS) if saved and log else None
    return saved if saved and loss and loss.steps[0] < saved else 0


def _part_of(series: AttemptSeries) -> _Part:
    joined, shift = series.joined(), _shift(series)
    return _Part(
        {name: column.shifted(shift) for name, column in joined.columns.items()},
        tuple(series.marks(joined)),
        tuple(source.path for source in joined.sources),
        tuple(joined.problems),
        _saved_step(series),
    )


def _after(earlier: _Part, later: _Part) -> _Part:
    """A later attempt replaces the steps that it does again."""
    loss, kept = later.columns.get(LOSS), later.saved_step
    if kept is not None:
        columns = overlaid([later.columns, up_to(earlier.columns, kept)])
    elif loss and earlier.columns and not starts_afresh(loss):  # it has found a checkpoint by itself
        kept = last_step(up_to(earlier.columns, loss.steps[0] - 1))
        columns = continued(earlier.columns, later.columns)
    else:
        return later
    marks = [mark for mark in earlier.marks if mark.step <= kept]
    marks += [mark for mark in later.marks if mark.kind != "resume" or mark.step > kept]
    marks += [StepMark("resume", kept)] * bool(kept)
    return _Part(columns, tuple(marks), earlier.files + later.files, earlier.problems + later.problems)


def _as_metrics(part: _Part, failure: StepMark | None) -> Metrics:
    """It copies the arrays, which go on growing."""
    names = [name for name in _FIRST if name in part.columns] + sorted(part.columns.keys() - _FIRST)
    marks = {(mark.step, mark.kind): mark for mark in (*part.marks, failure) if mark}
    return Metrics(
        {name: Series(name, part.columns[name].steps[:], part.columns[name].values[:]) for name in names},
        tuple(StepMark(kind, step, one_line(marks[step, kind].text)) for step, kind in sorted(marks)),
        tuple(dict.fromkeys(part.files)),
        tuple(dict.fromkeys(map(one_line, part.problems))),
    )
