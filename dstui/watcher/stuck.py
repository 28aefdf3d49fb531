"""This module warns of a known hang in a job that does not count as hung: before its first step, or in slow work."""

from collections.abc import Callable
from dataclasses import replace

from dstui.common import words
from dstui.diagnose.causes.known_hangs import KnownHang
from dstui.probes import clock
from dstui.records.events import Event
from dstui.records.watch import Cleared, Stack, StacksTaken, Warned
from dstui.watcher import thresholds

Recognise = Callable[[tuple[Stack, ...], bool], KnownHang | None]  # by the stacks, and whether a step has been made


class StuckWatch:
    def __init__(self, write: Callable[[Event], None], recognise: Recognise) -> None:
        self._write = write
        self._recognise = recognise
        self._places: list[object] = []
        self._standing_since = 0.0
        self._kind: str | None = None  # of the warning that stands

    @property
    def has_warned(self) -> bool:
        return self._kind is not None

    def look(
        self, now: float, stacks: tuple[Stack, ...], has_stepped: bool, hang_after: float | None, is_late: bool
    ) -> KnownHang | None:
        """It returns a hang that is news. One that is not clear counts only once the job `is_late`."""
        before, self._places = self._places, list(map(_place, stacks))
        if before != self._places:
            self._standing_since = now
            if self._kind and not self._recognise(stacks, has_stepped):
                self.clear()
            return None
        known = None if self._kind else self._recognise(stacks, has_stepped)
        if not known or not (known.is_clear or is_late):
            return None
        may_connect = known.may_be_set_up and now - self._standing_since < _time_to_connect(hang_after)
        return None if may_connect else known

    def clear(self) -> None:
        if self._kind:
            self._write(Cleared(clock.now(), self._kind))
        self._kind = None
        self._places = []

    def warn(self, now: float, known: KnownHang, stacks: tuple[Stack, ...], kind: str) -> None:
        self._kind = kind
        fix, stood = known.fixes[0], now - self._standing_since
        evidence = f"No rank has moved for at least {words.roughly(stood)}. {known.evidence}"
        self._write(StacksTaken(clock.now(), stacks, clock.now() - stood))
        self._write(Warned(clock.now(), kind, known.summary, evidence, f"{fix.title}. {fix.detail}", None, fix.command))


def _place(stack: Stack) -> object:
    """A rank that polls a lock is found at several lines, and one that loads weights at one, with other variables."""
    if stack.locks:
        return [(lock.path, lock.builder) for lock in stack.locks]
    if stack.triton and stack.frames:
        return [replace(frame, line=0) for frame in stack.frames if "/triton/" in frame.path]
    return stack.frames or (stack.state, stack.sleep), stack.variables


def _time_to_connect(hang_after: float | None) -> float:
    return min(thresholds.TIME_TO_CONNECT, thresholds.SLOW_WORK_FACTOR * (hang_after or thresholds.TIME_TO_CONNECT))
