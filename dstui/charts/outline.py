"""An outline sums up a series in blocks, so that the extremes of any stretch are found without reading it all."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dstui.records.metrics import Series

_BLOCK = 64
_REMEMBERED = 1024  # series


class Summary(NamedTuple):
    """It is of the values that can be drawn."""

    low: float = math.inf
    high: float = -math.inf
    total: float = 0
    drawn: int = 0


class Outline:
    """It leaves out NaN, the infinities, and what is not above the floor."""

    def __init__(self, series: Series, floor: float, earlier: "Outline | None" = None) -> None:
        self.series = series
        self.floor = floor
        values = series.values
        blocks = earlier._blocks_shared_with(values) if earlier else []
        starts = range(len(blocks) * _BLOCK, len(values) - _BLOCK + 1, _BLOCK)
        blocks += [self._of_values(values[start : start + _BLOCK]) for start in starts]
        self._lows = [block.low for block in blocks]
        self._highs = [block.high for block in blocks]
        self._totals = [block.total for block in blocks]
        self._drawn = [block.drawn for block in blocks]
        self.whole = self.summary(0, len(values))

    def can_draw(self, value: float) -> bool:
        return self.floor < value < math.inf

    def summary(self, start: int, stop: int) -> Summary:
        values = self.series.values
        first, last = -(-start // _BLOCK), stop // _BLOCK
        if first >= last:
            return self._of_values(values[start:stop])
        rest = self._of_values([*values[start : first * _BLOCK], *values[last * _BLOCK : stop]])
        return Summary(
            min(rest.low, min(self._lows[first:last])),
            max(rest.high, max(self._highs[first:last])),
            rest.total + sum(self._totals[first:last]),
            rest.drawn + sum(self._drawn[first:last]),
        )

    def mean(self, start: int, stop: int) -> float | None:
        first, last = -(-start // _BLOCK), stop // _BLOCK
        if first < last and self.whole.drawn == len(values := self.series.values):
            ends = sum(values[start : first * _BLOCK]) + sum(values[last * _BLOCK : stop])
            return (ends + sum(self._totals[first:last])) / (stop - start)
        around = self.summary(start, stop)
        return around.total / around.drawn if around.drawn else None

    def _of_values(self, values: Sequence[float]) -> Summary:
        ordered = list(values)
        total = sum(ordered)
        if ordered and math.isfinite(total) and (low := min(ordered)) > self.floor:
            return Summary(low, max(ordered), total, len(ordered))
        kept = [value for value in ordered if self.floor < value < math.inf]
        return Summary(min(kept), max(kept), sum(kept), len(kept)) if kept else Summary()

    def _blocks_shared_with(self, values: Sequence[float]) -> list[Summary]:
        """A live series mostly just grows."""
        length = len(self._lows) * _BLOCK
        if values[:length] != self.series.values[:length]:
            return []
        return list(map(Summary, self._lows, self._highs, self._totals, self._drawn))


_outlines: dict[tuple[str, float], Outline] = {}


def outline_of(series: Series, log: bool = False) -> Outline:
    """The latest outline of each name is remembered. On a log scale only values above 0 can be drawn."""
    outline = _remembered(series, -math.inf)
    return _remembered(series, 0) if log and outline.whole.low <= 0 else outline


def _remembered(series: Series, floor: float) -> Outline:
    known = _outlines.get((series.name, floor))
    if known and known.series.values is series.values and known.series.steps is series.steps:
        return known
    outline = Outline(series, floor, known)
    if len(series.values) > _BLOCK:
        if not known and len(_outlines) >= _REMEMBERED:
            _outlines.clear()
        _outlines[series.name, floor] = outline
    return outline
