"""Learn the job's pace, and notice when progress stops for much longer than that."""

import re
import statistics
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from dstui.common import words
from dstui.common.clues import Progress
from dstui.common.frozen import frozen
from dstui.diagnose.stack_groups import compare
from dstui.logs import phases
from dstui.probes import clock
from dstui.records.events import Event
from dstui.records.watch import Cleared, Hung, Moved, Stack, StacksTaken, Warned

SHORTEST, SLOW_WORK = 120.0, 1800.0  # seconds, where --hang-after is not given
_PACES, _LONGEST_PAUSES = 10, 3  # the limit is so many usual gaps, or times the longest one that ended well
_SILENT_START, _LONG_START = 600.0, 3600.0
_SLOW_FRAME = re.compile(r"(?:^|_)(?:save|eval|validat|predict)|load_checkpoint|jit_load|_run_ninja_build")
_BLOCK, _STEPS_IN_A_BLOCK = 4000, 10  # output that comes so, after silence, was held in a buffer
_START = "start"


@frozen
class Signs:
    """What one look at the job shows. The counters only matter by whether they change."""

    ranks: tuple[tuple[int | None, int], ...]  # with their pids
    advances: int
    other_advances: int
    output: int
    progress: Progress
    may_buffer: bool = False  # Python holds their output back unless they flush it
    trains_elsewhere: bool = False  # another host of the job shows its progress, and watches it
    is_suspended: bool = False  # all of its processes are stopped
    trainer_has_ended: bool = False  # the program that printed the last progress, in a job without ranks


