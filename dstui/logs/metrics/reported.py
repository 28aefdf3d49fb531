"""This module makes progress of a file's records, as the tracker does of a log's lines."""

from dstui.common.clues import Progress
from dstui.logs.learning.judge import Report
from dstui.logs.learning.lines import is_of_a_policy
from dstui.logs.losses import UNKNOWN_NAME, place_of
from dstui.logs.metrics.record import Record
from dstui.logs.progress_tracker import ProgressTracker


class Reported:
    def __init__(self, first_step: int) -> None:
        """`first_step` is the number that the file gives the first step."""
        self.tracker = ProgressTracker()
        self.longest_gap: float | None = None  # seconds between two losses
        self._first_step = first_step
        self._loss_name: str | None = None
        self._report = Report(None)
        self._last: Record | None = None

    def take(self, record: Record) -> None:
        name = self._name_of_the_loss(record)
        self._judge(record, name)
        if name is None:
            self.tracker.other_advances += 1
            return
        step = record.step + 1 - self._first_step
        loss = float(f"{record.values[name]:.7g}")  # a 32-bit value has no more digits
        progress = Progress(step, record.total, loss, record.values.get("epoch"), steps_per_second=self._pace(record))
        self._last = record
        self.tracker.advance(progress, offset=self.tracker.advances)

    def _judge(self, record: Record, loss_name: str | None) -> None:
        """An event file has a record for each value, so a step is judged once the next one has begun."""
        step = record.step + 1 - self._first_step
        values = {name.rpartition("/")[2]: value for name, value in record.values.items()}
        loss = float(f"{record.values[loss_name]:.7g}") if loss_name else None
        norm, rate = values.get("grad_norm"), values.get("learning_rate", values.get("lr"))
        if any("amples/" in name for name in record.values):  # DeepSpeed's own series count samples
            return
        report = self._report
        if step != report.step:
            if report.loss is not None:
                self.tracker.learning.judge.take(report)
            report = Report(step, is_of_a_policy=report.is_of_a_policy)
        self._report = Report(
            step,
            report.loss if loss is None else loss,
            report.gradient_norm if norm is None else norm,
            report.learning_rate if rate is None else rate,
            report.is_of_a_policy or is_of_a_policy(" ".join(record.values)),
        )

    def _name_of_the_loss(self, record: Record) -> str | None:
        """It keeps to the best name that it has met. DeepSpeed's own series count samples, not steps."""
        for name in record.values:
            place = place_of(name)
            if place is not None and "amples" not in name and place < self._best_place():
                self._loss_name = name
        return self._loss_name if self._loss_name in record.values else None

    def _best_place(self) -> int:
        place = place_of(self._loss_name) if self._loss_name else None
        return UNKNOWN_NAME + 1 if place is None else place

    def _pace(self, record: Record) -> float | None:
        last = self._last
        if not last or not last.time or not record.time or record.time <= last.time or record.step <= last.step:
            return None
        self.longest_gap = max(self.longest_gap or 0, record.time - last.time)
        return (record.step - last.step) / (record.time - last.time)
