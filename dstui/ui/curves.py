"""This screen gives every series of the job a chart."""

from collections.abc import Callable
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Static

from dstui.charts.chart import Chart, Line, Steps, View, steps_of
from dstui.charts.text import marks_legend
from dstui.common.text import one_line
from dstui.ui.dialogs import Dialog
from dstui.ui.keys import CURVE_KEYS, label_of
from dstui.ui.widgets.canvas import Canvas
from dstui.ui.widgets.chart import content_of
from dstui.ui.widgets.curve_grid import CurveGrid
from dstui.ui.widgets.status import StatusLine
from dstui.ui.wrapping import notice_rows
from dstui.views.all_series import series_in, shifted
from dstui.views.snapshot import Snapshot

_SMOOTHINGS = (0, 0.01, 0.04, 0.15)  # shares of the shown points
_WINDOWS = (1, 2, 10, 100, 1000)  # so many would fill the run
_LEAST_WINDOW = 10  # steps
_MOST_NOTICES = 3


class _Bar(Canvas):
    """It shows as many of its parts as fit whole."""

    def __init__(self) -> None:
        super().__init__(classes="bar")
        self._parts: list[Content] = []

    def show(self, parts: list[Content]) -> None:
        self._parts = parts
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        row = Content("")
        for part in self._parts:
            if not row or row.cell_length + part.cell_length + 1 <= width:
                row = Content.assemble(row, " ", part, " ")
        return [row]


