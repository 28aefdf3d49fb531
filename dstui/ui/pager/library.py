"""A session's logs, with what the diagnosis knows about their lines."""

import re
from collections import defaultdict
from dataclasses import field

from dstui.common import words
from dstui.common.clues import Error, WorkerFailed
from dstui.common.frozen import frozen
from dstui.diagnose.errors import role_of
from dstui.diagnose.file_names import ranks_of_files
from dstui.files.pages import Pages
from dstui.session.session import Session
from dstui.ui.pager.lines import Log

Place = tuple[Log, int]
_MOST_FOLDED = 2_000


@frozen
class Fold:
    """A traceback that says the same as the one that ends at `shown`."""

    start: int
    end: int
    rank: int | None
    shown: Place


@frozen
class Library:
    logs: tuple[Log, ...] = ()
    sizes: tuple[int, ...] = ()  # so that growth makes it another
    evidence: tuple[Place, ...] = ()
    errors: tuple[Place, ...] = ()
    folds: dict[Log, list[Fold]] = field(default_factory=dict)
    failure: Place | None = None
    banner: str = ""
    banner_is_above: bool = False  # the failure's own first line, or else the last one before it

    def place(self, file: str | None, offset: int | None) -> Place | None:
        log = next((log for log in self.logs if log.name == file), None)
        return (
            (log, min(log.pages.in_pages(offset), max(0, log.pages.size - 1))) if log and offset is not None else None
        )


class Librarian:
    def __init__(self) -> None:
        self._logs: dict[Pages, Log] = {}

    def library(self, session: Session) -> Library:
        verdict, state = session.verdict(), session.state()
        last = verdict.launch.logs[0].name if verdict.launch.logs else None
        # An opened host shows its own logs, unless its lines are in those of the host that started it.
        own = (session.opened and session.shown.own_readers) or session.readers
        readers = sorted(own, key=lambda reader: reader.source.name == last)
        self._logs = {reader.pages: self._logs.get(reader.pages) or Log(reader.pages) for reader in readers}
        file_ranks = ranks_of_files(state.logs, verdict.launch.world_size)
        for log in self._logs.values():
            log.recorded, log.rank = state.recorded_log(log.name), file_ranks.get(log.name)
        shelf = Library(tuple(self._logs.values()))
        evidence = tuple(filter(None, (shelf.place(item.file, item.offset) for item in verdict.diagnosis.evidence)))
        by_name = {log.name: log for log in shelf.logs}
        errors, tracebacks = [], []
        for parsed in (parsed for parsed in state.logs if not parsed.wrapped and parsed.name in by_name):
            log = by_name[parsed.name]
            for clue in parsed.clues:
                if isinstance(clue, WorkerFailed) or (
                    isinstance(clue, Error) and not clue.continues and role_of(clue) != "harmless"
                ):
                    errors.append((log, log.pages.in_pages(clue.at.offset)))
                    tracebacks += [(log, clue)] if isinstance(clue, Error) and clue.began and clue.exception else []
        failure, is_above = _failure(session, shelf, evidence)
        for log in shelf.logs:
            log.kept = frozenset(offset for own, offset in (*evidence, *filter(None, [failure])) if own is log)
        case = verdict.case
        subject = f"{words.capitalised(case.who)} failed" if case and case.blame.ranks else "First failure"
        banner = f"{subject}{case.when}" if case else "The last progress" if verdict.diagnosis.failed else ""
        sizes = tuple(log.pages.size for log in shelf.logs)
        return Library(
            shelf.logs,
            sizes,
            evidence,
            tuple(errors) or evidence,
            _folds(tracebacks[-_MOST_FOLDED:], evidence),
            failure,
            banner,
            is_above,
        )


def _failure(session: Session, shelf: Library, evidence: tuple[Place, ...]) -> tuple[Place | None, bool]:
    case, hung = session.verdict().case, session.source.watch.hung if session.verdict().diagnosis.failed else None
    error, time = case.fault.error if case else None, case.time if case else hung.since if hung else None
    first = (
        (error.began or error.at)
        if error
        else next((kill.at for kill in case.launch.kills), None)
        if case and not time
        else None
    )
    if first and not any(log.wrapped for log in session.state().logs):
        return shelf.place(first.file, first.offset), True
    for victim in (
        case.fault.victims[:1] if case else ()
    ):  # a mark can be later than the death, but no victim is earlier
        return shelf.place(victim.at.file, (victim.began or victim.at).offset), True
    ends = [
        (log.recorded.time_at(size) or 0, size, log)
        for log in shelf.logs
        if time and log.recorded and (size := log.recorded.size_at(time + 0.1))
    ]
    if ends:
        _, size, log = max(ends, key=lambda end: end[0])
        return shelf.place(log.name, size - 1), False
    starts = [(log, 0) for log in shelf.logs if log.pages.size and time]
    return next(iter(starts or evidence), None), True


def _folds(tracebacks: list[tuple[Log, Error]], evidence: tuple[Place, ...]) -> dict[Log, list[Fold]]:
    alike = defaultdict(list)
    for log, error in tracebacks:
        assert error.began
        start, end = (log.pages.in_pages(at.offset) for at in (error.began, error.at))
        frames = tuple((frame.path, frame.line) for frame in error.frames)
        rank = next((rank for rank in (error.rank, error.local_rank, log.rank) if rank is not None), None)
        alike[error.exception, re.sub(r"\d+", "0", error.message), frames].append((log, start, end, rank))
    folds = defaultdict(list)
    for same in alike.values():
        kept, kept_start, kept_end, _ = shown = next((one for one in same if (one[0], one[2]) in evidence), same[0])
        for log, start, end, rank in (one for one in same if one is not shown):
            # Without prefixes, the lines of two that run into each other cannot be told apart.
            if rank is not None or log is not kept or end < kept_start or start > kept_end:
                folds[log].append(Fold(start, end, rank, (kept, kept_end)))
    return dict(folds)
