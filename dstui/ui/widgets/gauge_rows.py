"""This module draws gauges as rows of a table. A narrow one drops columns, and utilisation last."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, get_args

from textual.content import Content

from dstui.common import words
from dstui.common.text import one_line
from dstui.ui.widgets.chart import NEARLY_FULL, Cell, bar, colour_if_high, history_chart, joined, level
from dstui.views.snapshot import Activity, Gauge

Column = Literal["label", "memory", "bar", "history", "peak", "busy", "busy history", "heat", "power", "detail"]
Widths = dict[Column, int]  # each includes the space before its column

_ORDER: tuple[Column, ...] = get_args(Column)
_KEPT_LONGEST: tuple[Column, ...] = ("busy", "memory", "heat", "power", "history", "bar", "busy history", "peak")
# After a failure, how the memory got there matters more than heat and power.
_KEPT_AT_A_FAULT: tuple[Column, ...] = ("busy", "memory", "history", "bar", "peak", "heat", "power", "busy history")
_HEADINGS: dict[Column, str] = {"history": "history", "busy history": "history", "heat": "temp", "busy": "util"}
_LEAST_CHART = 7
_ROOM_FOR_THE_LIMIT = 72  # below this width, the history of utilisation needs the room
_ALARM = "bold reverse $warning"


def widths_for(gauges: Sequence[Gauge], width: int) -> Widths:
    read = [gauge for gauge in gauges if has_reading(gauge)]
    needed = _needed_widths(read, width)
    widths: Widths = {"label": max((len(gauge.label) + 1 for gauge in gauges), default=0)}
    order = list(_KEPT_AT_A_FAULT if any(gauge.blamed for gauge in gauges) else _KEPT_LONGEST)
    order.insert(2 if any(gauge.has_trouble for gauge in read) else 6, "detail")
    for column in order:
        if needed[column] and sum(widths.values()) + needed[column] <= width:
            widths[column] = needed[column]
    spare = width - sum(widths.values())
    if "bar" in widths:
        widths["bar"] += min(12, spare // 5)
    charts = [column for column in widths if column.endswith("history")]
    spare = width - sum(widths.values())
    for column in charts:
        widths[column] += spare // len(charts)
    return {column: widths[column] for column in _ORDER if column in widths}


def has_reading(gauge: Gauge) -> bool:
    return gauge.used is not None and bool(gauge.total)


def headings(widths: Widths) -> Content:
    names = _HEADINGS | {"memory": "memory ", "power": "power" if widths.get("power", 0) > 5 else "pwr"}
    cells = []
    for column, width in widths.items():
        name = names.get(column, "")
        cells.append(f" {name}".ljust(width) if column.endswith("history") else name.rjust(width))
    return Content.styled("".join(cells), "dim")


def row(gauge: Gauge, widths: Widths) -> Content:
    label = _label(gauge, widths["label"])
    if not has_reading(gauge):
        return Content.assemble(label, (f"  {one_line(gauge.detail)}", "dim"))
    cells = [_cell(gauge, column, width - 1) for column, width in widths.items() if column != "label"]
    return Content(" ").join([Content.assemble(label), *cells])


def stands_out(gauge: Gauge) -> bool:
    return gauge.activity.is_idle or gauge.activity.is_hot or gauge.has_trouble


def _needed_widths(gauges: Sequence[Gauge], width: int) -> Widths:
    """A column in which no gauge has a reading needs none. No width follows a reading, so that nothing jumps."""
    activities = [gauge.activity for gauge in gauges]
    has_cpu = any(gauge.activity.busy is not None and not gauge.is_gpu for gauge in gauges)
    has_limit = width >= _ROOM_FOR_THE_LIMIT and any(one.power_limit for one in activities)
    digits = 4 if any(max(one.watts or 0, one.power_limit or 0) > 999 for one in activities) else 3
    return {
        "memory": max((len(words.share(one.total or 0, one.total or 0, "/")) + 2 for one in gauges), default=0),
        "bar": 7,
        "history": max(_LEAST_CHART + 1, width // 4 if any(gauge.blamed for gauge in gauges) else 0),
        "peak": 11,
        "busy": (9 if has_cpu else 5) if any(one.busy is not None for one in activities) else 0,
        "busy history": _LEAST_CHART + 1 if any(one.history for one in activities) else 0,
        "heat": 6 if any(one.celsius is not None for one in activities) else 0,
        "power": (2 * digits + 3 if has_limit else digits + 2)
        if any(one.watts is not None for one in activities)
        else 0,
        "detail": max((len(gauge.detail) + 1 for gauge in gauges if gauge.detail), default=0),
    }


def _label(gauge: Gauge, width: int) -> Cell:
    if gauge.blamed:
        return f"▶{gauge.label}".ljust(width), "bold $error"
    if stands_out(gauge):
        return f"!{gauge.label}".ljust(width), "bold $warning"
    return f" {gauge.label}".ljust(width), "bold"


def _cell(gauge: Gauge, column: Column, width: int) -> Content:
    match column:
        case "bar":
            return bar(gauge.fraction, width, gauge.others / (gauge.total or 1))
        case "history":
            return history_chart(gauge, width)
        case "busy history":
            return chart_of_means(gauge.activity.history, 100, width)
        case "peak":
            peak = words.amount(gauge.peak or gauge.used or 0, words.unit_for(gauge.total or 0)[0])
            return Content.styled(f"peak {peak}".ljust(width), "dim")
        case "detail":
            return Content.styled(one_line(gauge.detail).ljust(width), "$warning" if gauge.has_trouble else "dim")
    text, style = _number(gauge, column, width)
    return _right_aligned(text, style, width)


@lru_cache(maxsize=512)
def _right_aligned(text: str, style: str, width: int) -> Content:
    return Content.assemble(" " * (width - len(text)), (text, style))


def _number(gauge: Gauge, column: Column, width: int) -> Cell:
    activity = gauge.activity
    if column == "memory":
        alarm = "!" if gauge.fraction >= NEARLY_FULL else " "
        return words.share(gauge.used or 0, gauge.total or 0, "/") + alarm, colour_if_high(gauge.fraction)
    if not gauge.is_gpu:
        return (f"CPU {activity.busy:>3}%" if column == "busy" and activity.busy is not None else ""), ""
    if column == "busy":
        return ("idle", _ALARM) if activity.is_idle else (_with_unit(activity.busy, "%"), "")
    if column == "heat":
        text = _with_unit(activity.celsius, "°C")
        return (f"!{text}"[-width:], _ALARM) if activity.is_hot else (text, "")
    return _power(activity, width), ""


def _with_unit(value: int | None, unit: str) -> str:
    return "-" if value is None else f"{value}{unit}"


def _power(activity: Activity, width: int) -> str:
    with_limit = f"{activity.watts}/{activity.power_limit}W"
    if activity.watts is not None and activity.power_limit and len(with_limit) <= width:
        return with_limit
    return _with_unit(activity.watts, "W")


def chart_of_means(history: Sequence[int | None], top: int, width: int) -> Content:
    """Each cell shows the mean of its stretch of time. A full cell stops short of the row above."""
    count = min(width, len(history))
    cells = []
    for cell in range(count):
        stretch = history[cell * len(history) // count : (cell + 1) * len(history) // count]
        known = [mean for mean in stretch if mean is not None]
        cells.append((level(sum(known) / len(known) / top * 6 / 8) if known else " ", "$accent"))
    return joined([*cells, (" " * (width - count), "")])
