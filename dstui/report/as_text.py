"""This module writes the diagnosis as plain text for the scrollback."""

import textwrap

from dstui.report.paragraphs import Paragraph, Style

# These stay on one line each, to be pasted or found with grep.
_UNWRAPPED: tuple[Style, ...] = ("command", "headline", "removed", "added", "table")
_COLOURS: dict[Style, str] = {
    "headline": "1",
    "title": "1",
    "command": "36",
    "quote": "2",
    "removed": "31",
    "added": "32",
}


def to_text(blocks: list[list[Paragraph]], width: int = 120, colour: bool = False) -> str:
    return "\n\n".join("\n".join(_laid_out(one, width, colour) for one in block) for block in blocks if block)


def _laid_out(paragraph: Paragraph, width: int, colour: bool) -> str:
    first = " " * paragraph.indent + paragraph.label
    if paragraph.style in _UNWRAPPED:
        text = first + paragraph.text
    else:
        text = textwrap.fill(
            paragraph.text,
            max(width, 40),
            initial_indent=first,
            subsequent_indent=" " * len(first),
            break_on_hyphens=False,
            break_long_words=False,
        )
    if colour and paragraph.style in _COLOURS:
        return f"\x1b[{_COLOURS[paragraph.style]}m{text}\x1b[0m"
    return text
