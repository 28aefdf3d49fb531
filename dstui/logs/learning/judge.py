"""The judge follows a run's numbers in bounded memory, and says whether the run is dead."""

import math
from typing import NamedTuple

from dstui.logs.learning import thresholds
from dstui.logs.learning.levels import Levels
from dstui.logs.learning.streak import Start, Streak
from dstui.records.dead_run import DeadRun, Sign


class Report(NamedTuple):
    step: int | None
    loss: float | None = None
    gradient_norm: float | None = None
    learning_rate: float | None = None
    is_of_a_policy: bool = False  # in reinforcement learning, the level of the loss means nothing


class Judge:
    def __init__(self) -> None:
        self.has_loss_scale = False
        self._begin()

    def _begin(self) -> None:
        self._nan, self._gradient = Streak(), Streak()
        self._skips: dict[str, Streak] = {}  # by what counts them
        self._levels = Levels()
        self._reports = 0
        self._last = Report(None)
        self._step: int | None = None  # the last that was known
        self._first_step: int | None = None  # that any count of skips covers
        self._is_nan_hidden = False
        self._ignores_levels = False

    @property
    def dead_run(self) -> DeadRun | None:
        """It has the plainest sign that lasts, and begins with the earliest that still goes on."""
        levels = self._levels
        signs: list[tuple[Sign, Streak]] = [("hidden nan" if self._is_nan_hidden else "nan", self._nan)]
        signs += [("skipped", streak) for streak in self._skips.values()]
        signs += [("gradient", self._gradient), ("zero", levels.zero), ("jump", levels.jump), ("frozen", levels.frozen)]
        sign = next((sign for sign, streak in signs if streak.is_lasting), None)
        if not sign:
            return None
        starts = [streak.start for name, streak in signs if streak.start and (streak.is_lasting or name != "frozen")]
        start = min(starts, key=lambda one: one.step or 0)
        loss = {"jump": levels.jumped_to, "frozen": levels.frozen_at}.get(sign)
        rate = self._last.learning_rate
        stuck_rate = rate if start.rate == rate else None
        return DeadRun(
            sign, start.step, start.last_alive, loss, start.loss_before, self.has_loss_scale, stuck_rate, rate
        )

    @property
    def sees_a_sign(self) -> bool:
        """The last report shows one, which may not have lasted yet."""
        levels = self._levels
        streaks = self._nan, self._gradient, levels.zero, levels.jump, levels.frozen
        return levels.has_risen or any(streak.start for streak in streaks)

    def take(self, report: Report) -> None:
        if not self._is_new(report.step):
            return
        here = Start(self._reports, report.step, self._step, self._levels.level, report.learning_rate)
        norm = report.gradient_norm
        if norm is not None:
            self._gradient.follow(not math.isfinite(norm), here, self._gradient.needed_for_overflows())
        if report.loss is not None:
            self._take_loss(report.loss, report, here)
        self._reports += 1
        self._last = report
        self._step = self._step if report.step is None else report.step

    def take_skips(self, counter: str, step: int, steps: int, skipped: int) -> None:
        """Of the `steps` that end with `step`, so many were skipped."""
        streak = self._skips.setdefault(counter, Streak())
        first = step - steps + 1
        self._first_step = min(first, self._first_step or first)
        if skipped < thresholds.SKIPPED_SHARE * steps:
            streak.interrupt(steps)
            return
        # A count comes after the reports of its steps, so their number does not tell how early it began.
        order = first - self._first_step
        streak.extend(Start(order, first, first - 1, self._levels.level, self._last.learning_rate), min(skipped, steps))
        streak.is_lasting |= streak.count >= streak.needed_for_overflows()

    def begin_a_stage(self) -> None:
        """What follows may have another loss, at another level."""
        if not self.dead_run:
            self._levels = Levels()

    def _is_new(self, step: int | None) -> bool:
        """Several ranks may report one step."""
        if step is None or self._step is None or step > self._step:
            return True
        behind = self._step - step
        if behind > thresholds.LATE_STEPS or behind > max(step, 2):
            self._begin()
            return True
        return False

    def _take_loss(self, loss: float, report: Report, here: Start) -> None:
        norm = report.gradient_norm
        self._ignores_levels |= report.is_of_a_policy or -math.inf < loss < 0
        # A trainer that filters NaN out of its mean loss prints 0, and leaves the gradient norm.
        is_hidden = loss == 0 and not math.isfinite(norm or 0) and not self._ignores_levels
        is_nan = is_hidden or not math.isfinite(loss)
        self._nan.follow(is_nan, here, thresholds.NAN_REPORTS)
        if is_nan:
            self._is_nan_hidden = is_hidden
        elif not self._ignores_levels:
            self._levels.take(loss, bool(norm) and norm != self._last.gradient_norm, here)
        elif self._levels.level is not None:
            self._levels = Levels()