class HangWatch:
    def __init__(
        self,
        write: Callable[[Event], None],
        take_stacks: Callable[[Signs], tuple[Stack, ...]],
        is_working: Callable[[Signs], bool],
        was_hung: bool = False,
    ) -> None:
        """`is_working` says whether the ranks are writing much or compiling, since it was last asked."""
        self.hung = was_hung
        self._write, self._take_stacks, self._is_working = write, take_stacks, is_working
        self._last: Signs | None = None
        self._gaps: deque[float] = deque(maxlen=200)
        self._longest = self._moved = self._advanced = self._printed = self._began = self._look_due = 0.0
        self._training = self._warned = self._buffered = False
        self._stacks: tuple[Stack, ...] | None = None
        self._kept = was_hung
        self._moved_at = clock.now()  # on the recording's clock

    def look(self, now: float, signs: Signs, hang_after: float | None) -> None:
        """`now` is on a clock that neither jumps nor runs while the watcher is suspended."""
        last, self._last = self._last, signs
        if not last or not set(signs.ranks) & set(last.ranks):  # another launch starts from nothing
            self._began = self._moved = self._printed = self._advanced = now
            self._training, self._longest = not last and signs.advances > 0, 0
            self._buffered = signs.may_buffer
            self._moved_at = clock.now()
            self._gaps.clear()
            if last and signs.ranks:
                self._resume(now)
            return
        if signs.advances != last.advances:
            in_bulk = signs.output - last.output >= _BLOCK and signs.advances - last.advances >= _STEPS_IN_A_BLOCK
            self._buffered = in_bulk and now - self._printed >= 1
        self._printed = now if signs.output != last.output else self._printed
        # A bar that has run to its end and never shown a loss may have been the data's preparation.
        was_a_bar = signs.progress.loss is None and signs.progress.step == signs.progress.total is not None
        if signs.advances != last.advances:
            if self._training:
                self._gaps.append(now - self._advanced)
                self._longest = max(self._longest, 0 if self.hung else now - self._moved)
            self._training, self._advanced = True, now
            self._resume(now)
        elif signs.other_advances != last.other_advances or _has_reason_to_be_quiet(signs, last, self._training):
            self._resume(now)
        elif not self._training or was_a_bar:
            self._look_at_start(now, signs, hang_after)
        elif not self.hung:
            self._look_at_pause(now, signs, hang_after)

    def _resume(self, now: float) -> None:
        if self._kept:
            self._write(Moved(clock.now()))
        if self._warned:
            self._write(Cleared(clock.now(), _START))
        self._moved, self._moved_at, self._stacks, self._look_due = now, clock.now(), None, 0
        self.hung = self._kept = self._warned = False

    def _look_at_pause(self, now: float, signs: Signs, hang_after: float | None) -> None:
        pace = statistics.median(self._gaps) if len(self._gaps) >= 3 else None
        printed_pace = 1 / (signs.progress.steps_per_second or 1 / (SLOW_WORK / _PACES))
        limit = hang_after or max(SHORTEST, _PACES * (pace or printed_pace), _LONGEST_PAUSES * self._longest)
        quiet, slow = now - self._moved, max(10 * hang_after, 600) if hang_after else max(SLOW_WORK, limit)
        if quiet > limit / 2 and self._is_working(signs):
            self._moved, self._moved_at = now, clock.now()
        elif quiet > limit and now >= self._look_due:
            since = self._moved_at
            before, stacks = self._stacks, self._take_stacks(signs)
            self._stacks, self._look_due = stacks, now + min(5, limit / 5)
            if before is None and not hang_after:
                return  # a second look tells stacks that stand from those that move
            progress = signs.progress
            is_slow = progress.phase not in (None, phases.TRAINING) or (progress.total or 1e18) <= (progress.step or 0)
            is_slow = (
                is_slow
                or self._buffered
                or any(_SLOW_FRAME.search(frame.function) for stack in stacks for frame in stack.frames)
            )
            is_slow = is_slow or (
                not hang_after
                and (
                    _places(before or ()) != _places(stacks)
                    or (quiet < 3 * SHORTEST and not any(s.frames for s in stacks))
                )
            )
            is_stopped = any(stack.state == "T" for stack in stacks)
            self.hung = quiet > slow or is_stopped or not is_slow
            if self.hung or not self._kept:
                self._write(StacksTaken(clock.now(), _confirmed(stacks, before), since))
                self._kept = True
            if self.hung:
                self._write(
                    Hung(
                        clock.now(),
                        since,
                        limit,
                        progress.step,
                        None if hang_after else pace or printed_pace,
                    )
                )
            elif _places(before or ()) != _places(stacks) and not hang_after:
                self._stacks, self._look_due = None, now + 30

    def _look_at_start(self, now: float, signs: Signs, hang_after: float | None) -> None:
        silence, is_late = (
            now - self._printed,
            now - self._began > max(_LONG_START, hang_after or 0) and now - self._moved > _SILENT_START,
        )
        if (
            self._warned
            or now < self._look_due
            or not (is_late or silence > (2 * hang_after if hang_after else _SILENT_START))
        ):
            return
        before, self._stacks = self._stacks, self._take_stacks(signs)
        self._look_due = now + min(30, max(1, (hang_after or 60) / 2))
        if self._is_working(signs) or before is None or (not is_late and _places(before) != _places(self._stacks)):
            return
        self._warned = self._kept = True
        self._write(StacksTaken(clock.now(), self._stacks, clock.now() - (now - self._began if is_late else silence)))
        text = f"No training step has shown {words.roughly(now - self._began)} after the start."
        advice = (
            "dstui never stops such a job. If it does train, it prints no progress that dstui knows, and a hang would "
            "go unnoticed."
        )
        self._write(Warned(clock.now(), _START, text, f"{words.capitalised(compare(self._stacks).sentence)}.", advice))


def _has_reason_to_be_quiet(signs: Signs, last: Signs, is_training: bool) -> bool:
    if signs.trainer_has_ended or (last.is_suspended and not signs.is_suspended):
        return True
    return signs.trains_elsewhere and not is_training


def _places(stacks: tuple[Stack, ...]) -> list[object]:
    return [stack.frames or stack.state for stack in stacks]


def _confirmed(stacks: tuple[Stack, ...], before: tuple[Stack, ...] | None) -> tuple[Stack, ...]:
    """Any process is in state D for a moment now and then."""
    blocked = {stack.pid for stack in before or stacks if stack.state == "D"}
    return tuple(
        replace(stack, state="S") if stack.state == "D" and stack.pid not in blocked else stack for stack in stacks
    )
