"""This module learns the job's pace, and notices when progress stops for much longer than that."""

import re
import statistics
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from dstui.common import words
from dstui.common.clues import Progress
from dstui.common.frozen import frozen
from dstui.diagnose.causes.standstill import sentence
from dstui.diagnose.incidents.stacks import compare
from dstui.logs import phases
from dstui.logs.progress import may_be_preparation
from dstui.probes import clock
from dstui.records.events import Event
from dstui.records.watch import EXITING, Cleared, Hung, Moved, Stack, StacksTaken, Warned
from dstui.watcher import thresholds
from dstui.watcher.stuck import Recognise, StuckWatch

Ranks = tuple[tuple[int | None, int], ...]  # each with its pid

_SLOW_FRAME = re.compile(r"(?:^|[_.])(?:save|eval|validat|predict)|load_checkpoint|jit_load|_run_ninja_build")
START_WARNING = "start"


@frozen
class Signs:
    """Signs are what one look at the job shows. The counters only matter by whether they change."""

    ranks: Ranks
    advances: int
    other_advances: int
    output: int
    progress: Progress
    may_buffer: bool = False  # Python holds their output back unless they flush it
    trains_elsewhere: bool = False  # another host of the job shows its progress, and watches it
    is_suspended: bool = False  # all of its processes are stopped
    is_reported: bool = False  # the progress is from a file, which gets only every so many steps
    reported_gap: float | None = None  # the longest between two of them, by that file's own times
    trainer_has_ended: bool = False  # the program that printed the last progress, in a job without ranks
    ranks_are_found_late: bool = False  # they may have made steps before they were known


