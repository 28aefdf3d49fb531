"""The panes share the terminal. A failure's diagnosis comes first, then the gauges, the ranks and the log."""

from dataclasses import replace

from dstui.common.frozen import frozen

_BORDER = 2
_LEAST_CHARTS, _MOST_CHARTS = 7, 14
_LEAST_CHARTS_BELOW, FRAMED_CHARTS = 4, 7  # rows; lower charts go without a border
_TALL = 36  # from this height on, the ranks stand below the gauges and the charts, which get their width
# From these widths on, two or three panes stand side by side.
BESIDE = 104
THREE_COLUMNS = 170


@frozen
class Needs:
    """These are the rows that the panes would fill, without their borders."""

    gauges: int = 0
    gauges_in_two_columns: int = 0
    curves: int = 0
    table: int = 0  # of the ranks, at full width
    grid: int = 0
    tall_table: int = 0  # in one column
    headings: int = 0  # above the gauges
    ranks_fit_one_row: bool = False  # they are few, or all is well
    rates: int = 0


@frozen
class Arrangement:
    """Heights include the borders. A pane of height 0 is hidden."""

    top: int  # the gauges, and what stands beside them
    charts_beside: bool
    ranks_beside: bool
    ranks: int  # below them; a single row has no border
    diagnosis: int
    log: int
    wide: bool  # the diagnosis and the log stand side by side
    charts_below: int = 0  # the gauges, where they cannot stand beside them


def arrange(width: int, height: int, needs: Needs, diagnosis_open: bool) -> Arrangement:
    wide = width >= THREE_COLUMNS
    charts_beside = width >= BESIDE and needs.curves > 0
    ranks_beside = _ranks_fit_beside(width, height, needs, charts_beside)
    stacked = diagnosis_open and not wide  # the diagnosis stands above the log
    least_bottom = max(height * 3 // 5, 11) if stacked else max(height // 3, 4)
    room = max(0, height - least_bottom)
    charts = max(_LEAST_CHARTS, min(_MOST_CHARTS, height * 3 // 10))
    grid = 0 if ranks_beside else _height_of_grid(needs, room)
    charts_below = 0 if charts_beside or stacked else _height_of_charts_below(needs, room - grid, charts)
    if charts_below:
        needs, room = replace(needs, curves=0), room - charts_below
    top = _height_of_top(needs, room - grid, charts if charts_beside else 0, ranks_beside)
    ranks = _height_of_ranks(needs, room - top, grid)
    if top and not diagnosis_open:
        top += _rows_for_rates(needs, top, charts_beside, spare=room - top - ranks)
    bottom = height - top - charts_below - ranks
    if stacked:
        log = bottom * 2 // 5 if bottom >= 18 else 0
        diagnosis = bottom - log
    else:
        log = bottom
        diagnosis = bottom if diagnosis_open else 0
    return Arrangement(top, charts_beside, ranks_beside, ranks, diagnosis, log, wide, charts_below)


def arrange_zoomed(height: int, diagnosis_open: bool) -> Arrangement:
    diagnosis = height if diagnosis_open else 0
    return Arrangement(
        top=0, charts_beside=False, ranks_beside=False, ranks=0, diagnosis=diagnosis, log=height - diagnosis, wide=False
    )


def _ranks_fit_beside(width: int, height: int, needs: Needs, charts_beside: bool) -> bool:
    if not needs.table:
        return False
    if charts_beside:
        return width >= THREE_COLUMNS and height < _TALL
    return width >= BESIDE and needs.gauges > 0


def _height_of_grid(needs: Needs, room: int) -> int:
    """The grid of ranks is given its rows before the gauges, unless too few would be left for them."""
    if needs.table and needs.ranks_fit_one_row and room >= (7 if needs.gauges else 1):
        return 1
    if not needs.table or (needs.gauges and room < 9):
        return 0
    return min(needs.grid + _BORDER, 6)


def _height_of_charts_below(needs: Needs, room: int, wanted: int) -> int:
    """Every GPU keeps its place. Where too little is left, each curve takes one row among the gauges."""
    spare = room - (needs.gauges_in_two_columns + _BORDER if needs.gauges else 0)
    return min(spare, wanted) if needs.curves and spare >= _LEAST_CHARTS_BELOW else 0


def _height_of_top(needs: Needs, room: int, charts: int, ranks_beside: bool) -> int:
    """`charts` is the rows that the charts beside the gauges want."""
    if not needs.gauges and not needs.curves:
        return 0
    if charts:
        rows = max(_rows_of_gauges(needs, 0, room - _BORDER), charts)
    else:
        rows = _rows_of_gauges(needs, needs.curves, room - _BORDER)
    if ranks_beside:
        rows = max(rows, min(needs.tall_table, 9))
    height = min(rows + _BORDER, room)
    return height if height > _BORDER else 0


def _rows_of_gauges(needs: Needs, curves: int, room: int) -> int:
    """It returns the rows of the most detailed form that fits. Each curve takes a row below the gauges."""
    whole = needs.gauges + curves
    in_two_columns = needs.gauges_in_two_columns
    with_headings = whole + needs.headings
    for rows in (with_headings, whole, in_two_columns + curves, needs.gauges, in_two_columns, 4 + curves):
        if rows <= min(with_headings, room):
            return rows
    return min(needs.gauges, 4)


def _rows_for_rates(needs: Needs, top: int, charts_beside: bool, spare: int) -> int:
    """The rates get rows only when every other pane has what it needs."""
    curves = 0 if charts_beside else needs.curves
    lacking = needs.gauges + needs.headings + curves + needs.rates + _BORDER - top
    return lacking if needs.rates and 0 < lacking <= spare else 0


def _height_of_ranks(needs: Needs, room: int, grid: int) -> int:
    """A short table that fits takes the place of the grid."""
    if grid and needs.table <= 9 and needs.table + _BORDER <= room:
        return needs.table + _BORDER
    if grid == 1:
        return 1
    height = min(grid, room)
    return height if height > _BORDER else 0


def height_of_hosts(rows: int, room: int, diagnosis_open: bool) -> int:
    """The hosts come before the gauges, but not before a diagnosis, whose headline names the host."""
    rows = min(rows, max(2, room // 6), room - (13 if diagnosis_open else 6))
    return rows + _BORDER if rows > 0 else 0
