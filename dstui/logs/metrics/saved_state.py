"""This module reads the history in the state that a trainer saves with each checkpoint."""

import codecs
import json
import re

from dstui.logs.metrics.rows import Entry, add_entries, as_step
from dstui.logs.metrics.table import Table

FILE_NAME = "trainer_state.json"
_HISTORY = re.compile(r'"log_history"\s*:\s*\[')
_GAP = re.compile(r"[\s,]*")
_NEXT_ENTRY = re.compile(r"\}\s*,\s*(?=\{)|\n\s*(?=\{)")
_LONGEST = 1 << 20  # characters of an entry


class SavedState:
    """It goes entry by entry, so that a long file needs little memory and a cut one gives what it has."""

    def __init__(self) -> None:
        self.table = Table()
        self.damaged = 0
        self.is_whole = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pending = ""
        self._has_begun = False

    def feed(self, data: bytes) -> None:
        if self.is_whole:
            return
        text = self._pending + self._decoder.decode(data)
        start = None if self._has_begun else _HISTORY.search(text)
        self._has_begun |= bool(start)
        entries, end = self._entries(text, start.end() if start else 0) if self._has_begun else ([], 0)
        self._pending = text[end:][-_LONGEST:]
        add_entries(self.table, entries, _step_of)

    def _entries(self, text: str, position: int) -> tuple[list[Entry], int]:
        decode, entries = json.JSONDecoder().raw_decode, []
        while gap := _GAP.match(text, position):
            position = gap.end()
            if text.startswith("]", position):
                self.is_whole = True
                break
            try:
                entry, position = decode(text, position)
            except (ValueError, RecursionError):
                if not (following := _NEXT_ENTRY.search(text, position)):
                    break
                entry, position = None, following.end()
            if isinstance(entry, dict) and "\ufffd" not in "".join(entry):
                entries.append(entry)
            else:
                self.damaged += 1
        return entries, position


def _step_of(entry: Entry) -> int | None:
    return as_step(entry.get("step"))
