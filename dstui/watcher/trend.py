"""Whether a gauge is on course for its limit. The floor of each stretch of time counts, so a sawtooth is flat."""

from collections import deque
from dataclasses import dataclass
from itertools import pairwise

from dstui.common.frozen import frozen

_PARTS = 6
_FINE, _COARSE = 2, 60  # seconds in a bucket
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
        self._time, self.used, self.total = 0.0, 0, 0
        self._highest = self._came_down_from = 0

    def add(self, time: float, used: int, total: int) -> None:
        if total != self.total or time < self._time:
            self.forget()
        self._time, self.used, self.total = time, used, total
        self._highest = max(self._highest, used)
        if used < self._highest - total // 20:
            self._came_down_from = self._highest
        for width, buckets in self._buckets.items():
            if not buckets or buckets[-1].number != time // width:
                buckets.append(_Bucket(int(time // width), used, time, used))
            last = buckets[-1]
            last.low, last.low_at, last.high = *min((last.low, last.low_at), (used, time)), max(last.high, used)

    def forget(self) -> None:
        for buckets in self._buckets.values():
            buckets.clear()
        self._highest = self._came_down_from = 0

    def forecast(self, least_share: float = 0) -> Forecast | None:
        """`least_share` must be in use as well, for the forecasts from the last minutes."""
        for window, horizon, share in _WINDOWS:
            parts = self._parts(window)
            is_short = window <= 120
            if not parts or self.used < max(share, least_share * (is_short or window == 720)) * self.total:
                continue
            floors = [min(part, key=lambda bucket: bucket.low) for part in parts]
            rises = [later.low - earlier.low for earlier, later in pairwise(floors)]
            mean = sum(rises) / len(rises)
            # Warm-up flattens out, and one step up is no trend.
            if mean <= 0 or min(rises) < mean / 3 or sum(rises[-2:]) < 0.87 * sum(rises[:2]):
                continue
            if is_short and self.used <= self._came_down_from + self.total // 50:
                continue
            growth = (floors[-1].low - floors[0].low) / (floors[-1].low_at - floors[0].low_at)
            # The teeth of a sawtooth reach the limit before its floor does.
            tooth = (
                0
                if is_short
                else max(
                    0,
                    max(
                        bucket.high - floors[0].low - growth * (bucket.low_at - floors[0].low_at)
                        for part in parts[-3:]
                        for bucket in part
                    ),
                )
            )
            level = self.used if is_short else floors[0].low + growth * (self._time - floors[0].low_at) + tooth
            if (left := max(0, self.total - level) / growth) <= horizon * window:
                return Forecast(left, growth, window)
        return None

    def has_levelled(self, window: int) -> bool:
        floors = [min(bucket.low for bucket in part) for part in self._parts(window)]
        return bool(floors) and floors[-1] - floors[-3] <= self.total // 1000 * (window <= 120)

    def _parts(self, window: int) -> list[list[_Bucket]]:
        width = _FINE if window <= 120 else _COARSE
        each, newest = window // _PARTS // width, int(self._time // width)
        parts: list[list[_Bucket]] = [[] for _ in range(_PARTS)]
        for bucket in self._buckets[width]:
            if 0 <= (age := (newest - 1 - bucket.number) // each) < _PARTS:
                parts[-1 - age].append(bucket)
        return parts if all(parts) else []
