"""This strip shows the run from its start to now in one row, with the time cursor."""

from datetime import datetime

from textual import events
from textual.content import Content
from textual.message import Message

from dstui.common.text import one_line
from dstui.ui.widgets.canvas import Canvas
from dstui.ui.widgets.chart import joined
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
_CLOCK = 10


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
        self.post_message(self.Chosen(self.timeline.start + (click.x - _CLOCK + 0.5) * self.cell_seconds))

    def draw(self, width: int, height: int) -> list[Content]:
        timeline = self.timeline
        if not timeline.moments:
            return []
        cells = [("─", "$secondary")] * self._cells
        for moment in sorted(timeline.moments, key=lambda moment: list(GLYPHS).index(moment.kind)):
            cells[self._cell(moment.time.timestamp())] = GLYPHS[moment.kind]
        if timeline.cursor:
            index = self._cell(timeline.cursor.timestamp())
            glyph, _ = cells[index]
            cells[index] = (glyph.replace("─", "│"), "bold reverse $foreground")
        form = "%H:%M:%S" if timeline.end - timeline.start < 86_400 else "%d %H:%M"
        zone = timeline.moments[0].time.tzinfo
        start = datetime.fromtimestamp(timeline.start, zone)
        end = datetime.fromtimestamp(timeline.end, zone)
        rows = [joined([(f" {start:{form}} ", "dim"), *cells, (f" {end:{form}}", "dim")])]
        if timeline.cursor:
            rows.append(self._caption(timeline.cursor))
        return rows

    def _caption(self, cursor: datetime) -> Content:
        past = [moment for moment in self.timeline.moments if moment.time.timestamp() <= cursor.timestamp() + 1e-4]
        text = ""
        if past:
            latest = past[-1]
            text = one_line(latest.text)
            if abs(cursor.timestamp() - latest.time.timestamp()) >= 1e-3:
                text = f"Since {latest.time:%H:%M:%S}: {text}"
        return Content.assemble((f" {clock(cursor)} ", "bold reverse"), (" Esc returns ", "dim"), f" {text}")

    @property
    def _cells(self) -> int:
        return max(1, self.size.width - 2 * _CLOCK)

    def _cell(self, time: float) -> int:
        return max(0, min(self._cells - 1, int((time - self.timeline.start) / (self.cell_seconds or 1))))


def clock(time: datetime) -> str:
    return f"{time:%H:%M:%S}.{time.microsecond // 1000:03d}"


def described(moment: Moment) -> Content:
    return Content.assemble(
        (f"{moment.time:%m-%d} {clock(moment.time)} ", "dim"), GLYPHS[moment.kind], f" {one_line(moment.text)}"
    )
