"""The lines that pass the filters, of all chosen logs in the order of their times."""

import heapq
from collections.abc import Iterator, Mapping

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.ui.pager.library import Fold, Library, Place
from dstui.ui.pager.lines import ANY, LEVEL_NEEDLES, Line, Log, Tick

Cursor = Mapping[Log, int]  # where each log's next line starts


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
    library: Library
    filters: Filters
    tick: Tick

    @property
    def logs(self) -> list[Log]:
        file, rank = self.filters.file, self.filters.rank
        return [
            log for log in self.library.logs if file in (None, log.name) and (rank is None or log.rank in (None, rank))
        ]

    @property
    def end(self) -> Cursor:
        return {log: log.pages.size for log in self.logs}

    def entries(self, cursor: Cursor, forwards: bool, text: str = "") -> Iterator[Entry]:
        """With `text`, only those that hold it; a capital letter in it makes case count."""
        logs = self.logs
        streams = [self._lines(log, min(cursor.get(log, 0), log.pages.size), forwards, text) for log in logs]
        order = {log: index for index, log in enumerate(logs)}
        merged = (
            heapq.merge(*streams, key=lambda line: (line.log.time_at(line.end), order[line.log]), reverse=not forwards)
            if len(logs) != 1
            else streams[0]
        )
        return map(self._entry, merged)

    def cursor_at(self, place: Place) -> Cursor:
        own, line = place[0], place[0].line_at(place[1], self.tick)
        logs = self.logs
        if len(logs) < 2 or own not in logs:
            return {own: line.start} if own in logs else self.cursor_when(own.time_at(line.end))
        time, index = own.time_at(line.end), logs.index(own)
        return {
            log: line.start if log is own else log.offset_at(time - 1e-4 * (number > index), self.tick)
            for number, log in enumerate(logs)
        }

    def cursor_when(self, time: float) -> Cursor:
        return {log: log.offset_at(time, self.tick) for log in self.logs}

    def is_hidden(self, line: Line) -> bool:
        return any(
            line.start <= fold.end
            and fold.start < line.end
            and self._is_folded(fold)
            and line.ranks <= {fold.rank}
            and (bool(line.ranks) or fold.rank in (None, line.log.rank))
            for fold in self.library.folds.get(line.log, ())
        ) and not any(line.start <= offset < line.end for offset in line.log.kept)

    def _lines(self, log: Log, offset: int, forwards: bool, text: str) -> Iterator[Line]:
        rank, level = self.filters.rank if log.rank is None else None, self.filters.level
        # The needles only pass over most lines quickly.
        of_rank = (
            tuple(form.format(rank).encode() for form in ("{}]", "rank {}", "rank: {}", "rank={}", "rank:{}", "{}: "))
            if rank is not None
            else ()
        )
        needles = (text.encode().lower()[:200],) if text else LEVEL_NEEDLES.get(level, of_rank)
        for line in log.lines(offset, forwards, needles, self.tick):
            if text and text not in (line.bare if text != text.lower() else line.bare.lower()):
                continue
            if (not level or line.level >= level) and (rank is None or rank in line.ranks) and not self.is_hidden(line):
                yield line

    def _is_folded(self, fold: Fold) -> bool:
        return self.filters.folded and self.filters.rank is None and self.filters.file in (None, fold.shown[0].name)

    def _entry(self, line: Line) -> Entry:
        def holds(place: Place | None) -> bool:
            return place is not None and place[0] is line.log and line.start <= place[1] < line.end

        library = self.library
        banner = library.banner if holds(library.failure) else ""
        shown = (folds for log, folds in library.folds.items() if self.filters.file in (None, log.name))
        folds = [fold for folds in shown for fold in folds if holds(fold.shown) and self._is_folded(fold)]
        ranks = {fold.rank for fold in folds if fold.rank is not None}
        where = f"on {words.ranks(ranks)}" if ranks else words.plural(len(folds), "more time")
        above, below = (banner, "") if library.banner_is_above else ("", banner)
        return Entry(
            line,
            any(map(holds, library.evidence)),
            above,
            below,
            f"The same traceback {where}; z unfolds." * bool(folds),
        )
