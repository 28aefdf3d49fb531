"""A window onto a view: follow, scroll, search and jump. Each step either completes or changes nothing."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import field, replace

from dstui.common.frozen import frozen
from dstui.ui.pager.library import Library, Place
from dstui.ui.pager.lines import Tick
from dstui.ui.pager.view import Cursor, Entry, Filters, View


@frozen
class Page:
    entries: tuple[Entry, ...] = ()
    skipped: int = 0  # rows of the first one that are above the window
    following: bool = True
    share: float = 1.0  # of the logs' bytes that lie before the window's end
    filters: Filters = field(default_factory=Filters)
    search: str = ""
    current: Place | None = None  # the line that was jumped to
    message: str = ""


class Pager:
    def __init__(self, tick: Tick) -> None:
        self.view = View(Library(), Filters(), tick)
        self.height = 1
        self.rows_of: Callable[[Entry], int] = lambda _: 1
        self.search = self.message = ""
        self._top: tuple[Cursor, int] | None = None  # None while it follows the end
        self._current: Place | None = None
        self._jump: Callable[[], Cursor] | None = (
            None  # kept until the user scrolls, so that a resize keeps it in sight
        )

    def page(self) -> Page:
        if self._jump:
            self._top = self._above(self._jump(), self.height // 3)
        cursor, skipped = self._top or self._above(self.view.end, self.height)
        entries, rows, reached = [], -skipped, dict(cursor)
        for entry in self.view.entries(cursor, forwards=True):
            entries.append(entry)
            reached[entry.line.log] = entry.line.end
            if (rows := rows + self.rows_of(entry)) >= self.height:
                break
        if rows < self.height and self._top and (last := self._above(self.view.end, self.height)) != self._top:
            self._top, jump, self._jump = last, self._jump, None
            try:
                return self.page()
            finally:
                self._jump = jump
        share = sum(reached.values()) / max(1, sum(self.view.end.values()))
        return Page(
            tuple(entries),
            skipped,
            not self._top,
            min(1, share),
            self.view.filters,
            self.search,
            self._current,
            self.message,
        )

    def show(self, library: Library) -> None:
        before, self.view = self.view.library, replace(self.view, library=library)
        if not set(before.logs) & set(library.logs) or self.view.filters.file not in (
            None,
            *(log.name for log in library.logs),
        ):
            self.view = replace(self.view, filters=Filters())
            self.follow()
        if library.failure and library.failure != before.failure and (self._jump or not self._top):
            self.to_failure()
        elif before.failure and not library.failure and self._current == before.failure:
            self.follow()

    def follow(self) -> None:
        self._top = self._jump = self._current = None

    def toggle_follow(self) -> None:
        if self._top:
            self.follow()
        else:
            self._top = self._above(self.view.end, self.height)

    def to_start(self) -> None:
        self._top, self._jump, self._current = ({}, 0), None, None

    def scroll(self, rows: int) -> None:
        cursor, skipped = self._top or self._above(self.view.end, self.height)
        if rows + skipped < 0:
            self._top, self._jump = self._above(cursor, -rows - skipped), None
            return
        moved, left, shown = dict(cursor), rows + skipped, 0
        for entry in self.view.entries(cursor, forwards=True):
            if not shown and left >= self.rows_of(entry):
                left, moved[entry.line.log] = left - self.rows_of(entry), entry.line.end
            elif (shown := shown + self.rows_of(entry)) - left > self.height:
                break
        self._top, self._jump = None if rows > 0 and shown - left <= self.height else (moved, left), None

    def to_share(self, share: float) -> None:
        if largest := max(self.view.logs, key=lambda log: log.pages.size, default=None):
            self._top, self._jump = (
                (self.view.cursor_at((largest, int(share * max(0, largest.pages.size - 1)))), 0),
                None,
            )

    def to_place(self, place: Place | None) -> None:
        if not place:
            return
        line = place[0].line_at(place[1], self.view.tick)
        filters = self.view.filters
        passes = (
            place[0] in self.view.logs
            and line.level >= filters.level
            and (filters.rank is None or filters.rank in (*line.ranks, place[0].rank))
        )
        if not passes:
            self.view = replace(self.view, filters=Filters(folded=filters.folded))
        cursor = self.view.cursor_at(place)
        self._jump, self._current = lambda: cursor, place

    def to_failure(self) -> None:
        self.message = "" if self.view.library.failure else "There is no failure."
        self.to_place(self.view.library.failure)

    def to_time(self, time: float) -> None:
        """The last line is the last one that had arrived by then."""
        self._top, self._jump, self._current = self._above(self.view.cursor_when(time), self.height), None, None

    def filter(self, filters: Filters) -> None:
        first = next(self.view.entries(self._top[0], forwards=True), None) if self._top else None
        self.view, self._jump = replace(self.view, filters=filters), None
        self._top = (self.view.cursor_at((first.line.log, first.line.start)), 0) if first else None

    def find(self, forwards: bool) -> None:
        """From the line that was found last, or else from the window. At an end it goes on from the other."""
        if not self.search:
            self.message = "Press / to search."
            return
        for again, cursor in enumerate((self._origin(forwards), {} if forwards else self.view.end)):
            if found := next(self.view.entries(cursor, forwards, self.search), None):
                self.to_place((found.line.log, found.line.start))
                self.message = f"Went on from the {'start' if forwards else 'end'}." * again
                return
        self.message = f"Not found: {self.search}"

    def to_error(self, forwards: bool) -> None:
        view, logs = self.view, self.view.logs
        cursor, best = self._origin(forwards), []
        for log in logs:
            offsets = sorted(offset for own, offset in view.library.errors if own is log)
            here = cursor.get(log, 0)
            for offset in (
                offsets[bisect_left(offsets, here) :]
                if forwards
                else reversed(offsets[: bisect_right(offsets, here - 1)])
            ):
                line = log.line_at(offset, view.tick)
                if not view.is_hidden(line) and (
                    view.filters.rank is None or view.filters.rank in (*line.ranks, log.rank)
                ):
                    best.append((log.time_at(line.end), logs.index(log), offset))
                    break
        if best:
            _, index, offset = min(best) if forwards else max(best)
            self.to_place((logs[index], offset))
        else:
            self.message = f"No {'later' if forwards else 'earlier'} error."

    def _origin(self, forwards: bool) -> Cursor:
        if self._jump and self._current:
            log, offset = self._current
            line = log.line_at(offset, self.view.tick)
            return {**self.view.cursor_at(self._current), log: line.end if forwards else line.start}
        return self._top[0] if self._top else self._above(self.view.end, self.height)[0] if forwards else self.view.end

    def _above(self, cursor: Cursor, rows: int) -> tuple[Cursor, int]:
        """The top of a window that starts so many rows before the cursor."""
        moved = dict(cursor)
        for entry in self.view.entries(cursor, forwards=False) if rows > 0 else ():
            moved[entry.line.log] = entry.line.start
            if (rows := rows - self.rows_of(entry)) <= 0:
                return moved, -rows
        return moved, 0
