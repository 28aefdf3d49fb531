"""The pager is a window onto a view, which follows, scrolls, searches and jumps. A cancelled step changes nothing."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import field, replace

from dstui.common.frozen import frozen
from dstui.ui.pager.annotated import AnnotatedLogs, Place
from dstui.ui.pager.lines import Line, Log, Tick
from dstui.ui.pager.view import Cursor, Entry, Filters, View

Top = tuple[Cursor, int]  # where a window starts, and how many rows of its first line are above it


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
        self.view = View(AnnotatedLogs(), Filters(), tick)
        self.height = 1
        self.rows_of: Callable[[Entry], int] = lambda _: 1
        self.search = self.message = ""
        self._top: Top | None = None  # None while it follows the end
        self._current: Place | None = None
        self._jump: Cursor | None = None  # kept until the user scrolls, so that a resize keeps it in sight

    def page(self) -> Page:
        if self._jump is not None:
            self._top = self._above(self._jump, self.height // 3)
        page, is_full = self._page_from(self._top or self._last_window())
        while not is_full and self._top and (last := self._last_window()) != self._top:
            self._top = last
            page, is_full = self._page_from(last)
        return page

    def _page_from(self, top: Top) -> tuple[Page, bool]:
        """It also returns whether the page fills the window."""
        cursor, skipped = top
        entries = []
        rows = -skipped
        reached = dict(cursor)
        for entry in self.view.entries(cursor, forwards=True):
            entries.append(entry)
            reached[entry.line.log] = entry.line.end
            rows += self.rows_of(entry)
            if rows >= self.height:
                break
        share = sum(reached.values()) / max(1, sum(self.view.end.values()))
        page = Page(
            entries=tuple(entries),
            skipped=skipped,
            following=self._top is None,
            share=min(1, share),
            filters=self.view.filters,
            search=self.search,
            current=self._current,
            message=self.message,
        )
        return page, rows >= self.height

    def show(self, annotated: AnnotatedLogs) -> None:
        before = self.view.annotated
        self.view = replace(self.view, annotated=annotated)
        all_logs_are_new = set(before.logs).isdisjoint(annotated.logs)
        if all_logs_are_new or self._chosen_file_is_gone():
            self.view = replace(self.view, filters=Filters())
            self.follow()
        user_has_scrolled = self._top is not None and self._jump is None
        if annotated.failure:
            if annotated.failure != before.failure and not user_has_scrolled:
                self.to_failure()
        elif before.failure and self._current == before.failure:
            self.follow()

    def follow(self) -> None:
        self._top = self._jump = self._current = None

    def toggle_follow(self) -> None:
        if self._top:
            self.follow()
        else:
            self._top = self._last_window()

    def to_start(self) -> None:
        self._move_to(({}, 0))
        self._current = None

    def scroll(self, rows: int) -> None:
        cursor, skipped = self._top or self._last_window()
        to_skip = rows + skipped
        if to_skip < 0:
            self._move_to(self._above(cursor, -to_skip))
            return
        moved = dict(cursor)
        shown = 0
        for entry in self.view.entries(cursor, forwards=True):
            own_rows = self.rows_of(entry)
            if not shown and to_skip >= own_rows:
                to_skip -= own_rows
                moved[entry.line.log] = entry.line.end
                continue
            shown += own_rows
            if shown - to_skip > self.height:
                break
        reaches_the_end = rows > 0 and shown - to_skip <= self.height
        self._move_to(None if reaches_the_end else (moved, to_skip))

    def to_share(self, share: float) -> None:
        if largest := max(self.view.logs, key=lambda log: log.pages.size, default=None):
            offset = int(share * max(0, largest.pages.size - 1))
            self._move_to((self.view.cursor_at((largest, offset)), 0))

    def to_place(self, place: Place | None) -> None:
        if not place:
            return
        log, offset = place
        view = self.view
        line = log.line_at(offset, view.tick)
        if log not in view.logs or line.level < view.filters.level or not view.passes_rank_filter(line):
            self.view = replace(view, filters=Filters(folded=view.filters.folded))
        self._jump = self.view.cursor_at(place)
        self._current = place

    def to_failure(self) -> None:
        self.message = "" if self.view.annotated.failure else "There is no failure."
        self.to_place(self.view.annotated.failure)

    def to_time(self, time: float) -> None:
        """The last line is the last one that had arrived by then."""
        self._move_to(self._above(self.view.cursor_when(time), self.height))
        self._current = None

    def filter(self, filters: Filters) -> None:
        first = next(self.view.entries(self._top[0], forwards=True), None) if self._top else None
        self.view = replace(self.view, filters=filters)
        self._jump = None
        self._top = (self.view.cursor_at((first.line.log, first.line.start)), 0) if first else None

    def find(self, forwards: bool) -> None:
        """It starts at the line that was found last, or else at the window. At an end it goes on from the other."""
        if not self.search:
            self.message = "Press / to search."
        elif self._to_match(self._origin(forwards), forwards):
            self.message = ""
        elif self._to_match({} if forwards else self.view.end, forwards):
            self.message = f"Went on from the {'start' if forwards else 'end'}."
        else:
            self.message = f"Not found: {self.search}"

    def to_error(self, forwards: bool) -> None:
        logs = self.view.logs
        cursor = self._origin(forwards)
        candidates = []
        for index, log in enumerate(logs):
            if found := self._nearest_error(log, cursor.get(log, 0), forwards):
                line, offset = found
                candidates.append((log.time_at(line.end), index, offset))
        if not candidates:
            self.message = f"No {'later' if forwards else 'earlier'} error."
            return
        _, index, offset = min(candidates) if forwards else max(candidates)
        self.to_place((logs[index], offset))

    def _nearest_error(self, log: Log, origin: int, forwards: bool) -> tuple[Line, int] | None:
        view = self.view
        offsets = sorted(offset for own, offset in view.annotated.errors if own is log)
        split = bisect_left(offsets, origin)
        nearest_first = offsets[split:] if forwards else reversed(offsets[:split])
        for offset in nearest_first:
            line = log.line_at(offset, view.tick)
            if not view.is_hidden(line) and view.passes_rank_filter(line):
                return line, offset
        return None

    def _to_match(self, cursor: Cursor, forwards: bool) -> bool:
        found = next(self.view.entries(cursor, forwards, self.search), None)
        if found:
            self.to_place((found.line.log, found.line.start))
        return found is not None

    def _chosen_file_is_gone(self) -> bool:
        file = self.view.filters.file
        return file is not None and all(log.name != file for log in self.view.annotated.logs)

    def _move_to(self, top: Top | None) -> None:
        self._top = top
        self._jump = None

    def _origin(self, forwards: bool) -> Cursor:
        if self._jump is not None and self._current:
            log, offset = self._current
            line = log.line_at(offset, self.view.tick)
            return {**self.view.cursor_at(self._current), log: line.end if forwards else line.start}
        if self._top:
            return self._top[0]
        return self._last_window()[0] if forwards else self.view.end

    def _last_window(self) -> Top:
        return self._above(self.view.end, self.height)

    def _above(self, cursor: Cursor, rows: int) -> Top:
        """It returns the top of a window that starts so many rows before the cursor."""
        moved = dict(cursor)
        if rows <= 0:
            return moved, 0
        for entry in self.view.entries(cursor, forwards=False):
            moved[entry.line.log] = entry.line.start
            rows -= self.rows_of(entry)
            if rows <= 0:
                return moved, -rows
        return moved, 0
