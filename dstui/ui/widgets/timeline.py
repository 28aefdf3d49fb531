"""This strip shows the run from its start to now in one row, with the time cursor."""

from datetime import datetime, timedelta
from math import ceil

from textual import events
from textual.content import Content
from textual.message import Message

from dstui.common.text import one_line
from dstui.ui.widgets.canvas import Canvas
from dstui.ui.widgets.chart import Cell, joined
from dstui.views.snapshot import Moment, Timeline

# Of those in one cell, the last kind here is shown.
GLYPHS = {
    "phase": ("·", "$foreground"),
    "launch": ("▷", "$primary"),
    "end": ("■", "$primary"),
    "checkpoint": ("◆", "$success"),
    "death": ("†", "$error"),
    "resume": ("»", "bold $primary"),
    "warning": ("!", "bold $warning"),
    "failure": ("✕", "bold $error"),
}
_LINE = ("─", "$secondary")
_FREQUENT = ("checkpoint", "phase")
_DAY = 86_400
_CLOCK, _DATE_AND_CLOCK = 10, 14  # widths
_BETWEEN_DAYS = 9  # cells at least, as is the next
_BETWEEN_CHECKPOINTS = 5


class TimelineStrip(Canvas):
    class Chosen(Message):
        def __init__(self, time: float) -> None:
            super().__init__()
            self.time = time

    def __init__(self) -> None:
        super().__init__()
        self.timeline = Timeline()

    @property
    def cell_seconds(self) -> float:
        return (self.timeline.end - self.timeline.start) / self._cells

    def show(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.redraw()

    def on_click(self, click: events.Click) -> None:
        self.post_message(self.Chosen(self.timeline.start + (click.x - self._margin + 0.5) * self.cell_seconds))

    def draw(self, width: int, height: int) -> list[Content]:
        timeline = self.timeline
        if not timeline.moments:
            return []
        cells = self._marks()
        zone = timeline.moments[0].time.tzinfo
        start = datetime.fromtimestamp(timeline.start, zone)
        end = datetime.fromtimestamp(timeline.end, zone)
        if self._spans_days:
            self._add_days(cells, start, end)
        if timeline.cursor:
            index = self._cell(timeline.cursor.timestamp())
            glyph, _ = cells[index]
            cells[index] = (glyph.replace("─", "│"), "bold reverse $foreground")
        form = "%b %d %H:%M" if self._spans_days else "%H:%M:%S"
        rows = [joined([(f" {start:{form}} ", "dim"), *cells, (f" {end:{form}}", "dim")])]
        if timeline.cursor:
            rows.append(self._caption(timeline.cursor))
        return rows

    def _marks(self) -> list[Cell]:
        places: dict[str, set[int]] = {kind: set() for kind in GLYPHS}
        for moment in self.timeline.moments:
            places[moment.kind].add(self._cell(moment.time.timestamp()))
        cells = [_LINE] * self._cells
        for kind, glyph in GLYPHS.items():
            for at in _thinned(places[kind], len(cells)) if kind in _FREQUENT else places[kind]:
                cells[at] = glyph
        return cells

    def _add_days(self, cells: list[Cell], start: datetime, end: datetime) -> None:
        """A day's name stands at its midnight. It may cover a checkpoint other than the last, and nothing else."""
        every = ceil(_BETWEEN_DAYS * self.cell_seconds / _DAY)
        last_checkpoint = max((at for at, cell in enumerate(cells) if cell == GLYPHS["checkpoint"]), default=-1)
        day = start.replace(hour=0, minute=0, second=0, microsecond=0)
        while (end - day).days >= every:
            day += timedelta(days=every)
            name = f"│{day:%a}" if (end - start).days < 14 else f"│{day:%b %d}"
            place = range(first := self._cell(day.timestamp()), first + len(name))
            if place.stop > len(cells) or last_checkpoint in place:
                continue
            if all(cells[at][0] in "─◆·" for at in place):
                cells[place.start : place.stop] = [(letter, "dim") for letter in name]

    def _caption(self, cursor: datetime) -> Content:
        past = [moment for moment in self.timeline.moments if moment.time.timestamp() <= cursor.timestamp() + 1e-4]
        text = ""
        if past:
            latest = past[-1]
            text = one_line(latest.text)
            if abs(cursor.timestamp() - latest.time.timestamp()) >= 1e-3:
                text = f"Since {latest.time:%H:%M:%S}: {text}"
        day = f" {cursor:%a %b %d}" if self._spans_days else ""
        return Content.assemble((f"{day} {clock(cursor)} ", "bold reverse"), (" Esc returns ", "dim"), f" {text}")

    @property
    def _spans_days(self) -> bool:
        return self.timeline.end - self.timeline.start >= _DAY

    @property
    def _margin(self) -> int:
        return _DATE_AND_CLOCK if self._spans_days else _CLOCK

    @property
    def _cells(self) -> int:
        return max(1, self.size.width - 2 * self._margin)

    def _cell(self, time: float) -> int:
        return max(0, min(self._cells - 1, int((time - self.timeline.start) / (self.cell_seconds or 1))))


def _thinned(places: set[int], cells: int) -> list[int]:
    """Where they would crowd the strip, only some stay, and always the last."""
    if len(places) * _BETWEEN_CHECKPOINTS <= cells:
        return list(places)
    kept: list[int] = []
    for at in sorted(places, reverse=True):
        if not kept or kept[-1] - at >= _BETWEEN_CHECKPOINTS:
            kept.append(at)
    return kept


def clock(time: datetime) -> str:
    return f"{time:%H:%M:%S}.{time.microsecond // 1000:03d}"


def described(moment: Moment) -> Content:
    return Content.assemble(
        (f"{moment.time:%m-%d} {clock(moment.time)} ", "dim"), GLYPHS[moment.kind], f" {one_line(moment.text)}"
    )
