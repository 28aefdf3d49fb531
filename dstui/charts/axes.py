"""This module chooses the range of a chart and the labels of its axes."""

import math
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property

from dstui.charts.chart import Steps
from dstui.common.frozen import frozen

# A range is at least this share of its values, or rounding noise in a flat series would fill the chart.
_LEAST_SPAN = 0.05
_TINY, _LARGEST = 1e-300, sys.float_info.max


@frozen
class Scale:
    low: float
    high: float
    log: bool = False

    def share(self, value: float) -> float:
        """It is 0 at the bottom and 1 at the top."""
        bottom, span = self._bottom_and_span
        return ((math.log(value) if self.log else value / 2) - bottom) / span

    @cached_property
    def _bottom_and_span(self) -> tuple[float, float]:
        if self.log:
            return math.log(self.low), math.log(self.high) - math.log(self.low)
        return self.low / 2, self.high / 2 - self.low / 2  # halves cannot overflow

    def ticks(self, most: int) -> list[float]:
        """It returns round values between the ends."""
        if most < 1:
            return []
        ticks = self._decades(most) if self.log and self.high / self.low > 8 else self._even(most)
        return [tick for tick in ticks if self.low < tick < self.high]

    def _even(self, most: int) -> list[float]:
        least = min(1e307, self.high / (most + 1) - self.low / (most + 1))
        gap = next(gap for gap in _round_numbers(least) if gap >= least)
        return [_tidy(index * gap) for index in range(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)]

    def _decades(self, most: int) -> list[float]:
        powers = range(math.floor(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
        digits = (1, 2, 5) if 3 * math.log10(self.high / self.low) <= most + 1 else (1,)
        return [float(f"{digit}e{power}") for power in powers[:: -(-len(powers) // (most + 1))] for digit in digits]


def scale_for(low: float, high: float, log: bool = False, from_zero: bool = False) -> Scale:
    """Its ends are round, and hold both values between them."""
    if log:
        room = 1 + _LEAST_SPAN / 2 if high / low < 1 + _LEAST_SPAN else 1
        bottom, top = max(low / room, math.ulp(0)), min(max(high * room, _TINY), _LARGEST)
        digits = 1 if top / bottom > 2 else 2
        return Scale(_rounded(bottom, _unit(bottom, digits), -1) or bottom, _rounded(top, _unit(top, digits), 1), True)
    if from_zero:
        low = min(low, 0)
    if max(-low, high) < _TINY:
        return Scale(0 if low >= 0 else -1, 1)
    missing = max(0, max(-low, high) * _LEAST_SPAN / 2 - (high / 2 - low / 2))
    bottom, top = max(low - missing, -_LARGEST), min(high + missing, _LARGEST)
    unit = _unit(top / 2 - bottom / 2, 1)
    if (top / 2 - bottom / 2) / unit > 50:
        unit *= 10
    return Scale(_rounded(bottom, unit, -1), _rounded(top, unit, 1))


def value_labels(values: Sequence[float]) -> list[str]:
    """Different values get different labels."""
    for digits in range(4, 17):
        labels = [number(value, digits) for value in values]
        if len(set(labels)) == len(set(values)):
            break
    return labels


def number(value: float, digits: int = 4) -> str:
    if math.isnan(value):
        return "NaN"
    if 10**digits <= abs(value) < 1e6:
        return f"{value:.0f}"
    if 0 < abs(value) < 1e-3:
        mantissa, _, power = f"{value:.{digits - 1}e}".partition("e")
        return f"{mantissa.rstrip('0').rstrip('.')}e{int(power)}"
    return f"{value + 0.0:.{digits}g}".replace("e+0", "e").replace("e+", "e")


def step_ticks(steps: Steps, most: int) -> list[tuple[int, str]]:
    """It returns round steps at even distances, with their labels."""
    first, last = steps
    least = max(1, (last - first) / max(1, most))
    gap = int(next(gap for gap in _round_numbers(least) if gap >= least))
    ticks = range(-(-first // gap) * gap, last + 1, gap) or [last]
    for scale, suffix in ((1_000_000, "M"), (1000, "k")):
        if last >= 10 * scale and all(tick % scale == 0 for tick in ticks):
            return [(tick, f"{tick // scale}{suffix}" if tick else "0") for tick in ticks]
    return [(tick, str(tick)) for tick in ticks]


def _round_numbers(near: float) -> Iterator[float]:
    power = math.floor(math.log10(near))
    return (float(f"{digits}e{power}") for digits in (1, 2, 5, 10, 20))


def _unit(size: float, digits: int) -> float:
    """It is the worth of the digit that stands so many places after the first."""
    return max(float(f"1e{math.floor(math.log10(size)) - digits}"), math.ulp(0))


def _rounded(value: float, unit: float, direction: int) -> float:
    nearest = _tidy(round(value / unit) * unit)
    if (nearest - value) * direction < 0:
        nearest = _tidy(nearest + direction * unit)
    return nearest if math.isfinite(nearest) and (nearest - value) * direction >= 0 else value


def _tidy(value: float) -> float:
    return float(f"{value:.12g}")
