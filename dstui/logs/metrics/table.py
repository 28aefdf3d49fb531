"""A table holds all the series of one source, each in the order of its steps."""

import math
import operator
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from dstui.records.metrics import LOSS

MOST_SERIES = 2_000  # a log that prints a new name in each line must not fill the memory
HIGHEST_STEP = 1 << 53
_COMPARED = 8  # points at the end of what two series share


class Column(NamedTuple):
    steps: "array[int]"
    values: "array[float]"

    def up_to(self, step: float) -> "Column":
        end = bisect_right(self.steps, step)
        return self if end == len(self.steps) else Column(self.steps[:end], self.values[:end])

    def shifted(self, by: int) -> "Column":
        return Column(array("q", map(by.__add__, self.steps)), self.values) if by else self

    def at(self, step: int) -> float | None:
        index = bisect_left(self.steps, step)
        return self.values[index] if index < len(self.steps) and self.steps[index] == step else None

    def drop_from(self, step: int) -> None:
        index = bisect_left(self.steps, step)
        del self.steps[index:], self.values[index:]


Columns = dict[str, Column]  # none is empty, and only their table changes them


class Table:
    def __init__(self, shares_steps: bool = True) -> None:
        """Where its series share one count, a step that goes back ends the abandoned part of them all."""
        self.resumes: list[int] = []  # the last step that was kept, each time
        self._columns: Columns = {}
        self._shares_steps = shares_steps
        self._last_step = -1

    @property
    def columns(self) -> Columns:
        return {name: column for name, column in self._columns.items() if column.steps}

    def last_step_of(self, name: str) -> int | None:
        column = self._columns.get(name)
        return column.steps[-1] if column and column.steps else None

    def add(self, step: int, values: Mapping[str, float], may_go_back: bool = True) -> None:
        if not values or not 0 <= step < HIGHEST_STEP:
            return
        if may_go_back:
            self._go_to(step)
        for name, value in values.items():
            if column := self._column(name, step):
                column.steps.append(step)
                column.values.append(value)

    def extend(self, steps: Sequence[int], values: Mapping[str, "array[float]"]) -> None:
        """It adds many rows with the same names, far faster than `add`."""
        rises = all(map(operator.lt, steps, islice(steps, 1, None)))
        if not values or not rises or steps[0] < 0 or steps[-1] >= HIGHEST_STEP:
            for index, step in enumerate(steps):
                self.add(step, {name: column[index] for name, column in values.items()})
            return
        self._go_to(steps[0])
        packed = array("q", steps)
        for name, more in values.items():
            if column := self._column(name, steps[0]):
                column.steps.extend(packed)
                column.values.extend(more)
        self._last_step = steps[-1]

    def take_back(self, name: str, step: int) -> None:
        if column := self._columns.get(name):
            column.drop_from(step)

    def go_back_to(self, step: int) -> None:
        """That step is to be done again."""
        for column in self._columns.values():
            column.drop_from(step)
        kept = last_step(self.columns)
        self.resumes = [one for one in self.resumes if one < kept] + [kept] * (kept > 0)
        self._last_step = kept

    def _go_to(self, step: int) -> None:
        if self._shares_steps and step < self._last_step:
            self.go_back_to(step)
        self._last_step = step

    def _column(self, name: str, step: int) -> Column | None:
        """It is ready for that step."""
        column = self._columns.get(name)
        if not column and len(self._columns) < MOST_SERIES:
            column = self._columns[name] = Column(array("q"), array("d"))
        elif column and column.steps and column.steps[-1] >= step:
            column.drop_from(step)
        return column


def last_step(columns: Columns) -> int:
    return max((column.steps[-1] for column in columns.values()), default=0)


def up_to(columns: Columns, step: float) -> Columns:
    return {name: column.up_to(step) for name, column in columns.items() if column.steps[0] <= step}


def starts_afresh(column: Column) -> bool:
    """Its first step is no further from 0 than from the second."""
    steps = column.steps
    return steps[0] <= 1 or (len(steps) > 1 and steps[0] <= steps[1] - steps[0])


def agree(one: Column | None, other: Column | None, tolerance: float) -> bool | None:
    """It returns None where they have no step in common."""
    if not one or not other:
        return None
    sparse, dense = sorted((one, other), key=lambda column: len(column.steps))
    end = bisect_right(sparse.steps, dense.steps[-1])
    pairs = [(sparse.values[index], dense.at(sparse.steps[index])) for index in range(max(0, end - _COMPARED), end)]
    close = [_is_close(first, second, tolerance) for first, second in pairs if second is not None]
    return all(close) if close else None


def losses_agree(one: Columns, other: Columns) -> bool | None:
    """A log prints four digits."""
    return agree(one.get(LOSS), other.get(LOSS), 1e-3)


def overlaid(best_first: Iterable[Columns]) -> Columns:
    result: Columns = {}
    for columns in best_first:
        for name, column in columns.items():
            result[name] = _filled(result[name], column) if name in result else column
    return result


def _filled(better: Column, worse: Column) -> Column:
    start, end = bisect_left(worse.steps, better.steps[0]), bisect_right(worse.steps, better.steps[-1])
    shared = worse.steps[start:end]
    first = bisect_left(better.steps, shared[0]) if shared else 0
    if shared != better.steps[first : first + len(shared)]:
        points = dict(zip(*worse, strict=True)) | dict(zip(*better, strict=True))
        steps = sorted(points)
        return Column(array("q", steps), array("d", map(points.__getitem__, steps)))
    if len(shared) == len(worse.steps):
        return better
    return Column(
        worse.steps[:start] + better.steps + worse.steps[end:],
        worse.values[:start] + better.values + worse.values[end:],
    )


def _is_close(one: float, other: float, tolerance: float) -> bool:
    return math.isclose(one, other, rel_tol=tolerance, abs_tol=tolerance) or (math.isnan(one) and math.isnan(other))
