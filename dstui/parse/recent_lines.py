"""A log's last lines as a terminal would have left them."""

from collections import deque

from dstui.model.snapshot import LogLine
from dstui.parse.progress import is_bar
from dstui.parse.text import coloured, decode, plain

KEPT_LINES = 3_000
_LONGEST = 8_000


class RecentLines:
    def __init__(self, name: str) -> None:
        self._name = name
        self._lines: deque[LogLine] = deque(maxlen=KEPT_LINES)
        self._pending = b""
        self._offset = 0
        self._number = 1

    def feed(self, data: bytes, keep: bool = True) -> None:
        """With `keep` false the lines are only counted, because later ones will push them out."""
        block = self._pending + data
        self._offset += len(data)
        *complete, pending = block.split(b"\n")
        self._pending = pending[-4 * _LONGEST :]
        offset = self._offset - len(block)
        skipped = max(0, len(complete) - KEPT_LINES) if keep else len(complete)
        offset += sum(map(len, complete[:skipped])) + skipped
        self._number += skipped
        for raw in complete[skipped:]:
            offset += len(raw) + 1
            self._add(self._lines, raw, offset - 1)
            self._number += 1

    def skip_to(self, offset: int, line: int) -> None:
        self._lines.append(LogLine(self._name, 0, self._offset, "... the middle of this log was not kept ..."))
        self._pending, self._offset, self._number = b"", offset, line

    def lines(self) -> list[LogLine]:
        lines = self._lines.copy()
        if self._pending.strip():
            self._add(lines, self._pending, self._offset)
        return list(lines)

    def _add(self, lines: deque[LogLine], raw: bytes, offset: int) -> None:
        pieces = [piece for piece in decode(raw[-4 * _LONGEST :]).split("\r") if plain(piece).strip()]
        text = coloured(pieces[-1][-_LONGEST:]).expandtabs().rstrip() if pieces else ""
        if lines and is_bar(before := plain(lines[-1].text)):
            if not plain(text).strip():
                return
            if is_bar(now := plain(text)) and _title(now) == _title(before):
                lines.pop()
        lines.append(LogLine(self._name, self._number, offset, text))


def _title(bar: str) -> str:
    return bar.partition("%|")[0].rstrip("0123456789 ")
