"""Where a log's line breaks into rows."""

from functools import lru_cache

from rich.cells import cell_len, chop_cells


@lru_cache(maxsize=2048)
def cuts_of(bare: str, width: int) -> tuple[int, ...]:
    """After a space, if one is near."""
    cuts = [0]
    while cell_len(rest := bare[cuts[-1] : cuts[-1] + 2 * width]) > width:
        row = rest[:width] if rest.isascii() else chop_cells(rest, width)[0]
        cuts.append(cuts[-1] + (row.rfind(" ", max(0, len(row) - 20)) + 1 or len(row) or 1))
    return tuple(cuts[1:])
