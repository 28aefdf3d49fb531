"""A NaN loss is often the start of a dead run. One notification is enough, and the dead run's says more."""

from dstui.logs.progress_tracker import ProgressTracker
from dstui.records.dead_run import DEAD_RUN
from dstui.records.watch import Hung, Warned
from dstui.watcher import thresholds
from dstui.watcher.warning_board import WarningBoard


class LossNews:
    def __init__(self, board: WarningBoard) -> None:
        self.held: Warned | None = None
        self._board = board
        self._held_since: float | None = None
        self._counts = 0, 0
        self._last_loss_at: float | None = None
        self._interval = 0.0  # seconds between the last two losses

    def holds_back(self, event: Hung | Warned) -> bool:
        if not isinstance(event, Warned) or event.kind not in ("loss", "loss_scale"):
            return False
        if DEAD_RUN in self._board.standing:
            return True
        if event.kind == "loss":
            self.held, self._held_since = event, None
        return event.kind == "loss"

    def due(self, now: float, tracker: ProgressTracker) -> list[Warned]:
        """It gives the warning back once no word of a dead run is about to follow."""
        silence = self._time_since_a_loss(now, tracker)
        if DEAD_RUN in self._board.standing:
            self.held = None
        if not self.held:
            return []
        if self._held_since is None:
            self._held_since = now
        goes_on = not tracker.good_losses and silence < thresholds.LOSS_OVERDUE + 3 * self._interval
        if goes_on and now - self._held_since < thresholds.LONGEST_HOLD:
            return []
        warning, self.held = self.held, None
        return [warning]

    def _time_since_a_loss(self, now: float, tracker: ProgressTracker) -> float:
        counts = tracker.bad_losses, tracker.good_losses
        if self._last_loss_at is None:
            self._last_loss_at = now
        if counts != self._counts:
            self._counts, self._interval, self._last_loss_at = counts, now - self._last_loss_at, now
        return now - self._last_loss_at
