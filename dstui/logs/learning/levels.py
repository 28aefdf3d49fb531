"""These signs of a dead run lie in the level of a finite loss: it is 0, it is frozen, or it has jumped."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import pairwise

from dstui.logs.learning import thresholds
from dstui.logs.learning.streak import Start, Streak


class Levels:
    def __init__(self) -> None:
        self.zero, self.frozen, self.jump = Streak(), Streak(), Streak()
        self.frozen_at: float | None = None
        self.jumped_to: float | None = None
        self._losses: deque[float] = deque(maxlen=thresholds.LOSSES_KEPT)
        self._last: Start | None = None
        self._before_the_repeats: list[float] = []
        self._level_before_the_jump = self._jump_mark = math.inf
        self._since_the_jump: deque[float] = deque(maxlen=thresholds.JUMP_REPORTS)
        self._lowest_level = math.inf

    @property
    def level(self) -> float | None:
        """It is that of the last few losses."""
        return _median(list(self._losses)[-thresholds.FEWEST_LOSSES :]) if self._losses else None

    @property
    def has_risen(self) -> bool:
        """It may have jumped, if the losses were only samples."""
        lowest = self._lowest_level
        return (self.level or 0) > max(thresholds.JUMP_FACTOR * lowest, lowest + thresholds.JUMP_HEIGHT)

    def take(self, loss: float, has_living_gradient: bool, here: Start) -> None:
        self._lowest_level = min(self._lowest_level, here.loss_before or math.inf)
        self._look_for_zero(loss, has_living_gradient, here)
        self._look_for_repeats(loss, here)
        self._look_for_a_jump(loss, here)
        self._losses.append(loss)
        self._last = here

    def _look_for_zero(self, loss: float, has_living_gradient: bool, here: Start) -> None:
        is_bad = loss == 0 and not has_living_gradient
        if is_bad and not self.zero.start and here.loss_before is not None:
            is_bad = here.loss_before >= thresholds.NEARLY_ZERO
        self.zero.follow(is_bad, here, thresholds.BAD_REPORTS)

    def _look_for_repeats(self, loss: float, here: Start) -> None:
        if not self._last or loss == 0 or loss != self._losses[-1]:
            self.frozen.interrupt()
            return
        if not self.frozen.start:
            self._before_the_repeats = list(self._losses)[:-1]
            self.frozen.extend(self._last)
        self.frozen.extend(here)
        if not self.frozen.is_lasting and self._is_frozen(loss, here):
            self.frozen.is_lasting, self.frozen_at = True, loss

    def _is_frozen(self, loss: float, here: Start) -> bool:
        count, before = self.frozen.count, self._before_the_repeats
        if len(before) >= thresholds.FEWEST_LOSSES:
            is_long = count >= thresholds.BAD_REPORTS and self.frozen.span >= thresholds.JUMP_SPAN
            return (count == thresholds.FROZEN_REPORTS or is_long) and _was_moving(before)
        is_warming_up = self._last is not None and (here.rate or 0) > (self._last.rate or 0)
        is_at_ln_2 = math.isclose(loss, math.log(2), abs_tol=0.002)  # bf16 makes it 0.6914
        if is_warming_up or (is_at_ln_2 and max(count, self.frozen.span) < thresholds.PREFERENCE_START):
            return False
        return count >= thresholds.NEVER_MOVED_REPORTS and _digits(loss) >= thresholds.NEVER_MOVED_DIGITS

    def _look_for_a_jump(self, loss: float, here: Start) -> None:
        if not self.jump.start:
            self._level_before_the_jump = _median(self._losses) if self._losses else math.inf
            self._jump_mark = self._mark_for(loss, self._level_before_the_jump)
            self._since_the_jump.clear()
        if loss <= self._jump_mark:
            self.jump.interrupt()
            return
        self.jump.extend(here)
        self._since_the_jump.append(loss)
        if not self.jump.is_lasting and self._stays_up():
            self.jump.is_lasting, self.jumped_to = True, _median(self._since_the_jump)

    def _mark_for(self, loss: float, level: float) -> float:
        """It returns the loss above which this one has jumped."""
        if loss <= thresholds.JUMP_FACTOR * level:
            return math.inf
        if len(self._losses) < thresholds.FEWEST_LOSSES:
            return thresholds.EXPLOSION * max(1, level)
        deviation = _median([abs(one - level) for one in self._losses])
        height = max(thresholds.JUMP_HEIGHT, thresholds.JUMP_DEVIATIONS * deviation)
        return max(thresholds.JUMP_FACTOR * level, level + height)

    def _stays_up(self) -> bool:
        jump, losses = self.jump, list(self._since_the_jump)
        level = self._level_before_the_jump
        if min(losses[-thresholds.BAD_REPORTS :]) > thresholds.EXPLOSION * max(1, level):
            is_long = jump.count >= thresholds.FEWEST_REPORTS and jump.span >= thresholds.LONG_SPAN
            return is_long or jump.count >= thresholds.BAD_REPORTS
        is_dense = jump.count >= thresholds.JUMP_REPORTS and max(jump.span, jump.count) >= thresholds.LONG_SPAN
        if not is_dense and (jump.count < thresholds.BAD_REPORTS or jump.span < thresholds.JUMP_SPAN):
            return False
        third = len(losses) // 3
        early, late = _median(losses[:third]), _median(losses[-third:])
        return early - late < thresholds.FALLING_SHARE * (early - level)


def _was_moving(losses: Sequence[float]) -> bool:
    """A loss that settles until its digits no longer show the changes is on a plateau."""
    latest = losses[-thresholds.BAD_REPORTS :]
    unit = min(_last_digit(loss) for loss in latest)
    return _median([abs(one - other) for one, other in pairwise(latest)]) >= thresholds.MOVING_UNITS * unit


def _digits(value: float) -> int:
    return len(f"{abs(value):.9e}".partition("e")[0].replace(".", "").rstrip("0"))


def _last_digit(value: float) -> float:
    return 10.0 ** (math.floor(math.log10(abs(value))) - _digits(value) + 1) if value else 1.0


def _median(values: Sequence[float]) -> float:
    return sorted(values)[len(values) // 2]
