"""This pane shows a page of charts, or one chart enlarged."""

from dataclasses import replace
from itertools import zip_longest

from rich.segment import Segment
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from dstui.charts.cells import Row
from dstui.charts.chart import Chart, View
from dstui.charts.drawing import Drawing
from dstui.charts.text import chart_width, charts_across, side_by_side
from dstui.ui.widgets.chart import STYLES

_LEAST_HEIGHT = 10
_MOST_ACROSS = _MOST_DOWN = 3


class CurveGrid(Widget):
    """Unlike a canvas it turns its rows straight into segments, as a page has thousands of spans."""

    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.charts: list[Chart] = []
        self.view = View()
        self.chosen = 0
        self.is_enlarged = False
        self.empty_text = ""
        self._rows: list[Row] = []
        self._drawn: dict[str, tuple[object, Drawing]] = {}

    @property
    def shape(self) -> tuple[int, int]:
        """It is how many charts stand across and down."""
        if self.is_enlarged or not self.charts:
            return 1, 1
        width, height = self.size
        down = max(1, min(_MOST_DOWN, height // _LEAST_HEIGHT))
        # Charts are stacked before they stand side by side, because the steps need the width more.
        across = charts_across(-(-len(self.charts) // down), width, _MOST_ACROSS)
        return across, min(down, -(-len(self.charts) // across))

    @property
    def page(self) -> range:
        across, down = self.shape
        first = self.chosen - self.chosen % (across * down)
        return range(first, min(len(self.charts), first + across * down))

    def place_of(self, x: int, y: int) -> tuple[int, int] | None:
        """It returns the chart and the step that are drawn there."""
        (across, down), (width, height) = self.shape, self.size
        column, within = divmod(x, chart_width(width, across) + 1)
        index = self.page.start + y // max(1, height // down) * across + min(column, across - 1)
        drawn = self._drawn.get(self.charts[index].title) if index in self.page else None
        return (index, drawn[1].step_at(within)) if drawn else None

    def on_resize(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        width, height = self.size
        before, self._rows = self._rows, self._draw(width, height) if width and height else []
        for y, (old, new) in enumerate(zip_longest(before, self._rows)):
            if old != new:
                self.refresh(Region(0, y, width, 1))

    def render_line(self, y: int) -> Strip:
        row, plain = self._rows[y] if y < len(self._rows) else [], self.visual_style
        styles = {role: (plain + self._get_style(STYLES[role])).rich_style for role in {role for _, role in row}}
        segments = [Segment(text, styles[role]) for text, role in row]
        return Strip(segments).adjust_cell_length(self.size.width, plain.rich_style)

    def _draw(self, width: int, height: int) -> list[Row]:
        if not self.charts:
            return [[], [(f" {self.empty_text}", "")]]
        across, down = self.shape
        size = chart_width(width, across), height // down
        self._drawn = {self.charts[index].title: self._drawing(self.charts[index], size) for index in self.page}
        charts = [self._rows_of(index) for index in self.page]
        return [row for start in range(0, len(charts), across) for row in side_by_side(charts[start : start + across])]

    def _drawing(self, chart: Chart, size: tuple[int, int]) -> tuple[object, Drawing]:
        """A move of the cursor or of the choice draws no line again."""
        view = replace(self.view, cursor=None)
        made_of, known = (chart, view, size), self._drawn.get(chart.title)
        return known if known and known[0] == made_of else (made_of, Drawing(chart, view, *size))

    def _rows_of(self, index: int) -> list[Row]:
        rows = self._drawn[self.charts[index].title][1].rows(self.view.cursor)
        if index == self.chosen and len(self.page) > 1:
            (title, _), *rest = rows[0]
            rows[0] = [(f"▶{title[1:]}", "chosen"), *rest]
        return rows