class HangWatch:
    def __init__(
        self,
        write: Callable[[Event], None],
        take_stacks: Callable[[], tuple[Stack, ...]],
        is_working: Callable[[Signs], bool],
        was_hung: bool = False,
        recognise: Recognise = lambda *_: None,
    ) -> None:
        """`is_working` says whether the ranks are writing much or compiling, since it was last asked."""
        self._write = write
        self._take_stacks = take_stacks
        self._is_working = is_working
        self._stuck = StuckWatch(write, recognise)
        self._last: Signs | None = None

        # What is known of this launch.
        self._is_training = False
        self._is_buffered = False
        self._gaps: deque[float] = deque(maxlen=thresholds.GAPS_KEPT)  # between steps
        self._longest_pause = 0.0  # that ended well
        self._began_at = 0.0
        self._printed_at = 0.0
        self._stepped_at = 0.0
        self._moved_at = 0.0  # a step, or any other sign of work
        self._moved_at_in_recording = clock.now()  # the same moment on the recording's clock

        # What is known of the present pause.
        self._is_hung = was_hung
        self._has_written_stacks = was_hung
        self._has_warned_of_start = False
        self._stacks: tuple[Stack, ...] | None = None
        self._stacks_due = 0.0

    def look(self, now: float, signs: Signs, hang_after: float | None) -> None:
        """`now` is on a clock that neither jumps nor runs while the watcher is suspended."""
        last = self._last
        self._last = signs
        if not last or (set(signs.ranks).isdisjoint(last.ranks) and not signs.ranks_are_found_late):
            self._begin_launch(now, signs, is_first_look=last is None)
            return
        self._note_output(now, signs, last)
        if signs.advances != last.advances:
            self._note_step(now)
        elif _excuses_a_pause(signs, last, self._is_training):
            self._end_pause(now)
        elif not self._is_training or may_be_preparation(signs.progress, [signs.progress]):
            self._look_at_start(now, signs, hang_after)
        elif not self._is_hung:
            self._look_at_pause(now, signs, hang_after)

    def _begin_launch(self, now: float, signs: Signs, is_first_look: bool) -> None:
        """Another launch starts from nothing."""
        self._began_at = self._printed_at = self._stepped_at = now
        self._note_movement(now)
        self._is_training = is_first_look and signs.advances > 0
        self._is_buffered = signs.may_buffer
        self._longest_pause = 0
        self._gaps.clear()
        if not is_first_look and signs.ranks:
            self._end_pause(now)

    def _note_step(self, now: float) -> None:
        if self._is_training:
            self._gaps.append(now - self._stepped_at)
            if not self._is_hung:
                self._longest_pause = max(self._longest_pause, now - self._moved_at)
        self._is_training = True
        self._stepped_at = now
        self._end_pause(now)

    def _note_output(self, now: float, signs: Signs, last: Signs) -> None:
        if signs.advances != last.advances:
            self._is_buffered = (
                signs.output - last.output >= thresholds.BLOCK_BYTES
                and signs.advances - last.advances >= thresholds.BLOCK_STEPS
                and now - self._printed_at >= thresholds.BLOCK_SILENCE
            )
        if signs.output != last.output:
            self._printed_at = now

    def _note_movement(self, now: float) -> None:
        self._moved_at = now
        self._moved_at_in_recording = clock.now()

    def _end_pause(self, now: float) -> None:
        if self._has_written_stacks:
            self._write(Moved(clock.now()))
        if self._has_warned_of_start and not self._stuck.has_warned:
            self._write(Cleared(clock.now(), START_WARNING))
        self._stuck.clear()
        self._note_movement(now)
        self._stacks = None
        self._stacks_due = 0
        self._is_hung = self._has_written_stacks = self._has_warned_of_start = False

    def _look_at_pause(self, now: float, signs: Signs, hang_after: float | None) -> None:
        pace = None
        if hang_after:
            limit = hang_after
        else:
            pace = self._usual_gap(signs.progress)
            limit = max(
                thresholds.SHORTEST_HANG, thresholds.USUAL_GAPS * pace, thresholds.LONGEST_GAPS * self._longest_pause
            )
        if signs.is_reported:
            limit = max(limit, thresholds.LONGEST_GAPS * max(self._longest_pause, signs.reported_gap or 0))
        quiet = now - self._moved_at
        if quiet > limit / 2 and self._is_working(signs):
            self._note_movement(now)
        elif quiet > limit and now >= self._stacks_due:
            self._judge_by_stacks(now, signs, hang_after, limit, pace)

    def _usual_gap(self, progress: Progress) -> float:
        """It is the measured time between two steps, or else the one that the job prints, or else a generous one."""
        if len(self._gaps) >= thresholds.FEWEST_GAPS and (measured := statistics.median(self._gaps)):
            return measured
        if progress.steps_per_second:
            return 1 / progress.steps_per_second
        return thresholds.SLOW_WORK / thresholds.USUAL_GAPS

    def _judge_by_stacks(
        self, now: float, signs: Signs, hang_after: float | None, limit: float, pace: float | None
    ) -> None:
        """The pause has passed its limit, and is a hang unless it is slow work."""
        before = self._stacks
        stacks = self._take_stacks()
        self._stacks = stacks
        self._stacks_due = now + min(thresholds.STACKS_APART, limit / 5)
        if before and _show_slow_work(before) and all(stack.frames for stack in stacks) and not _show_slow_work(stacks):
            self._end_pause(now)  # the save has just ended, and the next step needs its usual time
            return
        stacks_move = False
        if not hang_after or signs.is_reported:
            if before is None:
                return  # a second look tells stacks that stand from those that move
            stacks_move = _places(before) != _places(stacks)

        quiet = now - self._moved_at
        is_slow_work = stacks_move or self._may_be_slow_work(signs, stacks, quiet, hang_after)
        if is_slow_work and self._is_deadlock(now, stacks, hang_after):
            is_slow_work = False
        is_overdue = quiet > _slow_work_limit(limit, hang_after) and not (signs.is_reported and stacks_move)
        self._is_hung = not is_slow_work or is_overdue or _any_is_stopped(stacks)

        since = self._moved_at_in_recording
        if self._is_hung or not self._has_written_stacks:
            self._write(StacksTaken(clock.now(), _confirmed(stacks, before), since))
            self._has_written_stacks = True
        if self._is_hung:
            self._stuck.clear()
            self._write(Hung(clock.now(), since, limit, signs.progress.step, pace))
        elif stacks_move:
            self._stacks = None
            self._stacks_due = now + thresholds.STACKS_REST

    def _is_deadlock(self, now: float, stacks: tuple[Stack, ...], hang_after: float | None) -> bool:
        """Any other known hang only gets a warning, since another rank may still be saving."""
        known = self._stuck.look(now, stacks, has_stepped=True, hang_after=hang_after, is_late=False)
        if known and known.is_deadlock:
            return True
        if known:
            self._stuck.warn(now, known, stacks, "stuck")
            self._has_written_stacks = True
        return False

    def _may_be_slow_work(
        self, signs: Signs, stacks: tuple[Stack, ...], quiet: float, hang_after: float | None
    ) -> bool:
        if _is_outside_training(signs.progress) or _all_are_exiting(stacks):
            return True
        if signs.is_reported:
            if signs.reported_gap is None and not self._gaps:  # it is unknown how often the job reports
                return True
        elif self._is_buffered:
            return True
        if any(stack.frames for stack in stacks):
            return _show_slow_work(stacks)
        return not hang_after and quiet < thresholds.SHORTEST_HANG_WITHOUT_STACKS

    def _look_at_start(self, now: float, signs: Signs, hang_after: float | None) -> None:
        if now < self._stacks_due:
            return
        silence = now - self._printed_at
        is_silent = silence > (2 * hang_after if hang_after else thresholds.SILENT_START)
        is_late = self._is_first_step_late(now, hang_after)
        is_due = (is_silent or is_late) and not self._has_warned_of_start
        may_be_stuck = is_silent or silence > thresholds.SILENT_UNTIL_THE_FIRST_LOOK or self._stuck.has_warned
        if not is_due and not may_be_stuck:
            return
        before = self._stacks
        stacks = self._take_start_stacks(now, hang_after)
        self._warn_of_a_known_hang(now, stacks, hang_after, is_late=is_silent or is_late)
        if self._is_working(signs) or before is None or not is_due or self._stuck.has_warned:
            return
        if any(lock.is_stale for stack in stacks for lock in stack.locks):  # the next look names it
            return
        if is_late:
            self._warn_of_start(now, stacks, waited=now - self._began_at)
        elif _places(before) == _places(stacks):
            self._warn_of_start(now, stacks, waited=silence)

    def _take_start_stacks(self, now: float, hang_after: float | None) -> tuple[Stack, ...]:
        self._stacks = self._take_stacks()
        pause = _pause_between_start_stacks(hang_after)
        if self._has_warned_of_start:  # it may go on so for days
            pause = max(pause, (now - self._printed_at) / 10)
        self._stacks_due = now + pause
        return self._stacks

    def _warn_of_a_known_hang(
        self, now: float, stacks: tuple[Stack, ...], hang_after: float | None, is_late: bool
    ) -> None:
        if known := self._stuck.look(now, stacks, has_stepped=False, hang_after=hang_after, is_late=is_late):
            self._stuck.warn(now, known, stacks, START_WARNING)
            self._has_written_stacks = True

    def _is_first_step_late(self, now: float, hang_after: float | None) -> bool:
        allowed = max(thresholds.LONG_START, hang_after or 0)
        return now - self._began_at > allowed and now - self._moved_at > thresholds.SILENT_START

    def _warn_of_start(self, now: float, stacks: tuple[Stack, ...], waited: float) -> None:
        self._has_warned_of_start = self._has_written_stacks = True
        self._write(StacksTaken(clock.now(), stacks, clock.now() - waited))
        text = f"No training step has shown {words.roughly(now - self._began_at)} after the start."
        evidence = f"{words.capitalised(sentence(compare(stacks)))}."
        advice = (
            "dstui never stops such a job. If it does train, it prints no progress that dstui knows, and a hang would "
            "go unnoticed."
        )
        self._write(Warned(clock.now(), START_WARNING, text, evidence, advice))


