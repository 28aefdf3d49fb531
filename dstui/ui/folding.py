"""This module decides how much of each fix the diagnosis pane shows, so that all their titles are in sight."""

from collections.abc import Sequence
from textwrap import wrap
from typing import NamedTuple

from dstui.report.paragraphs import Paragraph

Block = Sequence[Paragraph]
_TITLE = 1  # paragraphs


class Shown(NamedTuple):
    paragraphs: int
    is_clipped: bool = False  # each to one row


class Folding(NamedTuple):
    fixes: list[Shown]
    gaps: int  # so many of the fixes have an empty row above them


def fold_fixes(fixes: Sequence[Block], width: int, room: int, below: int) -> Folding:
    """It returns the fullest form that fits. The later fixes unfold only if the rows `below` them fit too."""
    whole = Folding([Shown(len(block)) for block in fixes], gaps=len(fixes))
    if _height(fixes, whole, width) + below < room:
        return whole
    first, later = fixes[0], len(fixes) - 1
    if not later and not below:  # it pushes nothing out of sight
        return whole._replace(gaps=0)
    command = _TITLE + sum(paragraph.style == "command" for paragraph in first)
    titles, clipped_titles = [Shown(_TITLE)] * later, [Shown(_TITLE, is_clipped=True)] * later
    forms = [
        Folding([Shown(len(first)), *titles], gaps=2),
        Folding([Shown(len(first)), *clipped_titles], gaps=1),
        Folding([Shown(command), *titles], gaps=1),
        Folding([Shown(command), *clipped_titles], gaps=0),
        Folding([Shown(min(command, 2), is_clipped=True), *clipped_titles], gaps=0),
        Folding([Shown(_TITLE, is_clipped=True), *clipped_titles], gaps=0),
    ]
    return next((form for form in forms if _height(fixes, form, width) <= room), forms[-1])


def _height(fixes: Sequence[Block], folding: Folding, width: int) -> int:
    rows = min(folding.gaps, len(fixes))
    for block, shown in zip(fixes, folding.fixes, strict=True):
        rows += shown.paragraphs if shown.is_clipped else rows_of(block[: shown.paragraphs], width)
    return rows


def rows_of(block: Block, width: int) -> int:
    return sum(_rows_of_one(paragraph, max(1, width - indent_of(paragraph))) for paragraph in block)


def _rows_of_one(paragraph: Paragraph, width: int) -> int:
    if paragraph.style == "table":
        return 1
    text = paragraph.label + paragraph.text
    if width == 1:  # before the first layout, where wrapping letter by letter would delay the first screen
        return max(1, len(text))
    return max(1, len(wrap(text, width, break_on_hyphens=False)))


def indent_of(paragraph: Paragraph) -> int:
    return min(3, max(0, paragraph.indent - 2))
