"""This module reads the files in which a trainer writes a JSON object for each logged step."""

import codecs
import json
from contextlib import suppress

from dstui.job.flags import as_count
from dstui.job.frameworks import from_all
from dstui.logs.losses import is_summary
from dstui.logs.metrics.record import Record
from dstui.logs.metrics.rows import Entry, add_entries, as_step, numbers_of
from dstui.logs.metrics.table import Table

FILE_NAMES = from_all(lambda framework: framework.progress_file_names)
_KEYS = from_all(lambda framework: framework.progress_keys)
_LONGEST = 1 << 20  # bytes of a line


class JsonLines:
    """`feed` gives the latest records, for the progress."""

    def __init__(self) -> None:
        self.pending = b""

    def feed(self, data: bytes, most: int) -> list[Record]:
        entries = filter(None, map(_entry, self.lines(data)[-most:]))
        return [record for record in map(_record, entries) if record]

    def lines(self, data: bytes) -> list[bytes]:
        block = self.pending + data
        if b"\r" in block:  # this is far faster than a replacement that finds nothing
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = block.split(b"\n")
        self.pending = rest[-_LONGEST:]
        return lines


class JsonSeries:
    """It keeps every record."""

    def __init__(self) -> None:
        self.table = Table()
        self.damaged = 0
        self._file = JsonLines()

    @property
    def is_whole(self) -> bool:
        return not self._file.pending.strip()

    def feed(self, data: bytes) -> None:
        lines = self._file.lines(data)
        if _entry(self._file.pending) is not None:  # it only lacks its line feed
            lines += self._file.lines(b"\n")
        lines = [line for line in lines if line.strip()]
        entries = [entry for entry in _entries(lines) if isinstance(entry, dict)]
        self.damaged += max(0, len(lines) - len(entries))
        add_entries(self.table, entries, _any_step_of)


def _entries(lines: list[bytes]) -> list[Entry | None]:
    with suppress(ValueError, RecursionError):
        return list(json.loads(b"[" + b",".join(lines) + b"]"))
    return [_entry(line) or _entry(line[max(0, line.rfind(b'{"')) :]) for line in lines]  # after a line that was cut


def _entry(line: bytes) -> Entry | None:
    try:
        entry = json.loads(line.removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError):
        return None
    return entry if isinstance(entry, dict) else None


def _step_of(entry: Entry) -> int | None:
    for key, _ in _KEYS:
        if key in entry:
            return as_step(entry[key])
    return None


def _any_step_of(entry: Entry) -> int | None:
    """A script's own file has the plain names. ms-swift's last record has `global_step` too, and no values."""
    step = _step_of(entry)
    if step is None and "log_history" not in entry:
        return as_step(entry.get("step", entry.get("global_step")))
    return step


def _record(entry: Entry) -> Record | None:
    step = _step_of(entry)
    if step is None or any(map(is_summary, entry)):
        return None
    total = next(entry.get(total_key) for step_key, total_key in _KEYS if step_key in entry)
    return Record(step, numbers_of(entry), as_count(str(total).rpartition("/")[2]))
