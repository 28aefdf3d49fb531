"""This module reads the scalars of TensorBoard's event files, which are protobuf messages between lengths and sums."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from dstui.logs.metrics.record import Record

_NAME = re.compile(r"events\.out\.tfevents\.(\d{1,12})\..*\.(\d{1,9})\.\d{1,6}(?:\..{0,40})?")
HEADER, FOOTER = 12, 4  # bytes around a message
LONGEST = 1 << 16  # bytes; a longer message holds pictures or a graph
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type
_FLOAT, _DOUBLE = 1, 2  # a tensor's types

Fields = dict[int, int | bytes]


class Writer(NamedTuple):
    began: int
    pid: int


def writer_of(file_name: str) -> Writer | None:
    """A file's name says when it was begun, and by which process."""
    found = _NAME.fullmatch(file_name)
    return Writer(int(found[1]), int(found[2])) if found else None


class Events:
    def __init__(self) -> None:
        self._pending = b""
        self._to_skip = 0

    def feed(self, data: bytes, most: int) -> list[Record]:
        records = map(record_in, self._messages(data)[-most:])
        return [record for record in records if record]

    def _messages(self, data: bytes) -> list[bytes]:
        block = self._pending + data
        messages = []
        position = self._to_skip
        while position + HEADER <= len(block):
            length = int.from_bytes(block[position : position + 8], "little")
            end = position + HEADER + length + FOOTER
            if length <= LONGEST:
                if end > len(block):
                    break
                messages.append(block[position + HEADER : end - FOOTER])
            position = end
        self._pending = block[position:]
        self._to_skip = max(0, position - len(block))
        return messages


def record_in(message: bytes) -> Record | None:
    try:
        event = dict(_fields(message))
        values = [dict(_fields(value)) for number, value in _fields(event.get(5, b"")) if number == 1]
        scalars = {_bytes(value.get(1, b"")).decode(errors="replace"): _scalar(value) for value in values}
        known = {name: number for name, number in scalars.items() if number is not None}
        step = event.get(2, 0)
        if not known or not isinstance(step, int) or step >= 1 << 63:
            return None
        return Record(step, known, time=struct.unpack("<d", _bytes(event[1]))[0] if 1 in event else None)
    except (ValueError, IndexError, struct.error):  # a damaged record
        return None


def _scalar(value: Fields) -> float | None:
    if 2 in value:
        return float(struct.unpack("<f", _bytes(value[2]))[0])
    tensor = dict(_fields(value.get(8, b"")))
    kind = tensor.get(1)
    if kind not in (_FLOAT, _DOUBLE):
        return None
    content = _bytes(tensor.get(4) or tensor.get(5) or tensor.get(6) or b"")
    form = "<f" if kind == _FLOAT else "<d"
    return float(struct.unpack(form, content)[0]) if len(content) == struct.calcsize(form) else None


def _fields(field: int | bytes) -> Iterator[tuple[int, int | bytes]]:
    message = _bytes(field)
    position = 0
    while position < len(message):
        key, position = varint(message, position)
        kind = key & 7
        if kind == 0:
            number, position = varint(message, position)
            yield key >> 3, number
            continue
        if kind == 2:
            size, position = varint(message, position)
        elif kind in _FIXED_SIZES:
            size = _FIXED_SIZES[kind]
        else:
            raise ValueError("unknown wire type")
        yield key >> 3, message[position : position + size]
        position += size


def varint(message: bytes, position: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        byte = message[position]
        position += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position
    raise ValueError("endless number")


def _bytes(field: int | bytes) -> bytes:
    if isinstance(field, int):
        raise ValueError("a number in place of a message")
    return field
