"""Remove secrets from text: those that it shows to be secrets, and those that any other text has shown to be."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, unquote

from dstui.parse.text import plain
from dstui.report.secret_search import REMOVED, secrets_in

_SHORTEST, _PIECE, _TELLING = 4, 8, 16  # characters of a value, of a piece, and of a part that goes even uncut
_COMMON = re.compile(
    r"\d{1,5}|bearer|basic|token|secret|password|required|missing|invalid|expired|failed|error|default|model|train",
    re.IGNORECASE,
)
_CUT = re.compile(r"\.\.\.|`|$", re.MULTILINE)


class Redactor:
    """Values are looked up by their pieces, so the time does not grow with their number, and a cut one is found."""

    def __init__(self, sources: Iterable[str] = ()) -> None:
        self._short: set[str] = set()
        self._starts: set[str] = set()  # of longer values, too short for a piece
        self._pieces: dict[str, int] = {}  # -> how long a match that starts there must be
        texts = (plain(text) for text in sources)
        for value in {value for text in texts for secret in secrets_in(text) for value in secret.values}:
            unescaped = re.sub(r"\\(.)", r"\1", value.replace("'\"'\"'", "'"))
            for form in {value, unescaped, unquote(value), quote(unescaped, safe="")}:
                self._remember(form)

    def redact(self, text: str) -> str:
        """Also takes out terminal escapes, first, because a colour can split a secret or its name."""
        text = plain(text)
        parts: list[str] = []
        position = 0
        for start, end in sorted([*((one.start, one.end) for one in secrets_in(text)), *self._known_in(text)]):
            if start > position or not parts:
                parts += [text[position:start], REMOVED]
            position = max(position, end)
        return "".join(parts) + text[position:]

    def _remember(self, value: str) -> None:
        if len(value) < _SHORTEST or _COMMON.fullmatch(value) or value in REMOVED:
            return
        if len(value) < _PIECE:
            self._short.add(value)
        # A path to credentials shares its start with harmless ones.
        needed = len(value) if value.startswith(("/", "~", "http")) else min(len(value), _TELLING)
        if not value.startswith(("/", "~", "http")):
            self._starts.update(value[:length] for length in range(_SHORTEST, _PIECE))
        for index in range(len(value) - _PIECE + 1):
            piece = value[index : index + _PIECE]
            self._pieces[piece] = min(needed, self._pieces.get(piece, needed))

    def _known_in(self, text: str) -> Iterator[tuple[int, int]]:
        cuts = {0, *(found.start() for found in _CUT.finditer(text))}
        for start, end, needed in self._runs(text) if self._pieces else ():
            if end - start >= needed or (needed <= _TELLING and (start in cuts or end in cuts)):
                yield start, end
        for start in range(len(text)) if self._starts or self._short else ():
            for end in range(start + _SHORTEST, start + _PIECE) if not text[start - 1 : start].isalnum() else ():
                word = text[start:end]
                is_whole = word in self._short and not text[end : end + 1].isalnum()
                if is_whole or (word in self._starts and text.startswith("...", end)):
                    yield start, end

    def _runs(self, text: str) -> Iterator[tuple[int, int, int]]:
        """Stretches made of known pieces, each with the length that it needs."""
        start, least = None, 0
        for index in range(len(text) - _PIECE + 2):
            if needed := self._pieces.get(text[index : index + _PIECE]):
                start, least = (index, needed) if start is None else (start, min(least, needed))
            elif start is not None:
                yield start, index + _PIECE - 1, least
                start = None
