"""Share the terminal among the panes. A failure's diagnosis comes first, then the gauges, the ranks and the log."""

from dstui.common.frozen import frozen

_BORDER, _LEAST_CHARTS = 2, 7
BESIDE, THREE_COLUMNS = 104, 170


@frozen
class Needs:
    """In rows, without borders."""

    gauges: int = 0
    gauges_in_two_columns: int = 0
    curves: int = 0
    table: int = 0  # of the ranks, at full width
    grid: int = 0
    tall_table: int = 0  # in one column


@frozen
class Arrangement:
    """Heights include the borders. A pane of height 0 is hidden."""

    top: int  # the gauges, and what stands beside them
    charts_beside: bool
    ranks_beside: bool
    ranks: int  # below them
    diagnosis: int
    log: int
    wide: bool  # the diagnosis and the log stand side by side


def arrange(width: int, height: int, needs: Needs, diagnosis_open: bool) -> Arrangement:
    wide, charts = width >= THREE_COLUMNS, width >= BESIDE and needs.curves > 0
    beside = needs.table > 0 and (wide or (width >= BESIDE and not charts)) and bool(needs.gauges or charts)
    below = max(height * 3 // 5, 11) if diagnosis_open and not wide else max(height // 3, 4)
    room = max(0, height - below)
    grid = needs.grid + _BORDER if needs.table and not beside else 0
    grid = min(grid, 6) if room >= 9 or not needs.gauges else 0
    extra = 0 if charts else needs.curves
    least = max(_LEAST_CHARTS * charts, min(needs.tall_table, 9) * beside)
    sizes = [
        needs.gauges + extra,
        needs.gauges,
        needs.gauges_in_two_columns + extra,
        needs.gauges_in_two_columns,
        4 + extra,
    ]
    fitting = [size for size in sizes if size <= needs.gauges + extra and size + _BORDER + grid <= room]
    top = min(max(fitting[0] if fitting else min(needs.gauges, 4), least) + _BORDER, room - grid)
    top = top if top > _BORDER and (needs.gauges or needs.curves) else 0
    ranks = (
        needs.table + _BORDER
        if grid and needs.table <= 9 and top + needs.table + _BORDER <= room
        else min(grid, room - top)
    )
    ranks = ranks if ranks > _BORDER else 0
    left = height - top - ranks
    if wide or not diagnosis_open:
        return Arrangement(top, charts, beside, ranks, left * diagnosis_open, left, wide)
    log = left * 2 // 5 if left >= 18 else 0
    return Arrangement(top, charts, beside, ranks, left - log, log, wide)


def height_of_hosts(rows: int, room: int, diagnosis_open: bool) -> int:
    """They come before the gauges, but not before a diagnosis, whose headline names the host."""
    rows = min(rows, max(2, room // 6), room - (13 if diagnosis_open else 6))
    return rows + _BORDER if rows > 0 else 0
