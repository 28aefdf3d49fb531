"""The table of ranks."""

from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from dstui.model import words
from dstui.model.snapshot import RankRow
from dstui.parse.text import one_line

_COLUMNS = ("rank", "host", "pid", "GPU", "memory", "CPU", "state")
_DROPPED_FIRST = ("CPU", "host", "GPU", "pid")
_MARKS = {"failed": ("▶", "bold $background on $error"), "suspect": ("?", "bold $warning")}


class RanksPane(VerticalScroll):
    BORDER_TITLE = "Ranks"

    def __init__(self, classes: str) -> None:
        super().__init__(classes=classes)
        self._body = Static()
        self._shown: tuple[RankRow, ...] = ()

    @property
    def rows(self) -> int:
        return len(self._shown)

    @property
    def wanted_width(self) -> int:
        """With slack, so that the pane does not jump with every digit."""
        needed = sum(width + 1 for width in _widths(self._shown).values()) + 4
        return min(-(-needed // 4) * 4, self.app.size.width * 9 // 20)

    def compose(self) -> ComposeResult:
        yield self._body

    def on_resize(self) -> None:
        self._draw()

    def show(self, ranks: tuple[RankRow, ...]) -> None:
        if ranks != self._shown:
            self._shown = ranks
            self._draw()

    def _draw(self) -> None:
        widths = _widths(self._shown)
        for column in _DROPPED_FIRST:
            if sum(width + 1 for width in widths.values()) + 1 > self.size.width:
                del widths[column]
        rows = list(self._shown)
        if cut := len(rows) >= self.size.height:  # the one that matters goes first
            rows.sort(key=lambda row: row.mark not in _MARKS)
        running = sum(row.mark == "running" for row in rows)
        self.border_subtitle = f"{running} of {len(rows)} running" if cut else ""
        lines = [Content.styled(" " + _joined(dict(zip(_COLUMNS, _COLUMNS, strict=True)), widths), "dim")]
        for row in rows:
            glyph, style = _MARKS.get(row.mark, (" ", ""))
            lines.append(Content.styled((glyph + _joined(_cells(row), widths)).ljust(self.size.width - 1), style))
        self._body.update(Content("\n").join(lines))


def _cells(row: RankRow) -> dict[str, str]:
    memory = None if row.memory is None else words.size(row.memory)
    host = row.host and words.shortened(one_line(row.host), 16)
    values = (row.rank, host, row.pid, row.gpu, memory, None if row.cpu is None else f"{row.cpu}%", row.state or None)
    return {column: "-" if value is None else str(value) for column, value in zip(_COLUMNS, values, strict=True)}


def _widths(rows: tuple[RankRow, ...]) -> dict[str, int]:
    cells = [_cells(row) for row in rows]
    return {column: max([len(column), *(len(row[column]) for row in cells)]) for column in _COLUMNS}


def _joined(cells: dict[str, str], widths: dict[str, int]) -> str:
    left = ("host", "state")
    return " ".join(cells[name].ljust(w) if name in left else cells[name].rjust(w) for name, w in widths.items())
