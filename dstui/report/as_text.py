"""The diagnosis as plain text for the scrollback."""

import textwrap

from dstui.report.paragraphs import Paragraph

_COLOURS = {"headline": "1", "title": "1", "command": "36", "quote": "2", "removed": "31", "added": "32"}


def to_text(blocks: list[list[Paragraph]], width: int = 120, colour: bool = False) -> str:
    return "\n\n".join("\n".join(_laid_out(one, width, colour) for one in block) for block in blocks if block)


def _laid_out(paragraph: Paragraph, width: int, colour: bool) -> str:
    first = " " * paragraph.indent + paragraph.label
    if paragraph.style in (
        "command",
        "headline",
        "removed",
        "added",
        "table",
    ):  # one line each, to be pasted or found with grep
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
    code = _COLOURS.get(paragraph.style) if colour else None
    return f"\x1b[{code}m{text}\x1b[0m" if code else text
