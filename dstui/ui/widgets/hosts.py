"""The hosts of a job on several: a row for each where they fit, and otherwise the odd ones over a cell for each."""

from collections.abc import Sequence

from textual.content import Content

from dstui.common import words
from dstui.common.text import one_line
from dstui.ui.widgets.canvas import Canvas
from dstui.ui.widgets.chart import bar, colour_for, joined, level
from dstui.ui.widgets.ranks import MARKS
from dstui.views.snapshot import HostRow

_MOST_ROWS, _MOST_ODD, _GROUP = 6, 3, 8


class HostsPane(Canvas):
    def __init__(self, classes: str) -> None:
        super().__init__(classes=classes)
        self._hosts: tuple[HostRow, ...] = ()

    def wanted_rows(self, width: int) -> int:
        if len(self._hosts) <= _MOST_ROWS:
            return len(self._hosts)
        odd = min(_MOST_ODD, sum(host.mark in MARKS for host in self._hosts))
        return max(1, odd) + min(3, -(-len(self._hosts) // _per_row(width)))

    def show(self, hosts: tuple[HostRow, ...]) -> None:
        self.set_titles(f"Hosts ({len(hosts)})", "H opens one")
        self._hosts = hosts
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        hosts = self._hosts
        if len(hosts) <= height:
            return host_lines(hosts, width)
        grid = min(height - 1, -(-len(hosts) // _per_row(width)))
        first = sorted(hosts, key=lambda host: (host.mark not in MARKS, host.mark not in MARKS and not host.is_shown))
        return [*host_lines(first[: height - grid], width), *_grid(hosts, width, grid)]


def host_lines(hosts: Sequence[HostRow], width: int) -> list[Content]:
    names = [words.shortened(one_line(host.name), max(10, width // 4)) for host in hosts]
    name_width, ranks_width = max(map(len, names), default=0), max((len(host.ranks) for host in hosts), default=0)
    lines = []
    for host, name in zip(hosts, names, strict=True):
        glyph, _, style = MARKS.get(host.mark, (">" if host.is_shown else " ", "", "bold" if host.is_shown else ""))
        parts: list[Content | str | tuple[str, str]] = [(f"{glyph}{name:<{name_width}}", style), "  "]
        parts += [f"{host.ranks:<{ranks_width}}  "] * (width >= 70 and ranks_width > 0)
        if gauge := host.worst:
            parts.append(
                (f"{gauge.label:<6}{gauge.fraction:>5.0%} ", colour_for(gauge.fraction) * (gauge.fraction >= 0.8))
            )
            parts += [bar(gauge.fraction, min(20, width // 8)), " "] * (width >= 60)
            parts += [f"{words.share(gauge.used or 0, gauge.total or 0, '/'):>15}  "] * (width >= 100)
        state = one_line(host.state)
        lines.append(Content.assemble(*parts, (state, style.replace("reverse ", "") if host.mark in MARKS else "dim")))
    return lines


def _per_row(width: int) -> int:
    return max(1, (width - 1) // (_GROUP + 1)) * _GROUP


def _grid(hosts: Sequence[HostRow], width: int, height: int) -> list[Content]:
    """A cell is as high as its host's fullest gauge."""
    rows = []
    for start in range(0, min(len(hosts), height * _per_row(width)), _per_row(width)):
        cells = []
        for index, host in enumerate(hosts[start : start + _per_row(width)]):
            fraction = host.worst.fraction if host.worst else 0
            cell = (level(fraction), colour_for(fraction)) if host.mark == "running" else ("○", "dim")
            cells += [(" ", "")] * (index % _GROUP == 0) + [MARKS[host.mark][1:] if host.mark in MARKS else cell]
        rows.append(joined(cells))
    return rows
