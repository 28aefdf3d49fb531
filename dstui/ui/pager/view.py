"""A view holds the lines that pass the filters, of all chosen logs in the order of their times."""

import heapq
from collections.abc import Iterator, Mapping

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.ui.pager.annotated import AnnotatedLogs, Fold, Place
from dstui.ui.pager.lines import ANY, LEVEL_NEEDLES, Line, Log, Tick

Cursor = Mapping[Log, int]  # where each log's next line starts
_RANK_FORMS = ("{}]", "rank {}", "rank: {}", "rank={}", "rank:{}", "{}: ")


@frozen
class Filters:
    file: str | None = None
    rank: int | None = None
    level: int = ANY
    folded: bool = True


@frozen
class Entry:
    line: Line
    marked: bool = False
    above: str = ""  # the banner of the failure
    below: str = ""
    note: str = ""  # about the tracebacks that are folded into this one


@frozen
class View:
    annotated: AnnotatedLogs
    filters: Filters
    tick: Tick

    @property
    def logs(self) -> list[Log]:
        file, rank = self.filters.file, self.filters.rank
        return [
            log
            for log in self.annotated.logs
            if file in (None, log.name) and (rank is None or log.rank in (None, rank))
        ]

    @property
    def end(self) -> Cursor:
        return {log: log.pages.size for log in self.logs}

    def entries(self, cursor: Cursor, forwards: bool, text: str = "") -> Iterator[Entry]:
        """With `text`, it yields only the lines that hold it. A capital letter in `text` makes case count."""
        logs = self.logs
        streams = [self._lines(log, min(cursor.get(log, 0), log.pages.size), forwards, text) for log in logs]
        if len(streams) == 1:
            return map(self._entry, streams[0])
        order = {log: index for index, log in enumerate(logs)}
        merged = heapq.merge(
            *streams, key=lambda line: (line.log.time_at(line.end), order[line.log]), reverse=not forwards
        )
        return map(self._entry, merged)

    def cursor_at(self, place: Place) -> Cursor:
        own, offset = place
        line = own.line_at(offset, self.tick)
        logs = self.logs
        if logs == [own]:
            return {own: line.start}
        time = own.time_at(line.end)
        if own not in logs:
            return self.cursor_when(time)
        # Lines of the same time are merged in the order of the logs.
        index = logs.index(own)
        before = {log: log.offset_at(time, self.tick) for log in logs[:index]}
        after = {log: log.offset_at(time - 1e-4, self.tick) for log in logs[index + 1 :]}
        return {**before, own: line.start, **after}

    def cursor_when(self, time: float) -> Cursor:
        return {log: log.offset_at(time, self.tick) for log in self.logs}

    def is_hidden(self, line: Line) -> bool:
        for fold in self.annotated.folds.get(line.log, ()):
            if line.start <= fold.end and fold.start < line.end and self._is_folded(fold) and _belongs_to(line, fold):
                return not line.is_kept
        return False

    def passes_rank_filter(self, line: Line) -> bool:
        rank = self.filters.rank
        return rank is None or rank == line.log.rank or rank in line.ranks

    def _lines(self, log: Log, offset: int, forwards: bool, text: str) -> Iterator[Line]:
        level = self.filters.level
        rank = self.filters.rank if log.rank is None else None  # a rank's own file passes as a whole
        for line in log.lines(offset, forwards, _needles(text, level, rank), self.tick):
            if text and not _contains(line, text):
                continue
            if level != ANY and line.level < level:
                continue
            if rank is not None and rank not in line.ranks:
                continue
            if not self.is_hidden(line):
                yield line

    def _is_folded(self, fold: Fold) -> bool:
        return self.filters.folded and self.filters.rank is None and self.filters.file in (None, fold.shown[0].name)

    def _entry(self, line: Line) -> Entry:
        annotated = self.annotated
        banner = annotated.banner if line.holds(annotated.failure) else ""
        marked = any(map(line.holds, annotated.evidence))
        if annotated.banner_is_above:
            return Entry(line, marked, above=banner, note=self._fold_note(line))
        return Entry(line, marked, below=banner, note=self._fold_note(line))

    def _fold_note(self, line: Line) -> str:
        folded = []
        for log, folds in self.annotated.folds.items():
            if self.filters.file in (None, log.name):
                folded += [fold for fold in folds if line.holds(fold.shown) and self._is_folded(fold)]
        if not folded:
            return ""
        ranks = {fold.rank for fold in folded if fold.rank is not None}
        where = f"on {words.ranks(ranks)}" if ranks else words.plural(len(folded), "more time")
        return f"The same traceback {where}; z unfolds."


def _needles(text: str, level: int, rank: int | None) -> tuple[bytes, ...]:
    """The needles only pass over most lines quickly. A line that holds one is still checked."""
    if text:
        return (text.encode().lower()[:200],)
    if level != ANY:
        return LEVEL_NEEDLES[level]
    if rank is not None:
        return tuple(form.format(rank).encode() for form in _RANK_FORMS)
    return ()


def _contains(line: Line, text: str) -> bool:
    if text == text.lower():
        return text in line.bare.lower()
    return text in line.bare


def _belongs_to(line: Line, fold: Fold) -> bool:
    """Other ranks' lines can stand between those of a traceback."""
    if ranks := line.ranks:
        return ranks == {fold.rank}
    return fold.rank in (None, line.log.rank)
