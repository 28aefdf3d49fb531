"""This module removes secrets from a text: those that it shows to be secrets, and those that another has shown."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from urllib.parse import quote, unquote

from dstui.common.text import plain
from dstui.report.secret import REMOVED
from dstui.report.secret_search import secrets_in

_SHORTEST = 4  # characters of a value
_PIECE = 8  # characters by which values are looked up
_TELLING = 16  # characters of a part that goes even uncut
_COMMON = re.compile(
    r"\d{1,5}|bearer|basic|token|secret|password|required|missing|invalid|expired|failed|error|default|model|train",
    re.IGNORECASE,
)
_LOCATIONS = ("/", "~", "http://", "https://")
_CUT = re.compile(r"\.\.\.|`|$", re.MULTILINE)


class Redactor:
    """A redactor removes the secrets in `sources`, and the given `values`, from any text."""

    def __init__(self, sources: Iterable[str] = (), values: Iterable[str] = ()) -> None:
        self._sources = list(sources)
        self._values = set(values)

    @cached_property
    def _known(self) -> "_KnownValues":
        """The search waits for the first use, so that it can run in another thread than the one that reads the job."""
        values = set(self._values)
        for text in self._sources:
            for secret in secrets_in(plain(text)):
                values.update(secret.values)
        return _KnownValues(form for value in values for form in _forms(plain(value)))

    def redact(self, text: str) -> str:
        """It takes out terminal escapes first, because a colour can split a secret or its name."""
        text = plain(text)
        spans = [(secret.start, secret.end) for secret in secrets_in(text)]
        spans += self._known.spans_in(text)
        parts: list[str] = []
        position = 0
        for start, end in sorted(spans):
            if start > position or not parts:  # spans that touch or overlap become one
                parts += [text[position:start], REMOVED]
            position = max(position, end)
        return "".join(parts) + text[position:]


def _forms(value: str) -> set[str]:
    """It returns the value as a shell, Python or a URL may spell it, and each of its lines."""
    bare = re.sub(r"\\(.)", r"\1", value.replace("'\"'\"'", "'").replace("'\\''", "'"))
    escaped = {value.replace("'", "'\\''"), repr(value)[1:-1], json.dumps(value)[1:-1], quote(bare, safe="")}
    lines = {line.strip() for line in value.splitlines()}
    return {value, bare, unquote(value)} | escaped | lines


class _KnownValues:
    """Values are looked up by their pieces, so the time does not grow with their number, and a cut one is found."""

    def __init__(self, values: Iterable[str]) -> None:
        self._short: set[str] = set()
        self._starts: set[str] = set()  # of longer values, too short for a piece
        self._pieces: dict[str, int] = {}  # -> how long a match that starts there must be
        for value in values:
            self._remember(value)

    def spans_in(self, text: str) -> Iterator[tuple[int, int]]:
        if self._pieces:
            yield from self._long_spans(text)
        if self._starts or self._short:
            yield from self._short_spans(text)

    def _remember(self, value: str) -> None:
        if len(value) < _SHORTEST or _COMMON.fullmatch(value) or value in REMOVED:
            return
        if len(value) < _PIECE:
            self._short.add(value)
        if value.startswith(_LOCATIONS):  # a path to credentials shares its start with harmless ones
            needed = len(value)
        else:
            needed = min(len(value), _TELLING)
            self._starts.update(value[:length] for length in range(_SHORTEST, _PIECE))
        for index in range(len(value) - _PIECE + 1):
            piece = value[index : index + _PIECE]
            self._pieces[piece] = min(needed, self._pieces.get(piece, needed))

    def _long_spans(self, text: str) -> Iterator[tuple[int, int]]:
        cuts = {0, *(found.start() for found in _CUT.finditer(text))}
        for start, end, needed in self._stretches(text):
            may_be_cut = needed <= _TELLING and (start in cuts or end in cuts)
            if end - start >= needed or may_be_cut or text.startswith("...", end):
                yield start, end

    def _short_spans(self, text: str) -> Iterator[tuple[int, int]]:
        for start in range(len(text)):
            if text[start - 1 : start].isalnum():
                continue
            for end in range(start + _SHORTEST, start + _PIECE):
                word = text[start:end]
                is_whole = word in self._short and not text[end : end + 1].isalnum()
                if is_whole or (word in self._starts and text.startswith("...", end)):
                    yield start, end

    def _stretches(self, text: str) -> Iterator[tuple[int, int, int]]:
        """It yields the stretches that are made of known pieces, each with the length that it needs."""
        start = None
        least = 0
        for index in range(len(text) - _PIECE + 2):
            needed = self._pieces.get(text[index : index + _PIECE])
            if not needed:
                if start is not None:
                    yield start, index + _PIECE - 1, least
                    start = None
            elif start is None:
                start = index
                least = needed
            else:
                least = min(least, needed)
