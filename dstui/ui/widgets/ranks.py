"""The ranks: a table where all fit, and otherwise the ones that matter over a grid of all."""

from collections.abc import Sequence

from textual.content import Content

from dstui.common import words
from dstui.common.text import one_line
from dstui.ui.widgets.canvas import Canvas
from dstui.ui.widgets.chart import joined
from dstui.views.snapshot import RankRow

_COLUMNS = ("rank", "host", "pid", "GPU", "memory", "CPU", "state")
_DROPPED_FIRST = ("host", "CPU", "GPU", "pid")
# In the order of their urgency: the character in the table and in the grid, and the style.
MARKS = {
    "failed": ("▶", "✕", "bold reverse $error"),
    "suspect": ("?", "?", "bold $warning"),
    "odd": ("!", "!", "$warning"),
}
_CELLS = {"running": ("●", "$success"), "": ("○", "dim")}
_GROUP = 8


class RanksPane(Canvas):
    def __init__(self, classes: str) -> None:
        super().__init__(classes=classes)
        self._ranks: tuple[RankRow, ...] = ()

    @property
    def table_width(self) -> int:
        """With slack, so that the pane does not jump with every digit."""
        needed = sum(width + 1 for width in _widths(self._ranks[:64]).values()) + 4
        return -(-needed // 8) * 8

    def heights(self, width: int) -> tuple[int, int]:
        """The rows that the whole table needs, and the grid."""
        columns = max(1, min(width // (self.table_width - 2), len(self._ranks) // 2))
        urgent = min(3, sum(row.mark in MARKS for row in self._ranks))
        return 1 + -(-len(self._ranks) // columns), urgent + -(-len(self._ranks) // _per_row(width))

    def show(self, ranks: tuple[RankRow, ...]) -> None:
        running = sum(row.mark in ("running", "odd") for row in ranks)
        self.set_titles(
            "Ranks",
            f"{running} of {len(ranks)} running" if running and not any(row.mark == "failed" for row in ranks) else "",
        )
        self._ranks = ranks
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        table, grid = self.heights(width)
        if table <= height:
            parts = [self._ranks[start : start + table - 1] for start in range(0, len(self._ranks), max(1, table - 1))]
            each = width // max(1, len(parts))
            columns = [_table(part, self._ranks, each) for part in parts]
            return [Content("").join(column[y] for column in columns if y < len(column)) for y in range(table)]
        urgent = sorted((row for row in self._ranks if row.mark in MARKS), key=lambda row: list(MARKS).index(row.mark))
        shown = urgent[: max(1, min(3, height - 1)) + max(0, height - grid)]
        return [*map(_in_words, shown), *_grid(self._ranks, width, max(1, height - len(shown)))]


def _table(rows: Sequence[RankRow], everything: Sequence[RankRow], width: int) -> list[Content]:
    widths = _widths(everything)
    for column in _DROPPED_FIRST:
        if sum(width + 1 for width in widths.values()) + 1 > width:
            del widths[column]
    lines = [(" " + _joined(dict(zip(_COLUMNS, _COLUMNS, strict=True)), widths), "dim")]
    for row in rows:
        glyph, _, style = MARKS.get(row.mark, (" ", "", ""))
        lines.append((glyph + _joined(_cells(row), widths), style))
    return [Content.styled(text.ljust(width - 1)[: width - 1], style) + " " for text, style in lines]


def _in_words(row: RankRow) -> Content:
    glyph, _, style = MARKS[row.mark]
    facts = [row.pid and f"pid {row.pid}", row.gpu and f"GPU {row.gpu}", row.host and one_line(row.host)]
    return Content.styled(f"{glyph}rank {row.rank}: {row.state}  {', '.join(map(str, filter(None, facts)))} ", style)


def _per_row(width: int) -> int:
    return max(1, (width - 6) // (_GROUP + 1)) * _GROUP


def _grid(ranks: Sequence[RankRow], width: int, height: int) -> list[Content]:
    """Where even that is too small, a cell stands for several ranks and shows the most urgent."""
    each, order = -(-len(ranks) // (_per_row(width) * height)), [*MARKS, "", "running"]
    marks = [
        min((row.mark for row in ranks[start : start + each]), key=order.index)
        for start in range(0, len(ranks), max(1, each))
    ]
    rows = []
    for start in range(0, len(marks), _per_row(width)):
        cells = [(f"{ranks[start * each].rank or 0:>5}", "dim")]
        for index, mark in enumerate(marks[start : start + _per_row(width)]):
            glyph, style = MARKS[mark][1:] if mark in MARKS else _CELLS[mark]
            cells += [(" ", "")] * (index % _GROUP == 0) + [(glyph, style)]
        rows.append(joined(cells))
    return rows


def _cells(row: RankRow) -> dict[str, str]:
    memory = None if row.memory is None else words.size(row.memory)
    host = row.host and words.shortened(one_line(row.host), 16)
    values = (row.rank, host, row.pid, row.gpu, memory, None if row.cpu is None else f"{row.cpu}%", row.state or None)
    return {column: "-" if value is None else str(value) for column, value in zip(_COLUMNS, values, strict=True)}


def _widths(rows: Sequence[RankRow]) -> dict[str, int]:
    cells = [_cells(row) for row in rows]
    least = {"memory": 8, "CPU": 4}
    return {column: max([least.get(column, len(column)), *(len(row[column]) for row in cells)]) for column in _COLUMNS}


def _joined(cells: dict[str, str], widths: dict[str, int]) -> str:
    left = ("host", "state")
    return " ".join(cells[name].ljust(w) if name in left else cells[name].rjust(w) for name, w in widths.items())
