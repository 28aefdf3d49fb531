"""This module draws lines in Braille dots, two across and four down in each cell."""

from collections.abc import Iterator, Sequence

from dstui.charts.axes import Scale
from dstui.charts.thinning import Column

ACROSS, DOWN = 2, 4
BRAILLE = 0x2800
_BITS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
# These are the Braille bits of one side of a cell, by four dots from the top down.
_LEFT, _RIGHT = ([sum(bits[row] for row in range(DOWN) if dots >> row & 1) for dots in range(16)] for bits in _BITS)

Place = tuple[int, int]  # a cell's column, and its row from the top


def dot_row(value: float, scale: Scale, height: int) -> int:
    return round((1 - scale.share(value)) * (height * DOWN - 1))


def cells_of(columns: Sequence[Column], scale: Scale, height: int) -> dict[Place, int]:
    """It returns the dots of each cell that the line touches."""
    uprights: dict[int, int] = {}  # by x, a bit for each dot from the top down
    for x, top, bottom in _strokes(columns, scale, height):
        uprights[x] = uprights.get(x, 0) | (2 << bottom) - (1 << top)
    cells: dict[Place, int] = {}
    for x in {x // ACROSS for x in uprights}:
        left, right = uprights.get(x * ACROSS, 0), uprights.get(x * ACROSS + 1, 0)
        for row in range(height):
            if dots := _LEFT[left & 15] | _RIGHT[right & 15]:
                cells[x, row] = dots
            left, right = left >> DOWN, right >> DOWN
    return cells


def ascii_for_braille() -> dict[int, str]:
    """Each pattern becomes the character that is nearest to it in height."""
    table = {}
    for dots in range(1, 256):
        rows = [row for row in range(DOWN) if dots & (_BITS[0][row] | _BITS[1][row])]
        tall = rows[-1] - rows[0]
        table[BRAILLE + dots] = "|" if tall == 3 else ":" if tall == 2 else "''--.._"[rows[0] + rows[-1]]
    return table


def _strokes(columns: Sequence[Column], scale: Scale, height: int) -> Iterator[tuple[int, int, int]]:
    """It yields upright strokes: the x, the top and the bottom."""
    values = {value for column in columns if column.low <= column.high for value in column[1:] if value is not None}
    rows = {value: dot_row(value, scale, height) for value in values}
    before = None
    for column in columns:
        if column.low <= column.high:
            yield column.x, rows[column.high], rows[column.low]
        if before and before.last is not None and column.first is not None:
            yield from _joint(before.x, rows[before.last], column.x, rows[column.first])
        before = column


def _joint(x0: int, y0: int, x1: int, y1: int) -> Iterator[tuple[int, int, int]]:
    y = y0
    for x in range(x0 + 1, x1 + 1):
        reached = round(y0 + (y1 - y0) * (x - x0) / (x1 - x0))
        start = y + (reached > y) - (reached < y)
        yield (x, start, reached) if start < reached else (x, reached, start)
        y = reached
