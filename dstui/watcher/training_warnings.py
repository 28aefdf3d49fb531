"""Warnings from the training's own numbers: the loss, its scale, and the pace."""

import statistics
from collections import deque

from dstui.common import words
from dstui.logs.progress_tracker import ProgressTracker
from dstui.watcher.warning_board import WarningBoard

_LOW_SCALE, _RECOVERED_SCALE, _RECOVERED_LOSSES = 4, 64, 5
_LASTING = 3  # bad losses that are worth a second warning soon after the first
_STRETCH, _RECENT, _LEAST_BEFORE = 5.0, 24, 12  # the pace is taken over stretches of at least so many seconds
_SLOWER, _RECOVERED = 1.4, 1.15


class TrainingWarnings:
    def __init__(self, board: WarningBoard) -> None:
        self._board = board
        self._bad_losses = self._bad_before = 0
        self._last: tuple[float, int] | None = None
        self._paces: deque[float] = deque(maxlen=720)  # seconds a step
        self._usual = 0.0

    def look(self, now: float, meter: ProgressTracker) -> None:
        board, progress = self._board, meter.progress
        at = f" at step {progress.step}" if progress.step else ""
        if meter.good_losses >= _RECOVERED_LOSSES:
            board.clear("loss")
            self._bad_before = meter.bad_losses
        elif meter.bad_losses > self._bad_losses:
            advice = "If it stays so, nothing is being learned: stop, and resume from a checkpoint before it."
            board.warn(
                "loss",
                f"The loss is NaN or infinite{at}.",
                f"The log shows that {words.plural(meter.bad_losses, 'time')}.",
                advice,
                lasts=meter.bad_losses - self._bad_before >= _LASTING,
            )
        self._bad_losses = meter.bad_losses
        if (scale := progress.loss_scale) is not None and scale >= _RECOVERED_SCALE:
            board.clear("loss_scale")
        elif scale is not None and scale <= _LOW_SCALE < meter.highest_scale:
            evidence = f"It was {meter.highest_scale:g}. At its floor, DeepSpeed ends the job."
            board.warn(
                "loss_scale",
                f"The loss scale has sunk to {scale:g}{at}.",
                evidence,
                "Train in bf16, or lower the learning rate.",
            )
        if progress.step is not None:
            self._look_at_pace(now, progress.step)

    def _look_at_pace(self, now: float, step: int) -> None:
        if not self._last or step < self._last[1]:
            self._last = now, step
        if step == self._last[1] or now - self._last[0] < _STRETCH:
            return
        self._paces.append((now - self._last[0]) / (step - self._last[1]))
        self._last = now, step
        if len(self._paces) < _RECENT + _LEAST_BEFORE:
            return
        paces = list(self._paces)
        recent = paces[-_RECENT:]
        if "throughput" in self._board.standing and self._usual:
            if statistics.median(recent) < _RECOVERED * self._usual:
                self._board.clear("throughput")
            return
        self._usual = statistics.median(paces[:-_RECENT])
        # Even the faster stretches must be slow, so that a pause for a checkpoint does not count.
        if sorted(recent)[_RECENT // 6] > _SLOWER * self._usual:
            pace = statistics.median(recent)
            evidence = f"A step takes {pace:.3g} s, and took {self._usual:.3g} s before."
            advice = "Look for a rank or a GPU that differs from the others, or press p for the ranks' stacks."
            self._board.warn(
                "throughput",
                f"Throughput has dropped by {1 - self._usual / pace:.0%}, and stays there.",
                evidence,
                advice,
            )
