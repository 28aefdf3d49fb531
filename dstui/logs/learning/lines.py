"""This module makes the judge's reports of a log's lines."""

import math
import re
from collections import deque

from dstui.common.text import plain
from dstui.job.frameworks import from_all
from dstui.logs.learning import thresholds
from dstui.logs.learning.judge import Judge, Report
from dstui.logs.numbers import number_in
from dstui.logs.step_lines import Reading

_POLICY_TEXTS = ("reward", "kl", "policy", "advantage", "actor", "act_loss", "pg_loss", "clip_ratio")
# These are compiled at their first use. A preference loss has rewards too, but falls like any other.
_POLICY = (
    r"reward(?!s/(?:chosen|rejected|accurac|margin))|\bkl\b|policy|advantage|\bactor[/_]|\b(?:act|pg)_loss|clip_ratio"
)
_STAGE_TEXTS = ("tage", "hase", "TAGE", "HASE")
_STAGE = r"\b(?:[Ss]tage|[Pp]hase|STAGE|PHASE)[ :=_]{1,3}(\d{1,3})\b"
_SKIPPED_SO_FAR = r"step=(\d{1,12}), skipped=(\d{1,12})"
_SKIPPED_SINCE = from_all(lambda framework: framework.skipped_patterns)
_ATTEMPTED_SCALE = r"Attempted loss scale: (\d{1,20})"
_OTHER_RANK = r"Rank [1-9]"


def is_of_a_policy(text: str) -> bool:
    return any(map(text.__contains__, _POLICY_TEXTS)) and re.search(_POLICY, text) is not None


class LearningLines:
    def __init__(self) -> None:
        self.judge = Judge()
        self._step: int | None = None
        self._waiting: Report | None = None  # a record, whose step the bar shows when it is drawn again
        self._record = ""  # its text, which other ranks may repeat
        self._epoch: int | None = None
        self._stage: str | None = None
        self._bar = _BarLosses()
        self._size: int | None = None
        self._overflows = 0  # since the last step
        self._last_scale: str | None = None
        self._skipped_so_far = 0, 0  # the engine's last step and count
        self._counted_at: int | None = None  # the step of the last line that counts those since the one before
        self._stale_step: int | None = None

    def take(self, piece: str, readings: list[Reading], step: int | None) -> None:
        """`readings` are those of the training, and `step` is the count after them."""
        if step not in (None, self._stale_step) and any(reading.number is not None for reading in readings):
            self._reach(step)
        if "OVERFLOW!" in piece or "Overflow detected" in piece:  # on a bar's line, it is the next step's
            self._note_overflow(piece)
        elif any(map(piece.__contains__, _STAGE_TEXTS)):
            self._note_stage(piece)
        if not readings:
            return
        if "skipped" in piece:
            self._note_skips(piece, step)
        reading = next((one for one in reversed(readings) if one.loss is not None or one.form == "line"), None)
        if reading:
            self._report(plain(piece), reading, step)

    def note_a_gap(self, stale_step: int | None = None) -> None:
        """Lines were passed over, so the next counts are not those of all the steps since the last.

        After a long gap, nothing belongs to the step from before it.
        """
        self._stale_step = stale_step
        self._step = self._counted_at = None
        self._waiting = None
        self._bar.note_a_gap()

    def _reach(self, step: int) -> None:
        if self._waiting:
            self.judge.take(self._waiting._replace(step=step))
            self._waiting = None
        before = self._step
        if before is not None and before - thresholds.LATE_STEPS <= step <= before:
            return
        if before is not None and step > before:
            self.judge.take_skips("overflows", step, step - before, self._overflows)
        self._step, self._overflows, self._last_scale = step, 0, None

    def _report(self, text: str, reading: Reading, step: int | None) -> None:
        if reading.size and reading.size != self._size:  # another stage, or another job in the same log
            self._size = reading.size
            self.judge.begin_a_stage()
        if reading.form == "bar" and not self._bar.is_new(reading.loss, step):
            return
        norm, rate = number_in(text, "gradient_norm"), number_in(text, "learning_rate")
        if reading.loss is None and norm is None:
            return
        report = Report(step, reading.loss, norm, rate, is_of_a_policy(text))
        if reading.is_record:
            self._take_record(report, text)
        elif step not in (None, self._stale_step) or (step is None and reading.epoch not in (None, self._epoch)):
            self._epoch = reading.epoch
            self.judge.take(report)

    def _take_record(self, report: Report, text: str) -> None:
        record = text[text.find("{") :]
        if self._waiting and record != self._record:  # they come in blocks, long after their steps
            self.judge.take(self._waiting._replace(step=None))
        if report.step is None:
            self.judge.take(report)
        else:
            self._waiting, self._record = report, record

    def _note_stage(self, piece: str) -> None:
        found = re.search(_STAGE, piece)
        if found and found[1] != self._stage:
            self._stage = found[1]
            self.judge.begin_a_stage()

    def _note_overflow(self, piece: str) -> None:
        """Every rank may print the same one."""
        self.judge.has_loss_scale |= "loss scale" in piece
        found = re.search(_ATTEMPTED_SCALE, piece)
        scale = found[1] if found else None
        is_repeated = scale == self._last_scale and "Rank 0" not in piece
        if not is_repeated and not re.search(_OTHER_RANK, piece):
            self._overflows += 1
        self._last_scale = scale

    def _note_skips(self, piece: str, step: int | None) -> None:
        if found := re.search(_SKIPPED_SO_FAR, piece):
            own_step, count = int(found[1]), int(found[2])
            last_step, last_count = self._skipped_so_far
            self._skipped_so_far = own_step, count
            # The engine counts the optimizer's steps, which need not be the ones that the job counts.
            if own_step > last_step:
                self.judge.take_skips("so far", own_step, own_step - last_step, count - last_count)
        for pattern in _SKIPPED_SINCE:
            if step is not None and (found := re.search(pattern, piece)):
                skipped = int(found[1])
                before = step - max(1, skipped) if self._counted_at is None else self._counted_at
                self._counted_at = step
                if step > before:
                    self.judge.take_skips(pattern, step, step - before, skipped)


class _BarLosses:
    """A bar shows the last logged loss at every step. It counts again once a new one is overdue."""

    def __init__(self) -> None:
        self._shown = ""
        self._counted_at = 0
        self._intervals: deque[int] = deque(maxlen=thresholds.BAR_CHANGES)
        self._changes_since_a_gap = 2

    def note_a_gap(self) -> None:
        self._changes_since_a_gap = 0

    def is_new(self, loss: float | None, step: int | None) -> bool:
        if loss is None or step is None:
            return False
        passed = step - self._counted_at
        if repr(loss) != self._shown:
            # Across a gap, and from there to the next change, the interval is a guess. A known one is better.
            is_known = self._changes_since_a_gap >= 2
            if self._shown and (is_known or len(self._intervals) < thresholds.BAR_CHANGES):
                self._intervals.append(passed)
            self._changes_since_a_gap += 1
            self._shown = repr(loss)
        elif len(self._intervals) == thresholds.BAR_CHANGES:
            if passed <= max(self._intervals):
                return False
        elif math.isfinite(loss) or passed < thresholds.LONG_SPAN:
            return False
        self._counted_at = step
        return True
