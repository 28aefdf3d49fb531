"""A row of a terminal is a list of spans. Each has a role, which the one who shows it turns into a style."""

import unicodedata
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from dstui.common.text import one_line

# The roles are "", "title", "axis", "raw", "warning", "cursor", a mark's kind, and "line0" to "line5".
Span = tuple[str, str]
Row = list[Span]
LINE_ROLES = tuple(f"line{index}" for index in range(6))


def line_role(index: int) -> str:
    return LINE_ROLES[index % len(LINE_ROLES)]


def width_of(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_letter_width, text))


def row_width(row: Row) -> int:
    return sum(width_of(text) for text, _ in row)


def name_in(name: str, width: int) -> str:
    """A name loses its control characters, and if it is too long its middle, because names differ at both ends."""
    name = "".join(letter for letter in one_line(name) if letter.isprintable() and letter != "\ufe0f")
    if width_of(name) <= width:
        return name
    if width < 2:
        return _start(name, width)
    head = _start(name, (width - 1) // 2)
    return f"{head}…{_start(name[::-1], width - 1 - width_of(head))[::-1]}"


def fitted(row: Row, width: int) -> Row:
    """It cuts or pads the row to the width."""
    kept = []
    for text, role in row:
        part = text if width_of(text) <= width else _start(text, width)
        kept.append((part, role))
        width -= width_of(part)
        if part != text:
            break
    return [*kept, (" " * width, "")]


def merged(cells: Iterable[Span]) -> Row:
    return [("".join(map(itemgetter(0), run)), role) for role, run in groupby(cells, itemgetter(1))]


def _start(text: str, width: int) -> str:
    for index, letter in enumerate(text):
        width -= _letter_width(letter)
        if width < 0:
            return text[:index]
    return text


def _letter_width(letter: str) -> int:
    if unicodedata.category(letter) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(letter) in "WF" else 1
