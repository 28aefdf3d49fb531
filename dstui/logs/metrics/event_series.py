"""This module keeps every scalar of an event file. tensorboard.py decodes a single record.

Most files repeat the same records at each step, with other numbers in them. Such a cycle becomes one pattern.
"""

import re
import struct
from array import array
from collections import deque
from functools import cache, lru_cache

from dstui.logs.metrics.record import Record
from dstui.logs.metrics.table import Table
from dstui.logs.metrics.tensorboard import FOOTER, HEADER, LONGEST, record_in, varint

_CHECKED = 5_000  # records are decoded singly and held against their sums, before any pattern is made
_MOST_PATTERNS, _PATTERNS_TRIED = 64, 4
_LONGEST_CYCLE = 1_000  # records
_STEP_AT = HEADER + 10  # behind the time
_POSSIBLE_HEADER = re.compile(rb"(?=..\0{6}....\x09)", re.DOTALL)
# The keys of a simple value and of a tensor's content, each with the type of the number.
_VALUE_KEYS = ((b"\x15", "f"), (b"\x22\x04", "f"), (b"\x2a\x04", "f"), (b"\x22\x08", "d"), (b"\x32\x08", "d"))

# These are a record's name, its number's type, its header, its step's size, and the bytes around its number.
_Shape = tuple[str, str, bytes, int, bytes, bytes]


class EventSeries:
    def __init__(self) -> None:
        self.table = Table(shares_steps=False)  # a job may count one series in epochs
        self.damaged = 0
        self._pending = b""
        self._to_skip = 0
        self._is_lost = False  # between damage and the next sound header
        self._decoded = 0
        self._step = -1
        self._shapes: list[_Shape] = []  # of that step's records
        self._seen: deque[list[_Shape]] = deque(maxlen=8)
        self._cycles: deque[tuple[re.Pattern[bytes], list[_Shape]]] = deque(maxlen=_PATTERNS_TRIED)
        self._patterns_made = 0

    @property
    def is_whole(self) -> bool:
        return not self._pending and not self._to_skip

    def feed(self, data: bytes) -> None:
        block, position = self._pending + data, self._to_skip
        while position + HEADER <= len(block):
            following = self._read_cycles(block, position) or self._read_record(block, position)
            if following == position:
                break
            position = following
        self._pending, self._to_skip = block[position:], max(0, position - len(block))

    def _read_record(self, block: bytes, start: int) -> int:
        length = _length_in(block[start : start + HEADER])
        if length is None:
            self.damaged += not self._is_lost
            self._is_lost = True
            found = _POSSIBLE_HEADER.search(block, start + 1)
            return found.start() if found else max(start + 1, len(block) - HEADER)
        self._is_lost = False
        end = start + HEADER + length + FOOTER
        if length > LONGEST:
            return end
        if end > len(block):
            return start
        message = block[start + HEADER : end - FOOTER]
        if record := record_in(message):
            if checksum(message) != block[end - FOOTER : end]:
                self.damaged += 1
                return end
            self.table.add(record.step, record.values)
            self._learn(block[start : end - FOOTER], record)
        elif length < 256 and checksum(message) != block[end - FOOTER : end]:
            self.damaged += 1
        return end

    def _read_cycles(self, block: bytes, position: int) -> int | None:
        for pattern, shapes in self._cycles:
            rows = []
            while found := pattern.match(block, position):
                rows.append(found.groups())
                position = found.end()
            if rows:
                steps, *columns = zip(*rows, strict=True)
                values = {
                    name: array("d", struct.unpack(f"<{len(rows)}{kind}", b"".join(column)))
                    for (name, kind, *_), column in zip(shapes, columns, strict=True)
                }
                self.table.extend([varint(step, 0)[0] for step in steps], values)
                return position
        return None

    def _learn(self, whole: bytes, record: Record) -> None:
        self._decoded += 1
        if self._decoded < _CHECKED or self._patterns_made >= _MOST_PATTERNS:
            return
        if record.step != self._step:
            shapes, self._shapes, self._step = self._shapes, [], record.step
            if shapes and shapes in self._seen and all(shapes != known for _, known in self._cycles):
                self._cycles.appendleft((_pattern_of(shapes), shapes))
                self._patterns_made += 1
            self._seen.append(shapes)
        if len(self._shapes) < _LONGEST_CYCLE and (shape := _shape_of(whole, record)):
            self._shapes.append(shape)


def _shape_of(whole: bytes, record: Record) -> _Shape | None:
    if len(record.values) != 1 or whole[HEADER] != 0x09 or whole[_STEP_AT - 1] != 0x10:
        return None
    ((name, value),) = record.values.items()
    after_step = varint(whole, _STEP_AT)[1]
    for key, kind in _VALUE_KEYS:
        number = array(kind, [value]).tobytes()
        if whole.count(key + number, after_step) == 1:
            at = whole.index(key + number, after_step) + len(key)
            return name, kind, whole[:HEADER], after_step - _STEP_AT, whole[after_step:at], whole[at + len(number) :]
    return None


def _pattern_of(shapes: list[_Shape]) -> re.Pattern[bytes]:
    """Its groups are the step and each number."""
    parts: list[bytes] = []
    for _, kind, header, step_size, before, after in shapes:
        step = rb"(?:\1)" if parts else rb"([\x80-\xff]{%d}[\0-\x7f])" % (step_size - 1)
        number = b"(.{%d})" % struct.calcsize(kind)
        parts += [re.escape(header), rb"\x09.{8}\x10", step, re.escape(before), number, re.escape(after), b"...."]
    return re.compile(b"".join(parts), re.DOTALL)


@lru_cache(maxsize=1024)
def _length_in(header: bytes) -> int | None:
    return int.from_bytes(header[:8], "little") if checksum(header[:8]) == header[8:] else None


def checksum(data: bytes) -> bytes:
    """It is the masked CRC32C."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


@cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [crc >> 1 ^ (0x82F63B78 if crc & 1 else 0) for crc in table]
    return table