def _excuses_a_pause(signs: Signs, last: Signs, is_training: bool) -> bool:
    if signs.other_advances != last.other_advances or signs.trainer_has_ended:
        return True
    if last.is_suspended and not signs.is_suspended:
        return True
    return signs.trains_elsewhere and not is_training


def _is_outside_training(progress: Progress) -> bool:
    """The log announces another phase, or the last step is done."""
    if progress.phase not in (None, phases.TRAINING):
        return True
    if not progress.total or not progress.step:
        return False
    return progress.step >= progress.total


def _slow_work_limit(limit: float, hang_after: float | None) -> float:
    if hang_after:
        return max(thresholds.SLOW_WORK_FACTOR * hang_after, thresholds.SLOW_WORK_FLOOR)
    return max(thresholds.SLOW_WORK, limit)


def _pause_between_start_stacks(hang_after: float | None) -> float:
    if hang_after:
        return min(thresholds.STACKS_REST, max(1, hang_after / 2))
    return thresholds.STACKS_REST


def _show_slow_work(stacks: tuple[Stack, ...]) -> bool:
    return any(_SLOW_FRAME.search(frame.function) for stack in stacks for frame in stack.frames)


def _all_are_exiting(stacks: tuple[Stack, ...]) -> bool:
    return bool(stacks) and all(stack.problem == EXITING or stack.state in ("", "Z") for stack in stacks)


def _any_is_stopped(stacks: tuple[Stack, ...]) -> bool:
    return any(stack.state == "T" for stack in stacks)


def _places(stacks: tuple[Stack, ...]) -> list[object]:
    return [stack.frames or stack.state for stack in stacks]


def _confirmed(stacks: tuple[Stack, ...], before: tuple[Stack, ...] | None) -> tuple[Stack, ...]:
    """Any process is in state D for a moment now and then, so that counts only if it was so before too."""
    blocked = {stack.pid for stack in before or stacks if stack.state == "D"}
    return tuple(
        replace(stack, state="S") if stack.state == "D" and stack.pid not in blocked else stack for stack in stacks
    )
