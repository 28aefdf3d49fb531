"""This pane shows the ranks as a table where all fit, and otherwise the ones that matter over a grid of all."""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil
from typing import Literal, get_args

from textual.content import Content

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.common.text import one_line
from dstui.ui.widgets.canvas import Canvas
from dstui.ui.widgets.chart import Cell, joined
from dstui.ui.wrapping import whole_words
from dstui.views.snapshot import RankRow

_Column = Literal["rank", "host", "pid", "GPU", "memory", "CPU", "state"]
_COLUMNS: tuple[_Column, ...] = get_args(_Column)
_DROPPED_FIRST: tuple[_Column, ...] = ("host", "CPU", "GPU", "pid")
_MOST_IN_ONE_ROW = 16  # cells
GROUP = 8  # cells of a grid between two spaces


@frozen
class MarkLook:
    in_table: str
    in_grid: str
    style: str


MARKS = {  # the most urgent first
    "failed": MarkLook("▶", "✕", "bold reverse $error"),
    "suspect": MarkLook("?", "?", "bold $warning"),
    "odd": MarkLook("!", "!", "$warning"),
}
_BY_URGENCY = [*MARKS, "", "running"]


class RanksPane(Canvas):
    def __init__(self, classes: str) -> None:
        super().__init__(classes=classes)
        self._ranks: tuple[RankRow, ...] = ()

    @property
    def table_width(self) -> int:
        """It has slack, so that the pane does not jump with every digit."""
        needed = sum(width + 1 for width in _widths(self._ranks[:64]).values()) + 4
        return ceil(needed / 8) * 8

    @property
    def fits_one_row(self) -> bool:
        return len(self._ranks) <= _MOST_IN_ONE_ROW or not any(row.mark in MARKS for row in self._ranks)

    def heights(self, width: int) -> tuple[int, int]:
        """It returns the rows that the whole table needs, and those that the grid needs."""
        columns = max(1, min(width // (self.table_width - 2), len(self._ranks) // 2))
        urgent = min(3, sum(row.mark in MARKS for row in self._ranks))
        table = 1 + ceil(len(self._ranks) / columns)
        grid = urgent + ceil(len(self._ranks) / _per_row(width))
        return table, grid

    def show(self, ranks: tuple[RankRow, ...]) -> None:
        if ranks and ranks == self._ranks:
            return
        self.set_titles("Ranks", _how_many_run(ranks))
        self._ranks = ranks
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        if self.has_class("frameless"):
            return [_in_one_row(self._ranks, width)]
        table, grid = self.heights(width)
        if table <= height:
            return _tables_side_by_side(self._ranks, width, table)
        shown = _urgent(self._ranks)[: max(1, min(3, height - 1)) + max(0, height - grid)]
        return [*map(_in_words, shown), *_grid(self._ranks, width, max(1, height - len(shown)))]


def _how_many_run(ranks: Sequence[RankRow]) -> str:
    running = sum(row.mark in ("running", "odd") for row in ranks)
    has_failed = any(row.mark == "failed" for row in ranks)
    return f"{running} of {len(ranks)} running" if running and not has_failed else ""


def _urgent(ranks: Sequence[RankRow]) -> list[RankRow]:
    return sorted((row for row in ranks if row.mark in MARKS), key=lambda row: _BY_URGENCY.index(row.mark))


def _in_one_row(ranks: Sequence[RankRow], width: int) -> Content:
    per_cell = max(1, ceil(len(ranks) / _MOST_IN_ONE_ROW))
    cells = [_cell(ranks[start : start + per_cell]) for start in range(0, len(ranks), per_cell)]
    line = joined([("  Ranks", "bold"), *in_groups(cells), ("  ", "")])
    if count := _how_many_run(ranks):
        line += Content.styled(f"{count}  ", "dim")
    elif len(states := {row.state for row in ranks}) == 1 and not _urgent(ranks):
        line += Content.styled(f"all: {states.pop()}", "dim")
    for row in _urgent(ranks)[:1]:
        line += Content.styled(
            whole_words(_in_words(row).plain.rstrip(), width - line.cell_length), MARKS[row.mark].style
        )
    return line


def in_groups(cells: Sequence[Cell]) -> list[Cell]:
    spaced: list[Cell] = []
    for start in range(0, len(cells), GROUP):
        spaced += [(" ", ""), *cells[start : start + GROUP]]
    return spaced


def _tables_side_by_side(ranks: Sequence[RankRow], width: int, height: int) -> list[Content]:
    per_table = max(1, height - 1)
    parts = [ranks[start : start + per_table] for start in range(0, len(ranks), per_table)]
    tables = [_table(part, ranks, width // len(parts)) for part in parts]
    return [Content("").join(table[y] for table in tables if y < len(table)) for y in range(height)]


def _table(rows: Sequence[RankRow], all_ranks: Sequence[RankRow], width: int) -> list[Content]:
    widths = dict(_widths(tuple(all_ranks)))
    for column in _DROPPED_FIRST:
        if sum(widths.values()) + len(widths) + 1 > width:
            del widths[column]
    lines = [(" " + _aligned({column: column for column in _COLUMNS}, widths), "dim")]
    for row in rows:
        text = _aligned(_values(row), widths)
        if look := MARKS.get(row.mark):
            lines.append((look.in_table + text, look.style))
        else:
            lines.append((" " + text, ""))
    return [Content.styled(text.ljust(width - 1)[: width - 1], style) + " " for text, style in lines]


def _in_words(row: RankRow) -> Content:
    facts = []
    if row.pid:
        facts.append(f"pid {row.pid}")
    if row.gpu:
        facts.append(f"GPU {row.gpu}")
    if host := one_line(row.host or ""):
        facts.append(host)
    look = MARKS[row.mark]
    name = "process" if row.rank is None else f"rank {row.rank}"
    return Content.styled(f"{look.in_table}{name}: {row.state}  {', '.join(facts)} ", look.style)


def _per_row(width: int) -> int:
    return max(1, (width - 6) // (GROUP + 1)) * GROUP


def _grid(ranks: Sequence[RankRow], width: int, height: int) -> list[Content]:
    """Where there is no room for a cell each, a cell stands for several ranks and shows the most urgent."""
    per_row = _per_row(width)
    per_cell = max(1, ceil(len(ranks) / (per_row * height)))
    cells = [_cell(ranks[start : start + per_cell]) for start in range(0, len(ranks), per_cell)]
    rows = []
    for start in range(0, len(cells), per_row):
        first_rank = ranks[start * per_cell].rank or 0
        rows.append(joined([(f"{first_rank:>5}", "dim"), *in_groups(cells[start : start + per_row])]))
    return rows


def _cell(ranks: Sequence[RankRow]) -> Cell:
    mark = min((row.mark for row in ranks), key=_BY_URGENCY.index)
    if look := MARKS.get(mark):
        return look.in_grid, look.style
    if mark == "running":
        return "●", "$success"
    return "○", "dim"


def _values(row: RankRow) -> dict[_Column, str]:
    memory = None if row.memory is None else words.size(row.memory)
    host = row.host and words.shortened(one_line(row.host), 16)
    cpu = None if row.cpu is None else f"{row.cpu}%"
    values = (row.rank, host, row.pid, row.gpu, memory, cpu, row.state or None)
    return {column: "-" if value is None else str(value) for column, value in zip(_COLUMNS, values, strict=True)}


@lru_cache(maxsize=2)
def _widths(rows: tuple[RankRow, ...]) -> dict[_Column, int]:
    values = [_values(row) for row in rows]
    least = {"memory": 8, "CPU": 4}
    return {column: max([least.get(column, len(column)), *(len(row[column]) for row in values)]) for column in _COLUMNS}


def _aligned(values: dict[_Column, str], widths: dict[_Column, int]) -> str:
    return " ".join(
        values[column].ljust(width) if column in ("host", "state") else values[column].rjust(width)
        for column, width in widths.items()
    )
