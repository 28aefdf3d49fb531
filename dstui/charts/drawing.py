"""This module draws one chart in rows of cells. A low chart has its step labels within the axis, or no axis."""

from dstui.charts.axes import Scale, number, step_ticks, value_labels
from dstui.charts.cells import Row, Span, fitted, line_role, merged, name_in, row_width, width_of
from dstui.charts.chart import Chart, Line, Steps, View
from dstui.charts.dots import ACROSS, BRAILLE, DOWN, Place, cells_of, dot_row
from dstui.charts.figure import Figure, figure_of, latest, point_at
from dstui.charts.thinning import Thinned, column_of

SIGNS = {"checkpoint": "◆", "resume": "»", "failure": "✕"}
_GUTTER = 7  # for the values' labels; the same everywhere, so that charts above each other line up
_NARROWEST = 12
_TICK_ROOM, _MARKER_ROOM, _CHECKPOINT_ROOM = 8, 12, 3  # cells from one to the next
_LEAST_NAME = 12
_BLANK = (" ", line_role(0))  # as the first line, so that a row has few spans


class Drawing:
    """The lines are drawn once. Only the heading and the cursor are drawn for each call of `rows`."""

    def __init__(self, chart: Chart, view: View, width: int, height: int) -> None:
        self._chart, self._width, self._height = chart, width, height
        axis_rows = (height >= 4) + (height >= 9)
        self._plot_height = height - 1 - axis_rows if width >= _NARROWEST else 0
        self._gutter = _GUTTER
        self._figure = figure_of(chart, view, self._columns)
        labels = _value_axis(self._figure.scale, self._plot_height)
        if (longest := max(map(len, labels.values()), default=0)) > _GUTTER and longest < width - 3:
            self._gutter = longest
            self._figure = figure_of(chart, view, self._columns)
        self._cells: list[list[Span]] = []
        if self._plot_height > 0:
            self._draw(labels, axis_rows)
        self._rows = [merged(cells) for cells in self._cells]

    def rows(self, cursor: int | None = None, latest: str = "") -> list[Row]:
        """There are as many as the height, and each is as wide as the width. `latest` replaces the chart's own."""
        rows = self._rows
        if cursor is not None and (x := self._cell_of(cursor)) is not None:
            rows = [*(self._with_cursor(cells, x) for cells in self._cells[: self._plot_height + 1])]
            rows += self._rows[len(rows) :]
        blank = [[(" " * self._width, "")]] * self._height
        return [fitted(self._heading(cursor, latest), self._width), *rows, *blank][: self._height]

    def step_at(self, x: int) -> int:
        """It is the step under that cell of a row."""
        first, last = self._figure.steps
        share = (x - self._gutter - 1) / max(1, self._plot_width - 1)
        return first + round(max(0, min(1, share)) * (last - first))

    @property
    def _plot_width(self) -> int:
        return max(1, self._width - self._gutter - 1)

    @property
    def _columns(self) -> int:
        return self._plot_width * ACROSS

    def _cell_of(self, step: int) -> int | None:
        steps = self._figure.steps
        return column_of(step, steps, self._columns) // ACROSS if steps[0] <= step <= steps[1] else None

    def _with_cursor(self, cells: list[Span], x: int) -> Row:
        at = 1 + x  # after the gutter
        text = cells[at][0]
        return merged([*cells[:at], ("│" if text in " ─┊" else text, "cursor"), *cells[at + 1 :]])

    def _draw(self, labels: dict[int, str], axis_rows: int) -> None:
        plot = self._plot()
        for y in range(self._plot_height):
            label = labels.get(y, "")
            label = label if len(label) <= self._gutter else ""
            gutter = [(label.rjust(self._gutter) + ("┤" if label else "│"), "axis")]
            self._cells.append(gutter + [plot.get((x, y), _BLANK) for x in range(self._plot_width)])
        ticks = self._ticks(self._figure.steps)
        if axis_rows:
            corner = [("└".rjust(self._gutter + 1), "axis")]
            signs = dict.fromkeys(ticks, ("┬", "axis")) | self._signs()
            if axis_rows == 1:
                signs = self._with_labels(signs, ticks)
            self._cells.append(corner + [signs.get(x, ("─", "axis")) for x in range(self._plot_width)])
        if axis_rows == 2:
            self._cells.append([(self._step_labels(ticks), "axis")])

    def _plot(self) -> dict[Place, Span]:
        figure, height = self._figure, self._plot_height
        plot: dict[Place, Span] = {}
        for mark in self._chart.marks:
            if mark.kind == "failure" and (x := self._cell_of(mark.step)) is not None:
                plot |= {(x, y): ("┊", "failure") for y in range(height)}
        for x in self._not_finite():
            plot[x, 0] = ("!", "warning")
        if not figure.scale:
            message = "nothing to draw" if any(line.points for line in figure.lines) else "no values in these steps"
            return plot | {(x, height // 2): (letter, "axis") for x, letter in enumerate(message, 1)}
        plot |= _lines(figure, figure.scale, height)
        for index, (line, thinned) in enumerate(zip(self._chart.lines, figure.lines, strict=True)):
            plot |= _markers(line, thinned, index, figure.scale, height)
        return plot

    def _not_finite(self) -> set[int]:
        return {x // ACROSS for line in self._figure.lines for x in line.not_finite}

    def _signs(self) -> dict[int, Span]:
        """The weightier sign takes a cell. Checkpoints are thinned from the latest back."""
        cells = [(x, mark.kind) for mark in self._chart.marks if (x := self._cell_of(mark.step)) is not None]
        signs: dict[int, Span] = {}
        free_up_to = self._plot_width
        for x in sorted({x for x, kind in cells if kind == "checkpoint"}, reverse=True):
            if x <= free_up_to:
                signs[x], free_up_to = (SIGNS["checkpoint"], "checkpoint"), x - _CHECKPOINT_ROOM
        signs |= dict.fromkeys(self._not_finite(), ("!", "warning"))
        for weightier in ("resume", "failure"):
            signs |= {x: (SIGNS[kind], kind) for x, kind in cells if kind == weightier}
        return signs

    def _ticks(self, steps: Steps) -> dict[int, str]:
        most = self._plot_width // _TICK_ROOM
        ticks = step_ticks(steps, most)
        if (room := max(len(label) for _, label in ticks) + 3) > _TICK_ROOM:
            ticks = step_ticks(steps, self._plot_width // room)
        return {column_of(step, steps, self._columns) // ACROSS: label for step, label in ticks}

    def _step_labels(self, ticks: dict[int, str]) -> str:
        text = ""
        for x, label in ticks.items():
            start = min(self._gutter + 1 + x - len(label) // 2, self._width - len(label))
            if start > len(text):
                text = text.ljust(start) + label
        return text.ljust(self._width)

    def _with_labels(self, signs: dict[int, Span], ticks: dict[int, str]) -> dict[int, Span]:
        """A label follows its tick within the axis. It covers checkpoints, and gives way to other signs."""
        weighty = {x for x, (_, role) in signs.items() if role not in ("axis", "checkpoint")}
        labelled, free_from = dict(signs), 0
        for x, label in ticks.items():
            start = x + 1 if x + len(label) < self._plot_width else x - len(label)
            own = range(start, start + len(label))
            if start >= free_from and weighty.isdisjoint(own):
                labelled |= {one: (letter, "axis") for one, letter in zip(own, label, strict=True)}
                free_from = own.stop + 1
        return labelled

    def _heading(self, cursor: int | None, latest: str) -> Row:
        """Its parts are in the order of their weight, and one that does not fit is left out whole."""
        chart, figure = self._chart, self._figure
        first = chart.lines[0]
        parts = [] if first.marker else [_reading(first, cursor, latest or chart.latest)]
        parts += [[(warning, "warning")] for warning in figure.warnings]
        parts += [[(note, "axis")] for note in figure.notes]
        for index, line in enumerate(chart.lines):
            if line.marker:
                legend = (f"{line.marker} {name_in(line.label, _LEAST_NAME * 2)}".rstrip() + " ", line_role(index))
                parts.append([legend, *_reading(line, cursor, "")])
        wanted = sum(row_width(part) + 2 for part in parts)
        title = name_in(chart.title, max(min(_LEAST_NAME * 2, self._width // 2), self._width - 1 - wanted))
        row, room = [(f" {title}", "title")], self._width - 1 - width_of(title)
        for part in parts:
            gap = " " if len(row) == 1 else "  "
            if row_width(part) + len(gap) <= room:
                row += [(gap, ""), *part]
                room -= row_width(part) + len(gap)
        return row


def one_row(chart: Chart, width: int) -> str:
    """It is the line alone, without axes."""
    figure = figure_of(chart, View(), width * ACROSS)
    cells = {x: text for (x, _), (text, _) in _lines(figure, figure.scale, 1).items()} if figure.scale else {}
    cells |= {x // ACROSS: "!" for line in figure.lines for x in line.not_finite}
    return "".join(cells.get(x, " ") for x in range(width))


def _reading(line: Line, cursor: int | None, given: str) -> Row:
    """It has the latest value, and the one at the cursor."""
    value = given or latest(line.series)
    row = [(value, "warning" if value in ("NaN", "inf", "-inf") else "")]
    if cursor is not None and (point := point_at(line.series, cursor)):
        row += [(" ", ""), (f"│{number(point[1])} at {point[0]}", "cursor")]
    return row


def _value_axis(scale: Scale | None, height: int) -> dict[int, str]:
    if not scale or height < 1:
        return {}
    values = {height - 1: scale.low, 0: scale.high}
    for tick in scale.ticks((height - 2) // 3 + (height >= 5)):
        y = dot_row(tick, scale, height) // DOWN
        if not values.keys() & {y - 1, y, y + 1}:
            values[y] = tick
    return dict(zip(values, value_labels(list(values.values())), strict=True))


def _lines(figure: Figure, scale: Scale, height: int) -> dict[Place, Span]:
    """Lines that meet in a cell share it, in the colour of the first. Raw values give way to their mean."""
    raw: dict[Place, tuple[int, str]] = {}
    bright: dict[Place, tuple[int, str]] = {}
    for index, line in enumerate(figure.lines):
        layers = [(bright, line.means or line.columns, line_role(index))]
        if line.means:
            layers.append((raw, line.columns, "raw"))
        for layer, columns, role in layers:
            for place, dots in cells_of(columns, scale, height).items():
                earlier_dots, first_role = layer.get(place, (0, role))
                layer[place] = (dots | earlier_dots, first_role)
    return {place: (chr(BRAILLE + dots), role) for place, (dots, role) in (raw | bright).items()}


def _markers(line: Line, thinned: Thinned, index: int, scale: Scale, height: int) -> dict[Place, Span]:
    """A line's marker stands on some of its points. A point that is alone gets one too, as a dot is easily missed."""
    columns = [column for column in thinned.means or thinned.columns if column.low <= column.high]
    if not columns or (not line.marker and len(columns) > 1):
        return {}
    markers = {}
    stagger = 3 * index % _MARKER_ROOM  # or lines that coincide would hide each other's markers
    free_from = min(columns[0].x + stagger * ACROSS, columns[-1].x)
    for column in columns:
        if column.x >= free_from:
            y = dot_row(column.high if column.last is None else column.last, scale, height) // DOWN
            markers[column.x // ACROSS, y] = (line.marker or "●", line_role(index))
            free_from = column.x + _MARKER_ROOM * ACROSS
    return markers
