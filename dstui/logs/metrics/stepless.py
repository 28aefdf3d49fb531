"""A trainer's dictionaries name no step. This module finds it, from the bar around them or from their epoch."""

import math
import re
from decimal import Decimal

from dstui.logs.metrics.table import Table
from dstui.records.metrics import LOSS

Printed = dict[str, str]  # a dictionary's numbers
_MOST_UNPLACED = 20_000
_MOST_INTERVALS = 100_000
_STATED = re.compile(
    r"""(Num Epochs|Total optimization steps|\blogging_steps)['"]? ?[=:] ?(\d[\d,]{0,14})(?![\d.]\d)"""
)


class Stepless:
    def __init__(self, table: Table) -> None:
        self.left_out = 0
        self.was_cleared = False  # the bar was wiped for a line, so it is drawn again right after, and up to date
        self._table = table
        self._waiting: list[Printed] = []
        self._unplaced: list[Printed] = []
        self._bar: int | None = None
        self._are_late = False  # several losses have come with no bar between, as from a buffer
        self._stated: dict[str, int] = {}
        self._last: tuple[Printed, int] | None = None  # the last loss that has got a step

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def note_settings(self, text: str) -> None:
        for name, number in _STATED.findall(text):
            self._stated[name] = int(number.replace(",", ""))

    def take(self, printed: Printed) -> None:
        if printed in self._unplaced[-1:]:
            return
        if printed in self._waiting or (self._last and printed == self._last[0] and self._bar in (None, self._last[1])):
            return  # another rank's copy
        self._are_late |= LOSS in printed and any(LOSS in other for other in self._waiting)
        self._waiting.append(printed)
        if self._are_late or (self._bar is None and not self.was_cleared):
            self._place(None)

    def note_bar(self, step: int) -> None:
        self._place(step if self.was_cleared else self._bar)
        self._bar, self._are_late, self.was_cleared = step, False, False

    def note_summary(self, summary: Printed, total: int | None) -> None:
        """A finished training shows the steps of an epoch, and with them the interval between its losses."""
        if not self._unplaced or self._last or not total or not 0 < _epoch_in(summary) < math.inf:
            return
        unplaced, self._unplaced = self._unplaced, []
        per_epoch = total / _epoch_in(summary)
        losses = [_epoch_in(printed) * per_epoch for printed in unplaced if LOSS in printed]
        steps = iter(_even_steps(losses, total, error=_rounding(unplaced) * per_epoch + 0.5))
        last: tuple[float, int] | None = None
        for printed in unplaced:
            epoch = _epoch_in(printed)
            step = next(steps, None) if LOSS in printed else _step_of_evaluation(epoch, per_epoch, last)
            if step is not None:
                self._table.add(step, {name: float(number) for name, number in printed.items()}, may_go_back=False)
                self.left_out -= 1
                last = epoch, step

    def settle(self) -> None:
        """No bar will follow."""
        self._place(self._bar)

    def start_again(self) -> None:
        self.settle()
        self._bar, self._last, self._are_late, self._unplaced = None, None, False, []

    def _place(self, bar: int | None) -> None:
        for printed in self._waiting:
            is_taken = LOSS in printed and (bar == 0 or (self._last is not None and self._last[1] == bar))
            step = self._by_epoch(printed) if bar is None or is_taken else bar
            if step is None:
                self.left_out += 1
                self._unplaced += [printed] * (len(self._unplaced) < _MOST_UNPLACED)
                continue
            self._table.add(step, {name: float(number) for name, number in printed.items()})
            if LOSS in printed:
                self._last = printed, step
        self._waiting = []

    def _by_epoch(self, printed: Printed) -> int | None:
        """The epoch is rounded, so several steps may fit it. The interval between two losses then decides."""
        epochs, total = self._stated.get("Num Epochs"), self._stated.get("Total optimization steps")
        epoch = Decimal(printed.get("epoch", "nan"))
        if not epoch.is_finite() or not epochs or not total or total % epochs or not 0 <= epoch <= epochs:
            return None
        per_epoch = total // epochs
        error = 0.5 * 10.0 ** min(-2, int(epoch.as_tuple().exponent)) * per_epoch + 1e-6
        middle = float(epoch) * per_epoch
        if error < 0.5:
            return round(middle) if abs(round(middle) - middle) <= error else None
        interval = self._stated.get("logging_steps")
        if not interval:
            return None
        last = self._last[1] if self._last else 0
        step = round(middle / interval) * interval if 2 * error < interval else last + interval
        is_known = 2 * error < interval or (LOSS in printed and not self.left_out)
        return step if is_known and abs(step - middle) <= error else None


def _epoch_in(printed: Printed) -> float:
    return float(printed.get("epoch", "nan"))


def _even_steps(about: list[float], total: int, error: float) -> list[int]:
    """It returns the one even row of steps that fills the training and fits these. Step 1 may be logged besides."""
    rows = []
    for first in ([], [1]):
        count = len(about) - len(first)
        lowest = max(total // (count + 1) + 1, 1 + len(first)) if count > 0 else total + 1
        for interval in range(lowest, min(total // max(1, count) + 1, lowest + _MOST_INTERVALS)):
            steps = [*first, *range(interval, total + 1, interval)]
            if all(abs(step - near) <= error for step, near in zip(steps, about, strict=True)):
                rows.append(steps)
            if len(rows) > 1:
                return []
    return rows[0] if len(rows) == 1 else []


def _step_of_evaluation(epoch: float, per_epoch: float, last: tuple[float, int] | None) -> int | None:
    if last and last[0] == epoch:
        return last[1]
    is_exact = epoch.is_integer() and per_epoch.is_integer()
    return round(epoch * per_epoch) if is_exact else None


def _rounding(printed: list[Printed]) -> float:
    """It is that of an epoch, to two decimals or four digits, and that of the summary's."""
    return max(0.01, 0.001 * max(map(_epoch_in, printed)))
