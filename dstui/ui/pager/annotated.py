"""This module annotates a session's logs with what the diagnosis knows about their lines."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import field

from dstui.common import words
from dstui.common.clues import Error, Location, WorkerFailed
from dstui.common.frozen import frozen
from dstui.diagnose.causes.context import when
from dstui.diagnose.launches.file_names import ranks_of_files
from dstui.files.pages import Pages
from dstui.session.session import Session
from dstui.ui.pager.lines import Log, first_known

Place = tuple[Log, int]
_MOST_FOLDED = 2_000


@frozen
class Fold:
    """A fold hides a traceback that says the same as the one that ends at `shown`."""

    start: int
    end: int
    rank: int | None
    shown: Place


@frozen
class AnnotatedLogs:
    logs: tuple[Log, ...] = ()
    sizes: tuple[int, ...] = ()  # so that a log which has grown compares unequal
    evidence: tuple[Place, ...] = ()
    errors: tuple[Place, ...] = ()
    folds: dict[Log, list[Fold]] = field(default_factory=dict)
    failure: Place | None = None
    banner: str = ""
    banner_is_above: bool = False  # the failure's own line, or else the last one before it

    def place(self, file: str | None, offset: int | None) -> Place | None:
        return _place(self.logs, file, offset)


@frozen
class _Traceback:
    log: Log
    start: int
    end: int
    rank: int | None


class LogAnnotator:
    """It keeps each Log from one call to the next, because the pager's cursors are keyed by them."""

    def __init__(self) -> None:
        self._logs: dict[Pages, Log] = {}

    def annotate(self, session: Session) -> AnnotatedLogs:
        logs = self._current_logs(session)
        places = [_place(logs, item.file, item.offset) for item in session.diagnose().evidence]
        evidence = tuple(place for place in places if place)
        errors = list(_errors(session, logs))
        error_places = tuple((log, log.pages.in_pages(error.at.offset)) for log, error in errors)
        failure, banner_is_above = _failure(session, logs, evidence)
        kept = (*evidence, failure) if failure else evidence
        for log in logs:
            log.kept = frozenset(offset for own, offset in kept if own is log)
        return AnnotatedLogs(
            logs=logs,
            sizes=tuple(log.pages.size for log in logs),
            evidence=evidence,
            errors=error_places or evidence,
            folds=_folds(errors, evidence),
            failure=failure,
            banner=_banner(session),
            banner_is_above=banner_is_above,
        )

    def _current_logs(self, session: Session) -> tuple[Log, ...]:
        verdict, state = session.verdict(), session.merged_evidence()
        readers = session.readers
        # An opened host shows its own logs, unless its lines are in those of the host that started it.
        if session.opened and session.shown.readers:
            readers = session.shown.readers
        last_name = verdict.launch.logs[0].name if verdict.launch.logs else None
        readers = sorted(readers, key=lambda reader: reader.source.name == last_name)
        self._logs = {reader.pages: self._logs.get(reader.pages) or Log(reader.pages) for reader in readers}
        file_ranks = ranks_of_files(state.logs, verdict.launch.world_size)
        for log in self._logs.values():
            log.recorded = state.recorded_log(log.name)
            log.rank = file_ranks.get(log.name)
        return tuple(self._logs.values())


def _place(logs: Sequence[Log], file: str | None, offset: int | None) -> Place | None:
    if offset is None:
        return None
    for log in logs:
        if log.name == file:
            return log, min(log.pages.in_pages(offset), max(0, log.pages.size - 1))
    return None


def _errors(session: Session, logs: Sequence[Log]) -> Iterator[tuple[Log, Error | WorkerFailed]]:
    by_name = {log.name: log for log in logs}
    for parsed in session.merged_evidence().logs:
        if parsed.wrapped or parsed.name not in by_name:
            continue
        for clue in parsed.clues:
            if isinstance(clue, WorkerFailed) or (
                isinstance(clue, Error) and not clue.continues and clue.role != "harmless"
            ):
                yield by_name[parsed.name], clue


def _banner(session: Session) -> str:
    failure = session.verdict().source.failure
    if not failure or not failure.ending:
        return "The last progress" if session.diagnose().failed else ""
    time = when(failure.ending.moment, failure.ending.step)
    if failure.blame.ranks:
        return f"{words.capitalised(words.ranks(failure.blame.ranks))} failed{time}"
    return f"First failure{time}"


def _failure(session: Session, logs: Sequence[Log], evidence: Sequence[Place]) -> tuple[Place | None, bool]:
    """It returns where the banner belongs, and whether it stands above that line."""
    if line := _first_line_of_failure(session):
        return _place(logs, line.file, line.offset), True
    if time := _time_of_failure(session):
        if last := _last_output_by(time, logs):
            return last, False
        for log in logs:
            if log.pages.size:
                return (log, 0), True
    return (evidence[0] if evidence else None), True


def _first_line_of_failure(session: Session) -> Location | None:
    ending = session.verdict().ending
    if not ending:
        return None
    if not any(log.wrapped for log in session.merged_evidence().logs):
        if error := ending.error:
            return error.at  # the exception's own line: its traceback can be longer than the pane
        if ending.launch.kills and not ending.time:
            return ending.launch.kills[0].at
    if ending.victims:  # a mark can be later than the death, but no victim is earlier
        victim = ending.victims[0]
        return victim.began or victim.at
    return None


def _time_of_failure(session: Session) -> float | None:
    verdict = session.verdict()
    if verdict.ending:
        return verdict.ending.time
    if session.diagnose().failed and (hung := session.source.watch.hung):
        return hung.since
    return None


def _last_output_by(time: float, logs: Sequence[Log]) -> Place | None:
    ends = []
    for log in logs:
        if log.recorded and (size := log.recorded.size_at(time + 0.1)):
            ends.append((log.recorded.time_at(size) or 0, size, log))
    if not ends:
        return None
    _, size, log = max(ends, key=lambda end: end[0])
    return _place(logs, log.name, size - 1)


def _folds(errors: Sequence[tuple[Log, Error | WorkerFailed]], evidence: Sequence[Place]) -> dict[Log, list[Fold]]:
    folds = defaultdict(list)
    for group in _identical_tracebacks(errors):
        shown = next((one for one in group if (one.log, one.end) in evidence), group[0])
        for one in group:
            overlaps = one.log is shown.log and one.end >= shown.start and one.start <= shown.end
            # Without prefixes, the lines of two that run into each other cannot be told apart.
            if one is shown or (overlaps and one.rank is None):
                continue
            folds[one.log].append(Fold(one.start, one.end, one.rank, (shown.log, shown.end)))
    return dict(folds)


def _identical_tracebacks(errors: Sequence[tuple[Log, Error | WorkerFailed]]) -> list[list[_Traceback]]:
    """Numbers in the messages may differ."""
    raised = [(log, error) for log, error in errors if isinstance(error, Error) and error.began and error.exception]
    groups = defaultdict(list)
    for log, error in raised[-_MOST_FOLDED:]:
        assert error.began
        start = log.pages.in_pages(error.began.offset)
        end = log.pages.in_pages(error.at.offset)
        frames = tuple((frame.path, frame.line) for frame in error.frames)
        rank = first_known(error.rank, error.local_rank, log.rank)
        groups[error.exception, re.sub(r"\d+", "0", error.message), frames].append(_Traceback(log, start, end, rank))
    return list(groups.values())
