"""These warnings come from the training's own numbers: the loss, its scale, and the pace."""

import statistics
from collections import deque
from collections.abc import Callable

from dstui.common import words
from dstui.logs.progress_tracker import ProgressTracker
from dstui.records.dead_run import DEAD_RUN
from dstui.records.watch import Warned
from dstui.watcher import thresholds
from dstui.watcher.warning_board import WarningBoard


class TrainingWarnings:
    def __init__(self, board: WarningBoard) -> None:
        self._board = board
        self._bad_losses = 0
        self._bad_losses_at_recovery = 0
        self._stretch_start: tuple[float, int] | None = None  # its time and its step
        self._paces: deque[float] = deque(maxlen=thresholds.STRETCHES_KEPT)  # seconds a step
        self._usual_pace = 0.0

    def look(self, now: float, tracker: ProgressTracker) -> None:
        self._look_at_loss(tracker)
        self._look_at_loss_scale(tracker)
        step = tracker.progress.step
        if step is not None and self._measure_pace(now, step):
            self._look_at_pace()

    def look_for_a_dead_run(self, tracker: ProgressTracker, describe: Callable[[], Warned | None]) -> None:
        """Describing it reads the job's settings and its checkpoints, so that is done once."""
        if not tracker.dead_run:
            self._board.clear(DEAD_RUN)
        elif DEAD_RUN not in self._board.standing and (warning := describe()):
            self._board.warn(
                DEAD_RUN, warning.text, warning.evidence, warning.advice, lasts=True, command=warning.command
            )

    def _look_at_loss(self, tracker: ProgressTracker) -> None:
        if tracker.good_losses >= thresholds.RECOVERED_LOSSES:
            self._board.clear("loss")
            self._bad_losses_at_recovery = tracker.bad_losses
        elif tracker.bad_losses > self._bad_losses:
            self._board.warn(
                "loss",
                f"The loss is NaN or infinite{_at_step(tracker)}.",
                f"The log shows that {words.plural(tracker.bad_losses, 'time')}.",
                "If it stays so, nothing is being learned: stop, and resume from a checkpoint before it.",
                lasts=tracker.bad_losses - self._bad_losses_at_recovery >= thresholds.LASTING_BAD_LOSSES,
            )
        self._bad_losses = tracker.bad_losses

    def _look_at_loss_scale(self, tracker: ProgressTracker) -> None:
        scale = tracker.progress.loss_scale
        if scale is None:
            return
        if scale >= thresholds.RECOVERED_LOSS_SCALE:
            self._board.clear("loss_scale")
        elif scale <= thresholds.LOW_LOSS_SCALE < tracker.highest_scale:
            self._board.warn(
                "loss_scale",
                f"The loss scale has sunk to {scale:g}{_at_step(tracker)}.",
                f"It was {tracker.highest_scale:g}. At its floor, DeepSpeed ends the job.",
                "Train in bf16, or lower the learning rate.",
            )

    def _measure_pace(self, now: float, step: int) -> bool:
        """It returns True when a stretch has ended, and so there is a new pace."""
        if not self._stretch_start:
            self._stretch_start = now, step
        began, first_step = self._stretch_start
        if step < first_step:  # the job counts from an earlier step again
            self._stretch_start = now, step
            return False
        if step == first_step or now - began < thresholds.PACE_STRETCH:
            return False
        self._paces.append((now - began) / (step - first_step))
        self._stretch_start = now, step
        return True

    def _look_at_pace(self) -> None:
        paces = list(self._paces)
        earlier = paces[: -thresholds.RECENT_STRETCHES]
        recent = paces[-thresholds.RECENT_STRETCHES :]
        if len(earlier) < thresholds.FEWEST_EARLIER_STRETCHES:
            return
        pace = statistics.median(recent)
        if "throughput" in self._board.standing and self._usual_pace:
            if pace < thresholds.RECOVERED_PACE * self._usual_pace:
                self._board.clear("throughput")
            return
        self._usual_pace = statistics.median(earlier)
        # Even the faster stretches must be slow, so that a pause for a checkpoint does not count.
        fast_pace = sorted(recent)[len(recent) // 6]
        if fast_pace > thresholds.SLOWER_PACE * self._usual_pace:
            self._board.warn(
                "throughput",
                f"Throughput has dropped by {1 - self._usual_pace / pace:.0%}, and stays there.",
                f"A step takes {pace:.3g} s, and took {self._usual_pace:.3g} s before.",
                "See where the time goes: run `dstui profile`, or press P on the screen.",
            )


def _at_step(tracker: ProgressTracker) -> str:
    step = tracker.progress.step
    return f" at step {step}" if step else ""
