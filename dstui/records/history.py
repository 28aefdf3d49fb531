"""This module keeps a gauge's past in bounded memory."""

from dataclasses import dataclass, field
from itertools import zip_longest
from typing import cast

BUCKETS = 512


@dataclass
class History:
    """It has the highest reading per stretch of time. Stretches double as the run grows, so no peak is ever lost."""

    origin: float
    stretch: float = 1.0
    highs: list[int | None] = field(default_factory=list)

    def add(self, time: float, value: int, span: float = 0) -> None:
        while (index := self._index(time)) >= BUCKETS:
            self.highs = [highest(self.highs[i : i + 2]) for i in range(0, len(self.highs), 2)]
            self.stretch *= 2
        if index >= len(self.highs):
            self.highs += [None] * (index + 1 - len(self.highs))
        first = min(index, self._index(time - span) + 1) if span > self.stretch else index
        for covered in range(first, index + 1):
            if (known := self.highs[covered]) is None or known < value:
                self.highs[covered] = value

    def peak(self) -> int | None:
        return highest(self.highs)

    def _index(self, time: float) -> int:
        return int((time - self.origin) / self.stretch) if time > self.origin else 0


@dataclass
class MeanHistory:
    """It has the mean reading per stretch of time, for a utilisation or a rate. Its stretches double too."""

    origin: float
    stretch: float = 1.0
    _sums: list[float] = field(default_factory=list)
    _weights: list[float] = field(default_factory=list)
    _means: list[int | None] = field(default_factory=list, compare=False)  # of the first stretches, once asked for

    def add(self, time: float, value: int, span: float = 0) -> None:
        while (index := self.index(time)) >= BUCKETS:
            self._sums, self._weights = _in_pairs(self._sums), _in_pairs(self._weights)
            self.stretch *= 2
            self._means.clear()
        if (missing := index + 1 - len(self._sums)) > 0:
            self._sums += [0] * missing
            self._weights += [0] * missing
        first = min(index, self.index(time - span) + 1) if span > self.stretch else index
        del self._means[first:]
        weight = (span or 1) / (index + 1 - first)
        for covered in range(first, index + 1):
            self._sums[covered] += value * weight
            self._weights[covered] += weight

    def means(self, until: float | None = None) -> tuple[int | None, ...]:
        end = None if until is None else self.index(until) + 1
        pairs = zip(self._sums[len(self._means) :], self._weights[len(self._means) :], strict=True)
        self._means += [round(total / weight) if weight > 0 else None for total, weight in pairs]
        return tuple(self._means[:end])

    def mean(self) -> float:
        return sum(self._sums) / (sum(self._weights) or 1)

    def index(self, time: float) -> int:
        return int((time - self.origin) / self.stretch) if time > self.origin else 0


def _in_pairs(values: list[float]) -> list[float]:
    return [one + other for one, other in zip_longest(values[::2], values[1::2], fillvalue=0)]


def highest(values: list[int | None] | tuple[int | None, ...]) -> int | None:
    known = set(values) - {None}
    return max(cast(set[int], known), default=None)
