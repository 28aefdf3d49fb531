"""This pane gives each host a row where they fit, and otherwise shows the odd ones over a grid of all."""

from collections.abc import Sequence
from math import ceil

from textual.content import Content

from dstui.common import words
from dstui.common.text import one_line
from dstui.ui.widgets.canvas import Canvas
from dstui.ui.widgets.chart import Cell, Part, bar, colour_for, colour_if_high, joined, level
from dstui.ui.widgets.ranks import GROUP, MARKS, in_groups
from dstui.views.snapshot import Gauge, HostRow

_MOST_ROWS = 6
_MOST_ODD = 3


class HostsPane(Canvas):
    def __init__(self, classes: str) -> None:
        super().__init__(classes=classes)
        self._hosts: tuple[HostRow, ...] = ()

    def wanted_rows(self, width: int) -> int:
        if len(self._hosts) <= _MOST_ROWS:
            return len(self._hosts)
        odd = min(_MOST_ODD, sum(host.mark in MARKS for host in self._hosts))
        return max(1, odd) + min(3, ceil(len(self._hosts) / _per_row(width)))

    def show(self, hosts: tuple[HostRow, ...]) -> None:
        self.set_titles(f"Hosts ({len(hosts)})", "H opens one")
        self._hosts = hosts
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        hosts = self._hosts
        if len(hosts) <= height:
            return host_lines(hosts, width)
        grid = min(height - 1, ceil(len(hosts) / _per_row(width)))
        first = sorted(hosts, key=_odd_then_opened)
        return [*host_lines(first[: height - grid], width), *_grid(hosts, width, grid)]


def _odd_then_opened(host: HostRow) -> int:
    if host.mark in MARKS:
        return 0
    return 1 if host.is_shown else 2


def host_lines(hosts: Sequence[HostRow], width: int) -> list[Content]:
    names = [words.shortened(one_line(host.name), max(10, width // 4)) for host in hosts]
    name_width = max(map(len, names), default=0)
    ranks_width = max((len(host.ranks) for host in hosts), default=0)
    lines = []
    for host, name in zip(hosts, names, strict=True):
        parts: list[Part] = [_marked_name(host, name.ljust(name_width)), "  "]
        if width >= 70 and ranks_width:
            parts.append(f"{host.ranks:<{ranks_width}}  ")
        if host.worst:
            parts += _gauge_parts(host.worst, width)
        state_style = MARKS[host.mark].style.replace("reverse ", "") if host.mark in MARKS else "dim"
        lines.append(Content.assemble(*parts, (one_line(host.state), state_style)))
    return lines


def _marked_name(host: HostRow, name: str) -> Cell:
    if look := MARKS.get(host.mark):
        return look.in_table + name, look.style
    if host.is_shown:
        return f">{name}", "bold"
    return f" {name}", ""


def _gauge_parts(gauge: Gauge, width: int) -> list[Part]:
    parts: list[Part] = [(f"{gauge.label:<6}{gauge.fraction:>5.0%} ", colour_if_high(gauge.fraction))]
    if width >= 60:
        parts += [bar(gauge.fraction, min(20, width // 8)), " "]
    if width >= 100:
        parts.append(f"{words.share(gauge.used or 0, gauge.total or 0, '/'):>15}  ")
    return parts


def _per_row(width: int) -> int:
    return max(1, (width - 1) // (GROUP + 1)) * GROUP


def _grid(hosts: Sequence[HostRow], width: int, height: int) -> list[Content]:
    per_row = _per_row(width)
    cells = [_cell(host) for host in hosts[: height * per_row]]
    return [joined(in_groups(cells[start : start + per_row])) for start in range(0, len(cells), per_row)]


def _cell(host: HostRow) -> Cell:
    """A cell is as high as its host's fullest gauge."""
    if look := MARKS.get(host.mark):
        return look.in_grid, look.style
    if host.mark != "running":
        return "○", "dim"
    fraction = host.worst.fraction if host.worst else 0
    return level(fraction), colour_for(fraction)
