"""The board holds the warnings that stand: each is raised once, and cleared when it passes."""

import time
from collections.abc import Callable, Iterable

from dstui.probes import clock
from dstui.records.events import Event
from dstui.records.watch import Cleared, Warned
from dstui.watcher.thresholds import WARNING_REST


class WarningBoard:
    def __init__(self, write: Callable[[Event], None], standing: Iterable[str] = ()) -> None:
        self.standing = set(standing)
        self._write = write
        self._cleared: dict[str, float] = {}

    def warn(
        self,
        kind: str,
        text: str,
        evidence: str,
        advice: str,
        seconds_left: float | None = None,
        lasts: bool = False,
        command: str | None = None,
    ) -> None:
        if kind in self.standing:
            return
        is_urgent = lasts or (seconds_left is not None and seconds_left < WARNING_REST)
        is_resting = kind in self._cleared and time.monotonic() - self._cleared[kind] < WARNING_REST
        if is_resting and not is_urgent:
            return
        if seconds_left is not None:
            seconds_left = round(seconds_left, 1)
        self.standing.add(kind)
        self._write(Warned(clock.now(), kind, text, evidence, advice, seconds_left, command))

    def clear(self, kind: str) -> None:
        if kind in self.standing:
            self.standing.remove(kind)
            self._cleared[kind] = time.monotonic()
            self._write(Cleared(clock.now(), kind))
