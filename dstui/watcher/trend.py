"""A trend tells whether a gauge is on course for its limit. Each stretch's floor counts, so a sawtooth is flat."""

from collections import deque
from dataclasses import dataclass
from itertools import pairwise

from dstui.common.frozen import frozen

_PARTS = 6
_FINE = 2  # seconds in a bucket
_COARSE = 60
_SHORT_WINDOW = 120  # seconds: windows up to this one are made of fine buckets
MINUTES_WINDOW = 720  # seconds: the longer ones are hours
# The seconds that are looked at, how many times that long the forecast may be, and the share that must be in use.
_WINDOWS = ((12, 3, 0.7), (36, 3, 0.7), (120, 4, 0.7), (720, 20, 0.3), (3600, 24, 0), (21_600, 12, 0))


@frozen
class Forecast:
    seconds_left: float
    growth: float  # bytes a second
    window: int


@dataclass
class _Bucket:
    number: int
    low: int
    low_at: float
    high: int


class Trend:
    def __init__(self) -> None:
        self._buckets: dict[int, deque[_Bucket]] = {_FINE: deque(maxlen=62), _COARSE: deque(maxlen=362)}
        # Only full buckets count, so a window shows no rise until the bucket of this number is full too.
        self._without_a_rise: dict[int, float] = {}
        self._time = 0.0
        self.used = self.total = 0
        self._highest = self._came_down_from = 0

    def add(self, time: float, used: int, total: int) -> None:
        if total != self.total or time < self._time:
            self.forget()
        self._time = time
        self.used, self.total = used, total
        self._highest = max(self._highest, used)
        if used < self._highest - total // 20:
            self._came_down_from = self._highest
        for width, buckets in self._buckets.items():
            if not buckets or buckets[-1].number != time // width:
                buckets.append(_Bucket(int(time // width), used, time, used))
            last = buckets[-1]
            if used < last.low:
                last.low, last.low_at = used, time
            last.high = max(last.high, used)

    def forget(self) -> None:
        for buckets in self._buckets.values():
            buckets.clear()
        self._without_a_rise.clear()
        self._highest = self._came_down_from = 0

    def forecast(self, least_share: float = 0) -> Forecast | None:
        """`least_share` must be in use as well, for the forecasts from the last minutes."""
        for window, horizon, share in _WINDOWS:
            if self._without_a_rise.get(window) == self._time // _width_in(window):
                continue
            needed_share = max(share, least_share) if window <= MINUTES_WINDOW else share
            if self.used < needed_share * self.total:
                continue
            forecast = self._forecast_from(window)
            if forecast and forecast.seconds_left <= horizon * window:
                return forecast
        return None

    def has_levelled(self, window: int) -> bool:
        floors = [min(bucket.low for bucket in part) for part in self._parts(window)]
        if not floors:
            return False
        tolerance = self.total // 1000 if window <= _SHORT_WINDOW else 0
        return floors[-1] - floors[-3] <= tolerance

    def _forecast_from(self, window: int) -> Forecast | None:
        parts = self._parts(window)
        floors = [min(part, key=lambda bucket: bucket.low) for part in parts]
        if not floors or not _rises_steadily(floors):
            self._without_a_rise[window] = self._time // _width_in(window)
            return None
        first, last = floors[0], floors[-1]
        growth = (last.low - first.low) / (last.low_at - first.low_at)
        if window > _SHORT_WINDOW:
            level = first.low + growth * (self._time - first.low_at) + _tooth_height(parts, first, growth)
        elif self.used > self._came_down_from + self.total // 50:
            level = self.used
        else:
            return None  # it has been this high before, and came down again
        return Forecast(max(0, self.total - level) / growth, growth, window)

    def _parts(self, window: int) -> list[list[_Bucket]]:
        width = _width_in(window)
        each = window // _PARTS // width
        newest = int(self._time // width)
        parts: list[list[_Bucket]] = [[] for _ in range(_PARTS)]
        for bucket in self._buckets[width]:
            if 0 <= (age := (newest - 1 - bucket.number) // each) < _PARTS:
                parts[-1 - age].append(bucket)
        return parts if all(parts) else []


def _width_in(window: int) -> int:
    return _FINE if window <= _SHORT_WINDOW else _COARSE


def _rises_steadily(floors: list[_Bucket]) -> bool:
    rises = [later.low - earlier.low for earlier, later in pairwise(floors)]
    mean = sum(rises) / len(rises)
    if mean <= 0 or min(rises) < mean / 3:  # one step up is no trend
        return False
    return sum(rises[-2:]) >= 0.87 * sum(rises[:2])  # warm-up flattens out


def _tooth_height(parts: list[list[_Bucket]], first: _Bucket, growth: float) -> float:
    """The teeth of a sawtooth reach the limit before its floor does."""
    recent = [bucket for part in parts[-3:] for bucket in part]
    return max(0, *(bucket.high - first.low - growth * (bucket.low_at - first.low_at) for bucket in recent))
