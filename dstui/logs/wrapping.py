"""This module undoes the hard wrapping of a log that was copied from a terminal or a notebook."""

import re
from collections import Counter

from dstui.common.frozen import frozen
from dstui.common.patterns import lazy_pattern
from dstui.common.text import decode, plain
from dstui.logs.scanner import Scanner

_NARROWEST = 40
_WIDEST = 400
_COLLECTOR = lazy_pattern(r"(?:\d{4}-\d\d-\d\dT[\d:.]{8,20}Z |[\w.-]{1,63}[-_]\d{1,4} +\| )?")
_FRESH_LINE = lazy_pattern(
    r'^(?:\S{1,60}: )?(?: *Traceback \(most| {2,3}File "|\[(?:rank|default)\d+\]:|\[\d{4}-\d\d-\d\d |[IWE]\d{4} \d\d:'
    r"|(?:[a-z_]\w*\.)*[A-Z]\w+(?:Error|Exception)(?::|$)|During handling|(?:WARNING|ERROR|INFO):\w"
    r"|[│╭╰]|  (?:time|host|rank|exitcode) +:)"
)


@frozen
class Unwrapped:
    data: bytes  # a joined line stands at its first line's number, with empty lines after it
    parts: dict[int, tuple[str, ...]]  # by line number, the lines that were joined


def unwrappings(data: bytes, scanner: Scanner) -> list[Unwrapped]:
    """The text may have been wrapped at its longest line's width, or at any width whose undoing mends a phrase."""
    lines = _bare_lines(data)
    lengths = _line_lengths(lines)
    widths = [width for width in lengths if _NARROWEST <= width <= _WIDEST]
    if not widths:
        return []
    found = []
    if max(widths) == max(lengths):
        found.append(_joined(lines, max(widths), at_words=False))
    phrases = len(scanner.hits("\n".join(lines).encode()))
    for guess in _guesses(lines, widths, lengths):
        if len(scanner.hits(guess.data)) > phrases and guess not in found:
            found.append(guess)
    return [one for one in found if one.parts]


def _bare_lines(data: bytes) -> list[str]:
    """It takes off a log collector's prefixes, and the indent that all lines share."""
    lines = [_without_collector(line) for line in plain(decode(data)).replace("\r\n", "\n").split("\n")]
    indent = min((len(line) - len(line.lstrip(" ")) for line in lines if line.strip()), default=0)
    return [line[indent:].removesuffix("\r") for line in lines]


def _line_lengths(lines: list[str]) -> Counter[int]:
    """Lines are counted by shape: eight ranks that print the same long line are no sign of wrapping."""
    shapes = {re.sub(r"\d", "0", line) for line in lines if "\r" not in line}
    return Counter(map(len, shapes))


def _guesses(lines: list[str], widths: list[int], lengths: Counter[int]) -> list[Unwrapped]:
    """It joins the lines at the two commonest widths, and between words at the longest."""
    commonest = sorted(widths, key=lambda width: (lengths[width], width), reverse=True)[:2]
    guesses = [_joined(lines, width, at_words=False) for width in commonest if lengths[width] > 1]
    return [*guesses, _joined(lines, max(widths), at_words=True)]


def _without_collector(line: str) -> str:
    found = _COLLECTOR.match(line)
    return line[found.end() :] if found else line


def _joined(lines: list[str], width: int, at_words: bool) -> Unwrapped:
    joined = list(lines)
    parts: dict[int, tuple[str, ...]] = {}
    first = 0
    for index in range(1, len(lines)):
        before, line = lines[index - 1], lines[index]
        if not _wraps(before, line, width, at_words) or not line.strip() or _FRESH_LINE.match(line):
            first = index
            continue
        lost_a_space = (at_words or len(before) < width) and not before.endswith(" ")
        if lost_a_space:
            joined[first] += " "
        joined[first] += line
        joined[index] = ""
        parts[first + 1] = (*parts.get(first + 1, (lines[first],)), line)
    return Unwrapped("\n".join(joined).encode(), parts)


def _wraps(before: str, line: str, width: int, at_words: bool) -> bool:
    """It tells whether `before` is so long that `line` may be its rest."""
    if at_words:
        return not line.startswith(" ") and len(before) <= width <= len(before.rstrip()) + len(line.split(" ")[0])
    # A copy drops the space that a line happened to end in.
    return len(before) == width or (len(before) == width - 1 and not line.startswith(" "))
