"""Undo the hard wrapping of a log that was copied from a terminal or a notebook."""

import re
from collections import Counter

from dstui.common.frozen import frozen
from dstui.common.text import decode, plain
from dstui.logs.scanner import Scanner

_NARROWEST, _WIDEST = 40, 400
_COLLECTOR = re.compile(r"(?:\d{4}-\d\d-\d\dT[\d:.]{8,20}Z |[\w.-]{1,63}[-_]\d{1,4} +\| )?")
_FRESH_LINE = re.compile(
    r'^(?:\S{1,60}: )?(?: *Traceback \(most| {2,3}File "|\[(?:rank|default)\d+\]:|\[\d{4}-\d\d-\d\d |[IWE]\d{4} \d\d:'
    r"|(?:[a-z_]\w*\.)*[A-Z]\w+(?:Error|Exception)(?::|$)|During handling|[│╭╰]|  (?:time|host|rank|exitcode) +:)"
)


@frozen
class Unwrapped:
    data: bytes  # a joined line stands at its first line's number, with empty lines after it
    parts: dict[int, tuple[str, ...]]  # by line number, the lines that were joined


def unwrappings(data: bytes, scanner: Scanner) -> list[Unwrapped]:
    """The ways in which the text may have been wrapped: at its longest line's width, or at one that mends a phrase."""
    lines = [_without_collector(line) for line in plain(decode(data)).replace("\r\n", "\n").split("\n")]
    indent = min((len(line) - len(line.lstrip(" ")) for line in lines if line.strip()), default=0)
    lines = [line[indent:].removesuffix("\r") for line in lines]
    # Counted by shape: eight ranks that print the same long line are no sign of wrapping.
    lengths = Counter(len(shape) for shape in {re.sub(r"\d", "0", line) for line in lines if "\r" not in line})
    widths = sorted((width for width in lengths if _NARROWEST <= width <= _WIDEST), key=lambda w: (-lengths[w], -w))
    if not widths:
        return []
    longest = max(widths)
    found = [_joined(lines, longest, at_words=False)] if longest == max(lengths) else []
    others = [_joined(lines, width, at_words=False) for width in widths[:2] if lengths[width] > 1]
    phrases = len(scanner.hits("\n".join(lines).encode()))
    found += [one for one in [*others, _joined(lines, longest, at_words=True)] if len(scanner.hits(one.data)) > phrases]
    return [one for index, one in enumerate(found) if one.parts and one not in found[:index]]


def _without_collector(line: str) -> str:
    found = _COLLECTOR.match(line)
    return line[found.end() :] if found else line


def _joined(lines: list[str], width: int, at_words: bool) -> Unwrapped:
    joined = list(lines)
    parts: dict[int, tuple[str, ...]] = {}
    first = 0
    for index in range(1, len(lines)):
        before, line = lines[index - 1], lines[index]
        if at_words:
            wraps = not line.startswith(" ") and len(before) <= width <= len(before.rstrip()) + len(line.split(" ")[0])
        else:
            # A copy drops the space that a line happened to end in.
            wraps = len(before) == width or (len(before) == width - 1 and not line.startswith(" "))
        if not wraps or not line.strip() or _FRESH_LINE.match(line):
            first = index
            continue
        gap = " " * (len(before) < width or at_words) * (not before.endswith(" "))
        joined[first], joined[index] = joined[first] + gap + line, ""
        parts[first + 1] = (*parts.get(first + 1, (lines[first],)), line)
    return Unwrapped("\n".join(joined).encode(), parts)
