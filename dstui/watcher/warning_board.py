"""The warnings that stand: each is raised once, and cleared when it passes."""

import time
from collections.abc import Callable, Iterable

from dstui.probes import clock
from dstui.records.events import Event
from dstui.records.watch import Cleared, Warned

_REST = 600  # seconds before one that was cleared may come again


class WarningBoard:
    def __init__(self, write: Callable[[Event], None], standing: Iterable[str] = ()) -> None:
        self.standing = set(standing)
        self._write = write
        self._cleared: dict[str, float] = {}

    def warn(
        self, kind: str, text: str, evidence: str, advice: str, seconds_left: float | None = None, lasts: bool = False
    ) -> None:
        is_urgent = lasts or (seconds_left is not None and seconds_left < _REST)
        if kind not in self.standing and (is_urgent or time.monotonic() - self._cleared.get(kind, -_REST) >= _REST):
            self.standing.add(kind)
            self._write(Warned(clock.now(), kind, text, evidence, advice, seconds_left and round(seconds_left, 1)))

    def clear(self, kind: str) -> None:
        if kind in self.standing:
            self.standing.remove(kind)
            self._cleared[kind] = time.monotonic()
            self._write(Cleared(clock.now(), kind))
