"""The step counter makes one step, total and loss of a run's lines and bars. No step is better than a wrong one."""

import copy

from dstui.common.clues import Progress
from dstui.logs.bars import Bar, Bars
from dstui.logs.counts import Count
from dstui.logs.step_lines import BATCH_TEXTS, Reading

_LONE_LOSSES = 3  # fewer in a row may be a setting, or an epoch's average
_STEPS_AFTER_AN_ERROR = 3  # then the training has outlived it


class StepCounter:
    def __init__(self) -> None:
        self.loss: float | None = None
        self._lines: Count | None = None
        self._bars = Bars()
        self._engine: Reading | None = None
        self._batches: int | None = None  # counted by their lines, over all epochs

        # What has been announced.
        self._total: int | None = None
        self._epochs: int | None = None
        self._epoch: Reading | None = None  # the line that began the present one
        self._resumed: int | None = None
        self._epochs_left = 0  # by the last line that named an epoch and their number
        self._has_epoch_0 = False
        self._done_epochs: int | None = None
        self._has_epochs_line = False  # since the count last moved

        self._engine_counts_batches = False
        self._bar_counts_the_lines = False
        self._steps_have_losses = False
        self._lone_losses = 0  # in a row
        self._has_finished = False
        self._is_summed_up = False
        self._step_at_an_error: int | None = None

    def fork(self) -> "StepCounter":
        twin = copy.copy(self)
        twin._lines = copy.copy(self._lines)
        twin._bars = self._bars.fork()
        return twin

    @property
    def step(self) -> int | None:
        if count := self._count():
            return count.step
        if self._bars.training:  # it is stale
            return self._bars.training.count.size if self._has_finished else None
        if self._batches is not None:
            return self._batches
        if self._has_finished and self._total:
            return self._total
        return (self._engine.number or None) if self._engine else None

    @property
    def line_step(self) -> int | None:
        """It is that of the last line, which a bar may have passed. Each line of an epoch gets its own."""
        count = self._lines
        if not count:
            return None
        return count.step + (count.adds_epochs and count.starts_at_0 and count.number + 1 != count.length)

    @property
    def progress(self) -> Progress:
        count = self._count()
        has_time = count and not count.is_per_epoch
        seconds_left = count.last.seconds_left if count and has_time else None
        return Progress(self.step, self._known_total(), self.loss, seconds_left=seconds_left)

    @property
    def needs_only_the_last_line(self) -> bool:
        """Each line names the run's step, and nothing in it could begin anew with an epoch."""
        count = self._lines
        if not count or count is not self._count() or count.epoch is not None:
            return False
        return count.size is None or count.last.scope == "run"

    @property
    def has_reached_its_total(self) -> bool:
        """A trainer that logs its losses apart from its steps says by itself when it has finished."""
        count = self._count()
        if not count or not self._steps_have_losses:
            return False
        if count.is_per_epoch and not count.adds_epochs:
            return False
        if self._epochs and self._done_epochs == self._epochs:
            return True
        total = self._known_total()
        if total is None or self._may_end_only_an_epoch(count):
            return False
        return max(1, total - (count.starts_at_0 and not count.is_per_epoch)) <= count.step <= total

    def _may_end_only_an_epoch(self, count: Count) -> bool:
        """Until a second epoch begins, a counter of one epoch looks like that of the whole run."""
        if count.is_per_epoch:
            return False
        if count.epoch is None:
            return count.last.scope != "run" and self._epochs_left > self._has_epoch_0
        if count.epochs:
            return count.epoch < count.epochs - (count.first_epoch != 1)
        return self._epochs != 1 and count.first_epoch in (None, count.epoch)

    def note_finish(self, is_summary: bool) -> None:
        self._has_finished = True
        self._is_summed_up |= is_summary
        if self._bars.training:
            self._bars.training.has_losses = True

    def note_error(self) -> None:
        """Something has happened that may have ended the run."""
        self._step_at_an_error = self.step or 0

    def starts_over(self, reading: Reading) -> bool:
        """After an end or an error, the bar is back at 0. Lines prove less, as they can come late."""
        is_over = self._has_finished or self._step_at_an_error is not None
        return is_over and reading.form == "bar" and not reading.is_nested and self._bars.starts_over(reading)

    def take(self, reading: Reading) -> bool:
        """It returns whether the reading is the training's."""
        match reading.form:
            case "bar":
                is_training = self._take_bar(reading)
            case "line":
                is_training = self._take_line(reading)
            case "loss":
                is_training = self._take_loss(reading)
            case "notice":
                is_training = self._take_notice(reading)
            case "batch":
                is_training = self.add_batches(1)
            case "engine":
                self._engine = reading
                self._engine_counts_batches |= reading.counts_batches
                is_training = True
        if self._step_at_an_error is not None and (self.step or 0) >= self._step_at_an_error + _STEPS_AFTER_AN_ERROR:
            self._step_at_an_error = None
        return is_training

    def add_batches(self, count: int) -> bool:
        if self._epoch and count:
            self._batches = (self._batches or self._batches_before()) + count
        return True

    def pass_over(self, data: bytes, start: int, end: int) -> None:
        """It is for a part that is too large to read. The lines of its batches are still counted."""
        if self._epoch:
            self.add_batches(sum(data.count(text.encode(), start, end) for text in BATCH_TEXTS))

    def _count(self) -> Count | None:
        bar, lines = self._bars.training, self._lines
        if not bar or bar.is_stale:
            return lines
        if not lines:
            is_preparation = not bar.is_known and bar.count.is_at_its_end and (self._batches or self._engine)
            return None if is_preparation else bar.count
        # Lines can come late, and are printed less often.
        return bar.count if self._bar_counts_the_lines and bar.count.step >= lines.step else lines

    def _known_total(self) -> int | None:
        count, bar = self._count(), self._bars.training
        if self._epoch and (count or self._batches or self._engine_counts_batches):
            return (self._epoch.size or 0) * (self._epoch.epochs or 0) or None
        if count and (total := count.total(self._epochs)):
            return total
        if bar and (self._bar_counts_the_lines or not count):
            return bar.count.total(self._epochs)
        return self._total if not count or not count.is_per_epoch else None

    def _batches_before(self) -> int:
        assert self._epoch
        return ((self._epoch.epoch or 1) - 1) * (self._epoch.size or 0)

    def _take_bar(self, reading: Reading) -> bool:
        before = self._bars.training
        is_over = self._has_finished or self._step_at_an_error is not None
        if not self._bars.take(reading, self._has_epochs_line, is_over):
            return False
        if self._bars.training is not before:
            self._bar_counts_the_lines = False
            if is_over and (reading.is_titled or reading.loss is not None):
                self._lines = None
        if self._lines and self._bars.training and reading.is_titled:
            self._bar_counts_the_lines |= _counts_the_same(self._bars.training, self._lines)
        if self._lines and not self._bar_counts_the_lines and not (reading.is_titled or reading.loss is not None):
            return False
        self._note_count(reading)
        return True

    def _take_line(self, reading: Reading) -> bool:
        if self._epoch and reading.epoch is not None and reading.size is None:
            reading = reading._replace(size=self._epoch.size)
        if self._lines and not self._lines.is_another_run(reading):
            self._lines.take(reading, self._has_epochs_line)
        else:
            self._lines = Count.beginning_with(reading, self._resumed, is_per_epoch=self._epoch is not None)
        if bar := self._bars.training:
            self._bar_counts_the_lines |= _counts_the_same(bar, self._lines)
        self._note_count(reading)
        return True

    def _note_count(self, reading: Reading) -> None:
        if reading.number and reading.number != reading.size:
            self._has_epochs_line = False
        if reading.loss is not None:
            self.loss = reading.loss
            self._steps_have_losses = True
            self._lone_losses = 0

    def _take_loss(self, reading: Reading) -> bool:
        self._take_notice(reading)
        self._lone_losses += 1
        is_in_a_row = self._lone_losses >= _LONE_LOSSES
        has_trained = bool(self.step) or self.loss is not None
        if not reading.is_record and not is_in_a_row and not has_trained:
            return False
        is_an_average = self._steps_have_losses or (self._has_finished and self.loss is not None)
        if is_in_a_row or not is_an_average or (reading.is_record and not self._steps_have_losses):
            self.loss = reading.loss
        self._bars.note_loss(reading.is_record, self._is_summed_up)
        self._is_summed_up &= not reading.is_record
        return True

    def _take_notice(self, reading: Reading) -> bool:
        self._epochs = reading.epochs or self._epochs
        self._has_epochs_line |= reading.epoch is not None
        self._has_epoch_0 |= reading.epoch == 0
        if reading.epoch is not None and reading.epochs:
            self._epochs_left = reading.epochs - reading.epoch
        self._done_epochs = reading.done_epochs or self._done_epochs
        if reading.begins_epoch:
            self._epoch = reading
            self._batches = None if self._batches is None else self._batches_before()
        elif reading.size:
            self._total = reading.size
        if reading.resumed is not None:
            self._resumed, self._lines = reading.resumed, None
        if reading.number is not None and reading.loss is not None and not self._steps_have_losses:
            self.loss = reading.loss
        return reading.number is not None and self._count() is None  # a bar of epochs is better than nothing


def _counts_the_same(bar: Bar, lines: Count) -> bool:
    count = bar.count
    if lines.size is not None:
        return lines.size == count.size
    if count.is_per_epoch or count.size is None or lines.step > count.size:
        return False
    if bar.is_telling:
        return True
    return not count.is_at_its_end and abs(count.step - lines.step) <= 1
