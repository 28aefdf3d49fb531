"""A message is a notification whose secrets are gone: as JSON for a program, and as a few lines for a person."""

import json
import re
from collections.abc import Callable

from dstui.common.frozen import frozen
from dstui.common.text import one_line, plain
from dstui.common.words import shortened

_LONGEST_LINE = 600
_PLACE = {"host": "Host", "run": "Run directory"}
_TOO_LONG = "The command is too long for this message. `dstui diagnose` shows it."


@frozen
class Message:
    event: str
    record: dict[str, object]
    what: str  # in dstui's own words, such as "the job has failed"
    lines: tuple[str, ...]
    command: str | None = None  # for the last of the lines

    @property
    def title(self) -> str:
        """It is ASCII without markup, so it needs no escape in a header or a heading."""
        host = str(self.record["host"])
        return f"dstui on {host}: {self.what}" if re.fullmatch(r"[A-Za-z0-9.-]{1,64}", host) else f"dstui: {self.what}"

    def as_json(self) -> bytes:
        return f"{json.dumps(self.record, indent=2)}\n".encode()

    def whole(self, most_bytes: int, escape: Callable[[str], str] = str) -> str:
        return f"{self.title}\n{self.details(most_bytes - len(self.title) - 1, escape)}"

    def details(self, most_bytes: int, escape: Callable[[str], str] = str) -> str:
        """Lines are shortened until they fit. A command is whole or absent, since a part of one may do harm."""
        command = plain(self.command or "")
        if len(escape(command).encode()) > most_bytes * 0.6:
            command = _TOO_LONG
        place = [f"{label}: {self.record[name]}" for name, label in _PLACE.items() if self.record[name]]
        width = _LONGEST_LINE
        while True:
            lines = [shortened(one_line(line), width) for line in (*self.lines, *place)]
            lines.insert(len(self.lines), command)
            text = escape("\n".join(filter(None, lines)))
            if len(text.encode()) <= most_bytes or width < 10:
                return text
            width = width * 3 // 4