class CurvesScreen(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding(key.keys, key.action) for key in CURVE_KEYS]

    def __init__(self, snapshot: Snapshot, move_cursor: Callable[[int | None], None]) -> None:
        super().__init__()
        self._snapshot = snapshot
        self._move_cursor = move_cursor
        self._cursor = snapshot.cursor_step
        self._moved_here = False  # the snapshots then lag behind the cursor
        self._filter = ""
        self._is_typing = self._is_log = False
        self._smoothing = self._window = 0
        self._status, self._notices = StatusLine(), Static(classes="notices")
        self._state, self._grid, self._keys = _Bar(), CurveGrid(), _Bar()

    def compose(self) -> ComposeResult:
        yield from (self._status, self._notices, self._state, self._grid, self._keys)

    def on_mount(self) -> None:
        self.show(self._snapshot)

    def on_resize(self) -> None:
        self.call_after_refresh(lambda: self.show(self._snapshot))  # a newer one may arrive meanwhile

    def show(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        if not self._moved_here:
            self._cursor = snapshot.cursor_step
        self._status.show(snapshot)
        notices = _notices(snapshot, min(_MOST_NOTICES, max(1, self.app.size.height // 10)))
        self._notices.display = bool(notices)
        if (text := Content(notice_rows(notices, self.app.size.width))) != self._notices.content:
            self._notices.update(text)
        self._update()

    def on_key(self, pressed: events.Key) -> None:
        if not self._is_typing:
            return
        pressed.stop()
        pressed.prevent_default()
        if pressed.key in ("escape", "ctrl+c"):
            self._filter = ""
        elif pressed.key == "backspace":
            self._filter = self._filter[:-1]
        elif pressed.is_printable:
            self._filter += pressed.character or ""
        self._is_typing = pressed.key not in ("enter", "escape", "ctrl+c")
        self._grid.chosen = 0
        self._update()

    def on_click(self, click: events.Click) -> None:
        if click.widget is self._grid and (
            place := self._grid.place_of(*click.screen_offset - self._grid.region.offset)
        ):
            self._grid.chosen = place[0]
            self._set_cursor(place[1])

    def on_mouse_scroll_down(self) -> None:
        self.action_page(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_page(-1)

    def action_back(self) -> None:
        if self._grid.is_enlarged:
            self._grid.is_enlarged = False
        elif self._filter:
            self._filter = ""
        else:
            self.dismiss()
        self._update()

    def action_filter(self) -> None:
        self._is_typing = True
        self._update()

    def action_smooth(self) -> None:
        self._smoothing = (self._smoothing + 1) % len(_SMOOTHINGS)
        self._update()

    def action_log(self) -> None:
        self._is_log = not self._is_log
        self._update()

    def action_window(self) -> None:
        first, last = self._all_steps
        self._window = (self._window + 1) % len(_WINDOWS)
        if (last - first + 1) // _WINDOWS[self._window] < _LEAST_WINDOW:
            self._window = 0
        self._update()

    def action_enlarge(self) -> None:
        self._grid.is_enlarged = not self._grid.is_enlarged
        self._update()

    def action_choose(self, by: int) -> None:
        self._grid.chosen += by
        self._update()

    def action_page(self, by: int) -> None:
        across, down = self._grid.shape
        self.action_choose(by * across * down)

    def action_shift(self, by: int) -> None:
        self._set_cursor(shifted(self._cursor, by, self._steps, self._all_steps))

    def action_mark(self, by: int) -> None:
        now = self._all_steps[1] + 1 if self._cursor is None else self._cursor
        if ahead := [mark.step for mark in self._snapshot.metrics.marks if (mark.step - now) * by > 0]:
            self._set_cursor(min(ahead, key=lambda step: abs(step - now)))

    def action_now(self) -> None:
        self._set_cursor(None)

    def _set_cursor(self, step: int | None) -> None:
        self._cursor, self._moved_here = step, True
        self._update()
        self.call_after_refresh(self._move_cursor, step)

    @property
    def _all_steps(self) -> Steps:
        return steps_of(series_in(self._snapshot).values(), self._snapshot.metrics.marks)

    @property
    def _steps(self) -> Steps:
        """A window ends at the last step, unless the cursor is before it."""
        first, last = self._all_steps
        length = max(1, (last - first + 1) // _WINDOWS[self._window])
        if self._cursor is not None and first <= self._cursor <= last - length:
            last = max(last - (last - self._cursor) // length * length, first + length - 1)
        return last - length + 1, last

    def _update(self) -> None:
        grid, snapshot = self._grid, self._snapshot
        series, wanted = series_in(snapshot), self._filter.casefold().split()
        speeds = [curve.series.name for curve in snapshot.curves if curve.from_zero]
        grid.charts = [
            Chart(name, (Line(one),), snapshot.metrics.marks, name in speeds)
            for name, one in series.items()
            if not wanted or any(word in name.casefold() for word in wanted)
        ]
        grid.chosen = max(0, min(len(grid.charts) - 1, grid.chosen))
        grid.view = View(self._is_log, _SMOOTHINGS[self._smoothing], self._steps, self._cursor)
        grid.empty_text = "No series has that in its name." if series else "The job has reported no numbers by step."
        grid.redraw()
        self._state.show(self._state_parts(len(series)))
        self._keys.show(self._key_parts())

    def _state_parts(self, count: int) -> list[Content]:
        page, (first, last), marks = self._grid.page, self._steps, self._snapshot.metrics.marks
        shown = f"{page.start + 1}-{page.stop}" if len(page) > 1 else str(page.stop)
        parts = [f"{shown} of {count} series" if len(page) < count else f"{count} series"]
        if self._filter:
            parts = [f"{shown} of {len(self._grid.charts)} with {one_line(self._filter)!r}"]
        if self._snapshot.reads_series:
            parts.append("reading…")
        if self._window:
            parts.append(f"steps {first}-{last}")
        if self._cursor is not None:
            here = [one_line(mark.text or mark.kind) for mark in marks if mark.step == self._cursor]
            parts += [f"│ step {self._cursor}", *here[-1:]]
        legend = content_of(marks_legend(marks))
        return [*(Content.styled(part, "bold") for part in parts), legend]

    def _key_parts(self) -> list[Content]:
        if self._is_typing:
            typed = Content.assemble(("Filter: ", "bold"), one_line(self._filter), (" ", "reverse"))
            return [typed, Content.styled("Enter keeps it, Esc clears it", "dim")]
        return [Content.assemble((label_of(key), "bold $accent"), f" {key.footer}") for key in CURVE_KEYS if key.footer]


def _notices(snapshot: Snapshot, most: int) -> list[str]:
    failure = [snapshot.diagnosis.summary] if snapshot.diagnosis.failed else []
    notices = [*snapshot.metrics.problems, *failure, *snapshot.notices]
    if len(notices) > most:
        notices[most - 1] = f"(and {len(notices) - most} more) {notices[most - 1]}"
    return notices[:most]
