"""This module finds where a log's line breaks into rows."""

from collections.abc import Iterable
from functools import lru_cache

from rich.cells import cell_len, chop_cells

from dstui.common.text import one_line


@lru_cache(maxsize=2048)
def wrap_offsets(text: str, width: int) -> tuple[int, ...]:
    """A row ends after a space, if one is near."""
    offsets = []
    start = 0
    while cell_len(rest := text[start : start + 2 * width]) > width:
        row = rest[:width] if rest.isascii() else chop_cells(rest, width)[0]
        space = row.rfind(" ", max(0, len(row) - 20))
        start += space + 1 if space >= 0 else max(1, len(row))
        offsets.append(start)
    return tuple(offsets)


def notice_rows(notices: Iterable[str], width: int) -> str:
    """Each takes one row. A cut in the middle of a number would show another number."""
    rows = []
    for notice in map(one_line, notices):
        text = notice if len(notice) + 2 <= width else notice.removeprefix("Warning: ")
        rows.append(whole_words(f"! {text}", width))
    return "\n".join(rows)


def whole_words(text: str, width: int) -> str:
    """It shortens a line so that it does not end in half a word."""
    if len(text) <= width:
        return text
    return text[: max(0, width - 1)].rpartition(" ")[0].rstrip(" ·,:") + " …"
