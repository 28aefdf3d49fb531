"""This module reads a pickle of plain containers. It knows no opcode that names a class or calls anything.

Python's own unpickler is not safe even with every class refused: one memo index makes it allocate gigabytes, and a
nested tuple as a key overflows its stack. What is returned here may still share parts or contain itself.
"""

import struct
from collections.abc import Callable
from functools import partial
from typing import Any

MOST_STEPS = 3_000_000
_LONGEST_INTEGER = 9  # bytes
_STOP = ord(".")
_NAME_CODE = b"cibRoPQ\x81\x82\x83\x84\x92\x93"


class PickleError(Exception):
    """Its message is a clause."""


def load_plain(data: bytes) -> object:
    try:
        return _Machine(data).run()
    except (IndexError, KeyError, TypeError, AttributeError, ValueError, struct.error) as error:
        raise PickleError("it is cut short or damaged") from error


class _Machine:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, object] = {}

    def run(self) -> object:
        steps, data = self._steps(), self._data
        for _ in range(MOST_STEPS):
            code = data[self._at]
            self._at += 1
            if code == _STOP:
                return self._stack.pop()
            if code not in steps:
                raise PickleError("it names code to run" if code in _NAME_CODE else "it is no pickle of plain data")
            steps[code]()
        raise PickleError("it holds too many values")

    def _steps(self) -> dict[int, Callable[[], object]]:
        stack, memo, push, number = self._stack, self._memo, self._stack.append, self._number
        steps: dict[bytes, Callable[[], object]] = {
            b"\x80": partial(self._take, 1),  # the protocol
            b"\x95": partial(self._take, 8),  # a frame's length
            b"(": lambda: self._marks.append(len(stack)),
            b"N": partial(push, None),
            b"\x88": partial(push, True),
            b"\x89": partial(push, False),
            b"K": lambda: push(number(1)),
            b"M": lambda: push(number(2)),
            b"J": lambda: push(self._signed(4)),
            b"\x8a": lambda: push(self._signed(number(1))),
            b"G": lambda: push(struct.unpack(">d", self._take(8))[0]),
            b"X": lambda: push(self._take(number(4)).decode(errors="replace")),
            b"\x8c": lambda: push(self._take(number(1)).decode(errors="replace")),
            b"]": lambda: push([]),
            b"}": lambda: push({}),
            b")": partial(push, ()),
            b"t": lambda: push(tuple(self._marked())),
            b"\x85": lambda: push(tuple(self._last(1))),
            b"\x86": lambda: push(tuple(self._last(2))),
            b"\x87": lambda: push(tuple(self._last(3))),
            b"a": lambda: self._extend(self._last(1)),
            b"e": lambda: self._extend(self._marked()),
            b"s": lambda: self._update(self._last(2)),
            b"u": lambda: self._update(self._marked()),
            b"q": lambda: self._remember(number(1)),
            b"r": lambda: self._remember(number(4)),
            b"\x94": lambda: self._remember(len(memo)),
            b"h": lambda: push(memo[number(1)]),
            b"j": lambda: push(memo[number(4)]),
        }
        return {code[0]: step for code, step in steps.items()}

    def _take(self, count: int) -> bytes:
        """Past the end it gives less, and the next opcode is missing."""
        self._at += count
        return self._data[self._at - count : self._at]

    def _number(self, size: int) -> int:
        return int.from_bytes(self._take(size), "little")

    def _signed(self, size: int) -> int:
        if size > _LONGEST_INTEGER:
            raise PickleError("it holds a number that is too large")
        return int.from_bytes(self._take(size), "little", signed=True)

    def _remember(self, index: int) -> None:
        self._memo[index] = self._stack[-1]

    def _marked(self) -> list[Any]:
        return self._last(len(self._stack) - self._marks.pop())

    def _last(self, count: int) -> list[Any]:
        start = len(self._stack) - count
        values = self._stack[start:]
        del self._stack[start:]
        return values

    def _extend(self, values: list[Any]) -> None:
        self._stack[-1].extend(values)

    def _update(self, values: list[Any]) -> None:
        """Only short text counts as a key: hashing or comparing anything else can take for ever."""
        pairs = zip(values[::2], values[1::2], strict=True)
        self._stack[-1].update((key, value) for key, value in pairs if isinstance(key, str) and len(key) < 256)
