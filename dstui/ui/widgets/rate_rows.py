"""This module draws a host's rates into the rows that the gauges leave."""

from collections.abc import Sequence
from math import ceil

from textual.content import Content

from dstui.common.words import MIB
from dstui.ui.widgets.gauge_rows import chart_of_means
from dstui.views.snapshot import RateRow

_NARROWEST = 33  # columns of one rate
_LABEL, _TEXT = 12, 25
_LEAST_CHART = 7
_QUIET = 10 * MIB  # a second; a chart's top is no lower, so that a trickle looks flat


def rows_needed(count: int, width: int) -> int:
    return ceil(count / max(1, width // _NARROWEST))


def rate_rows(rates: Sequence[RateRow], width: int, height: int) -> list[Content]:
    """They stand in as few columns as the rows allow. Where not all fit, none is shown."""
    if not rates or rows_needed(len(rates), width) > height:
        return []
    columns = ceil(len(rates) / height)
    cells = [_cell(rate, width // columns) for rate in rates]
    return [Content("").join(cells[start : start + columns]) for start in range(0, len(cells), columns)]


def _cell(rate: RateRow, width: int) -> Content:
    room = width - _LABEL - _TEXT - 1
    if room < _LEAST_CHART:
        cell = Content.assemble((f" {rate.label} ", "bold"), rate.text)
    else:
        top = max([_QUIET, *(mean or 0 for mean in rate.history)])
        chart = chart_of_means(rate.history, top, room)
        cell = Content.assemble((f" {rate.label}".ljust(_LABEL), "bold"), rate.text.ljust(_TEXT), " ", chart)
    return cell.truncate(width, ellipsis=True, pad=True)
