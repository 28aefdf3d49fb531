"""Textual writes a changed row of a pane whole, with its borders and colours. This module writes what differs."""

import re
from collections.abc import Iterator
from itertools import groupby

from rich.console import Console
from rich.segment import Segment
from textual._compositor import ChopsUpdate
from textual.strip import Strip

Placed = dict[int, Segment]  # by the column in which each starts
_ODD_LETTER = re.compile("[^ -~°·…†»─-▟▶●◆○■▷✕⠀-⣿]")  # none of ASCII, or of those that dstui draws with


class Written:
    """It remembers what the terminal shows. Textual cuts each row into chops at the edges of the widgets."""

    def __init__(self) -> None:
        self._rows: dict[int, tuple[list[int], dict[int, Placed]]] = {}  # the ends of the chops, and each by its start

    def forget(self) -> None:
        self._rows.clear()

    def changes(self, update: ChopsUpdate) -> Iterator[tuple[int, int, list[Segment]]]:
        """It yields runs of segments with their column and row, and takes them as written."""
        for y, left, right in update.spans:
            ends = update.chop_ends[y]
            if y not in self._rows or self._rows[y][0] != ends:
                self._rows[y] = ends, {}
            chops = self._rows[y][1]
            for end, (start, strip) in zip(ends, update.chops[y].items(), strict=True):
                if strip is not None and start < right and end > left:
                    before, chops[start] = chops.get(start, {}), _placed(strip, start)
                    runs = _runs_that_differ(before, chops[start]) if chops[start] else [(start, list(strip))]
                    for x, run in runs:
                        yield x, y, run


class Changes(ChopsUpdate):
    def __init__(self, update: ChopsUpdate, written: Written) -> None:
        super().__init__(update.chops, update.spans, update.chop_ends)
        self._written = written

    def render_segments(self, console: Console) -> str:
        runs = self._written.changes(self)
        return "".join(f"\x1b[{y + 1};{x + 1}H{Strip(run).render(console)}" for x, y, run in runs)


def _placed(strip: Strip, x: int) -> Placed:
    """Terminals disagree on the width of a job's odd letters. A chop with one gets no places, and is written whole."""
    if _ODD_LETTER.search(strip.text):
        return {}
    placed = {}
    for segment in strip:
        placed[x] = segment
        x += len(segment.text)
    return placed


def _runs_that_differ(before: Placed, now: Placed) -> Iterator[tuple[int, list[Segment]]]:
    for is_same, places in groupby(now, lambda x: before.get(x) == now[x]):
        if not is_same:
            run = list(places)
            yield run[0], [now[x] for x in run]
