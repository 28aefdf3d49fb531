"""A trainer's dictionaries name no step. This module finds it, from the bar around them or from their epoch."""

import re
from decimal import Decimal

from dstui.logs.metrics.table import Table
from dstui.records.metrics import LOSS

Printed = dict[str, str]  # a dictionary's numbers
_STATED = re.compile(
    r"""(Num Epochs|Total optimization steps|\blogging_steps)['"]? ?[=:] ?(\d[\d,]{0,14})(?![\d.]\d)"""
)


class Stepless:
    def __init__(self, table: Table) -> None:
        self.left_out = 0
        self.was_cleared = False  # the bar was wiped for a line, so it is drawn again right after, and up to date
        self._table = table
        self._waiting: list[Printed] = []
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
        if printed in self._waiting or (self._last and printed == self._last[0] and self._bar in (None, self._last[1])):
            return  # another rank's copy
        self._are_late |= LOSS in printed and any(LOSS in other for other in self._waiting)
        self._waiting.append(printed)
        if self._are_late or self._bar is None:
            self._place(None)

    def note_bar(self, step: int) -> None:
        self._place(step if self.was_cleared else self._bar)
        self._bar, self._are_late, self.was_cleared = step, False, False

    def settle(self) -> None:
        """No bar will follow."""
        self._place(self._bar)

    def start_again(self) -> None:
        self.settle()
        self._bar, self._last, self._are_late = None, None, False

    def _place(self, bar: int | None) -> None:
        for printed in self._waiting:
            is_taken = LOSS in printed and (bar == 0 or (self._last is not None and self._last[1] == bar))
            step = self._by_epoch(printed) if bar is None or is_taken else bar
            if step is None:
                self.left_out += 1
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
