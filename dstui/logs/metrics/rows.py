"""This module puts JSON objects into a table, each as the row of its step."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from dstui.job.flags import as_count
from dstui.logs.losses import is_summary
from dstui.logs.metrics.table import Table

Entry = dict[str, Any]


def numbers_of(entry: Entry) -> dict[str, float]:
    numbers = {}
    for name, value in entry.items():
        if isinstance(value, int | float | str) and not isinstance(value, bool):
            with suppress(ValueError, OverflowError):
                numbers[name] = float(value)
    return numbers


def as_step(value: object) -> int | None:
    """It may be spelled 5, 5.0, "5" or "5/20"."""
    return value if type(value) is int and value >= 0 else as_count(str(value).partition("/")[0].removesuffix(".0"))


def add_entries(table: Table, entries: Iterable[Entry], step_of: Callable[[Entry], int | None]) -> None:
    for names, alike in groupby(entries, key=tuple):
        if any(map(is_summary, names)):
            continue
        rows = [(step, entry) for entry in alike if (step := step_of(entry)) is not None]
        if rows:
            _add_alike(table, names, *zip(*rows, strict=True))


def _add_alike(table: Table, names: Sequence[str], steps: Sequence[int], entries: Sequence[Entry]) -> None:
    columns = {}
    for name, values in zip(names, zip(*map(dict.values, entries), strict=True), strict=True):
        try:
            columns[name] = array("d", values)
        except (TypeError, OverflowError):
            if not _are_words(values):
                break
    else:
        table.extend(steps, {name: column for name, column in columns.items() if type(entries[0][name]) is not bool})
        return
    for step, entry in zip(steps, entries, strict=True):
        table.add(step, numbers_of(entry))


def _are_words(values: Sequence[object]) -> bool:
    """They are such as "0:01:30"."""
    return set(map(type, values)) == {str} and not numbers_of({"first": values[0], "last": values[-1]})
