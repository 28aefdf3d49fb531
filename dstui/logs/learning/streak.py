"""A streak is the reports in a row that show one sign of a dead run."""

from typing import NamedTuple

from dstui.logs.learning import thresholds


class Start(NamedTuple):
    order: int  # the number of reports before it, or of steps where skips are counted
    step: int | None
    last_alive: int | None
    loss_before: float | None
    rate: float | None


class Streak:
    def __init__(self) -> None:
        self.start: Start | None = None
        self.count = 0
        self.span = 0  # in steps
        self.is_lasting = False
        self._good = 0

    def extend(self, here: Start, count: int = 1) -> None:
        self.start = self.start or here
        self.count += count
        self._good = 0
        if here.step is not None and self.start.step is not None:
            self.span = here.step - self.start.step

    def interrupt(self, count: int = 1) -> None:
        """One good report ends a streak, unless that has lasted."""
        self._good += count
        if not self.is_lasting or self._good >= thresholds.RECOVERED_REPORTS:
            self.start, self.count, self.span, self.is_lasting = None, 0, 0, False

    def follow(self, is_bad: bool, here: Start, needed: int) -> None:
        if not is_bad:
            self.interrupt()
            return
        self.extend(here)
        is_long = self.count >= thresholds.FEWEST_REPORTS and self.span >= thresholds.LONG_SPAN
        self.is_lasting |= self.count >= needed or is_long

    def needed_for_overflows(self) -> int:
        is_at_the_start = not self.start or self.start.order < thresholds.FIRST_REPORTS
        return thresholds.SCALE_SEARCH if is_at_the_start else thresholds.BAD_REPORTS
