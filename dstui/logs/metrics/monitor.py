"""This module reads the series of DeepSpeed's own monitors, which count samples in place of steps."""

import csv
import math
import operator
from array import array
from contextlib import suppress

from dstui.logs.metrics.names import BY_SAMPLES
from dstui.logs.metrics.rows import as_step
from dstui.logs.metrics.table import Column, Columns, Table

_FILE_PREFIX = BY_SAMPLES.replace("/", "_")
_LONGEST = 1 << 10  # bytes of a line


def is_monitor_file(name: str) -> bool:
    return name.startswith(_FILE_PREFIX) and name.lower().endswith(".csv")


class MonitorCsv:
    """A file holds one series. A restart repeats its header."""

    def __init__(self, file_name: str) -> None:
        self.table = Table()
        self.damaged = 0
        self.first_bad_row: str | None = None
        self._name = BY_SAMPLES + file_name.removeprefix(_FILE_PREFIX).rpartition(".")[0]
        self._pending = b""

    @property
    def is_whole(self) -> bool:
        return not self._pending.strip()

    def feed(self, data: bytes) -> None:
        block = self._pending + data
        end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        self._pending = block[end:][-_LONGEST:]
        steps, values = [], array("d")
        for line in block[:end].splitlines():
            samples, _, value = line.partition(b",")
            try:
                row: tuple[int, float] | None = int(samples), float(value)
            except ValueError:
                row = self._resaved_row(line.decode("utf-8-sig", "replace"))
            if row:
                steps.append(row[0])
                values.append(row[1])
        if steps:
            self.table.extend(steps, {self._name: values})

    def _resaved_row(self, line: str) -> tuple[int, float] | None:
        """A spreadsheet may add quotes and empty cells, and part the cells with a semicolon or a tab."""
        delimiter = next((sign for sign in ";\t" if sign in line), ",")
        with suppress(ValueError, csv.Error):
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter)) if cell.strip()]
            if not cells or cells[0].lower() in ("step", "sep="):
                return None
            samples, value = cells
            if (count := as_step(samples)) is not None:
                return count, float(value.replace(",", ".") if delimiter == ";" else value)
        self.damaged += 1
        self.first_bad_row = self.first_bad_row or line[:60]
        return None


def by_steps(column: Column, global_batch: int | None) -> Column | None:
    """DeepSpeed writes at each step, so the rows show the batch. It returns None where that stays unknown."""
    samples = column.steps
    gaps = set(map(operator.sub, samples[1:], samples))
    batch = min(gaps, default=global_batch)
    if not batch or math.gcd(*gaps, samples[0]) % batch:
        return None
    before_the_step = samples[0] == 0  # some versions write the loss before they count its batch
    return Column(array("q", [count // batch + before_the_step for count in samples]), column.values)


def aligned(columns: Columns) -> Columns:
    """After a resume only the learning rate shows that the loss is written a step early."""
    loss, rate = columns.get("train_loss"), columns.get("lr")
    if loss and rate and loss.steps[0] == rate.steps[0] - 1:
        return columns | {"train_loss": loss.shifted(1)}
    return columns
