"""A message is a line of JSON, sent over the standard streams of ssh."""

import json
import os
import select
from contextlib import suppress
from typing import Any

_LONGEST = 1 << 23


def send(descriptor: int, **fields: object) -> None:
    """It raises OSError."""
    data = memoryview(b"\n" + json.dumps(fields).encode() + b"\n")  # a login script may have left a line open
    while data:
        data = data[os.write(descriptor, data) :]


class Inbox:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._rest = b""
        self._poller = select.poll()
        self._poller.register(descriptor, select.POLLIN)

    def receive(self, seconds: float) -> list[dict[str, Any]]:
        """It raises EOFError. What is no message, such as a login banner, is passed over."""
        if not self._poller.poll(seconds * 1000):
            return []
        if not (data := os.read(self._descriptor, 1 << 20)):
            raise EOFError
        *lines, self._rest = (self._rest[-_LONGEST:] + data).split(b"\n")
        messages = []
        for line in lines:
            if line.startswith(b"{"):
                with suppress(ValueError, RecursionError):
                    messages.append(json.loads(line))
        return messages
