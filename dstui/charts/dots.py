"""This module draws lines in Braille dots, two across and four down in each cell."""

from collections.abc import Iterator, Sequence

from dstui.charts.axes import Scale
from dstui.charts.thinning import Column

ACROSS, DOWN = 2, 4
BRAILLE = 0x2800
_BITS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
# These are the bits of a stroke within a cell, by its side, its top and its bottom.
_STROKES = [[[sum(bits[top : bottom + 1]) for bottom in range(DOWN)] for top in range(DOWN)] for bits in _BITS]

Place = tuple[int, int]  # a cell's column, and its row from the top


def dot_row(value: float, scale: Scale, height: int) -> int:
    return round((1 - scale.share(value)) * (height * DOWN - 1))


def cells_of(columns: Sequence[Column], scale: Scale, height: int) -> dict[Place, int]:
    """It returns the dots of each cell that the line touches."""
    cells: dict[Place, int] = {}
    for x, top, bottom in _strokes(columns, scale, height):
        strokes = _STROKES[x % ACROSS]
        for row in range(top // DOWN, bottom // DOWN + 1):
            place = x // ACROSS, row
            dots = strokes[max(0, top - row * DOWN)][min(DOWN - 1, bottom - row * DOWN)]
            cells[place] = cells.get(place, 0) | dots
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
    before = None
    for column in columns:
        if column.low <= column.high:
            yield column.x, dot_row(column.high, scale, height), dot_row(column.low, scale, height)
        if before and before.last is not None and column.first is not None:
            leaves, arrives = dot_row(before.last, scale, height), dot_row(column.first, scale, height)
            yield from _joint(before.x, leaves, column.x, arrives)
        before = column


def _joint(x0: int, y0: int, x1: int, y1: int) -> Iterator[tuple[int, int, int]]:
    y = y0
    for x in range(x0 + 1, x1 + 1):
        reached = round(y0 + (y1 - y0) * (x - x0) / (x1 - x0))
        start = y + (reached > y) - (reached < y)
        yield x, min(start, reached), max(start, reached)
        y = reached
