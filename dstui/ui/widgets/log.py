"""The tail of the logs, wrapped. Only the visible rows are rendered."""

import os
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate
from typing import ClassVar

from rich.cells import cell_len, chop_cells
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.content import Content
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from dstui.model.snapshot import LogLine
from dstui.parse.text import one_line, plain

_LONGEST_LABEL = 18


class LogPane(ScrollView, can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"log--marked", "log--moment", "log--label"}
    DEFAULT_CSS = """
    LogPane { overflow-y: scroll; }
    LogPane > .log--marked { background: $error 22%; }
    LogPane > .log--moment { background: $error; color: $background; text-style: bold; }
    LogPane > .log--label { color: $foreground 50%; }
    """

    def __init__(self, classes: str) -> None:
        super().__init__(classes=classes)
        self._lines: tuple[LogLine, ...] = ()
        self._starts = [0]  # each line's first row
        self._labels: dict[str, str] = {}
        self._gutter = 1
        self._mode = "follow"  # or "failure", or "free" once the user has scrolled
        self._placing = False

    def on_resize(self) -> None:
        self._lay_out(self._lines)

    def show(self, lines: tuple[LogLine, ...]) -> None:
        if lines == self._lines:
            return
        if _moment_in(lines) is not None and _moment_in(self._lines) is None:
            self._mode = "failure"
        self._lay_out(lines)

    def follow(self) -> None:
        self._mode = "follow"
        self._lay_out(self._lines)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        if not self._placing:
            self._mode = "follow" if new_value >= self.max_scroll_y else "free"
            self.border_subtitle = "" if self._mode == "follow" else "f follows"

    def render_line(self, y: int) -> Strip:
        row, width = y + round(self.scroll_y), self.scrollable_content_region.width
        if row >= self._starts[-1]:
            return Strip.blank(width, self.rich_style)
        index = bisect_right(self._starts, row) - 1
        line, part = self._lines[index], row - self._starts[index]
        style = self.rich_style
        if line.marked:
            style = self.get_component_rich_style("log--marked" if line.number else "log--moment")
        cuts = _cuts(line.text, self._text_width)
        text = Text.from_ansi(line.text, end="").divide(cuts)[min(part, len(cuts))]
        label = "" if part else ("▶" if line.marked else " ") + self._labels.get(line.file, "")
        dim = Style(color=self.get_component_rich_style("log--label").color) if not line.marked else Style()
        segments = [Segment(label.ljust(self._gutter), dim), *text.render(self.app.console)]
        return Strip(Segment.apply_style(segments, style)).crop_extend(0, width, style)

    @property
    def _text_width(self) -> int:
        return max(10, self.scrollable_content_region.width - self._gutter)

    def _lay_out(self, lines: tuple[LogLine, ...]) -> None:
        top = min(bisect_right(self._starts, self.scroll_y) - 1, len(self._lines) - 1)
        anchor, into = (self._lines[top], round(self.scroll_y) - self._starts[top]) if self._lines else (None, 0)
        files = [file for file in dict.fromkeys(line.file for line in lines) if file]
        title = files[0] if len(files) == 1 else f"{len(files)} files" if files else "no output yet"
        self.border_title = Content(one_line(f"Log: {title}"))
        self._labels = _labels(files, min(_LONGEST_LABEL, self.size.width // 6))
        self._gutter = 1 + max((len(label) + 1 for label in self._labels.values()), default=0)
        self._lines, width = lines, self._text_width
        self._starts = [0, *accumulate(len(_cuts(line.text, width)) + 1 for line in lines)]
        self._placing = True
        self.virtual_size = Size(0, self._starts[-1])
        target = self._starts[-1]
        if self._mode == "failure" and (moment := _moment_in(lines)) is not None:
            target = self._starts[moment] - self.size.height // 3
        elif self._mode == "free" and anchor:
            same = (i for i, line in enumerate(lines) if (line.file, line.number) == (anchor.file, anchor.number))
            target = self._starts[next(same, 0)] + into
        self.scroll_to(y=max(0, target), animate=False, immediate=True, force=True)
        self._placing = False
        self.border_subtitle = "" if self._mode == "follow" else "f follows"
        self.refresh()


def _moment_in(lines: tuple[LogLine, ...]) -> int | None:
    return next((index for index, line in enumerate(lines) if line.marked and not line.number), None)


@lru_cache(maxsize=16_384)
def _cuts(text: str, width: int) -> tuple[int, ...]:
    """Where the line breaks into rows: after a space, if one is near."""
    bare, cuts = plain(text), [0]
    while cell_len(rest := bare[cuts[-1] : cuts[-1] + 2 * width]) > width:
        row = rest[:width] if rest.isascii() else chop_cells(rest, width)[0]
        cuts.append(cuts[-1] + (row.rfind(" ", max(0, len(row) - 20)) + 1 or len(row) or 1))
    return tuple(cuts[1:])


def _labels(files: list[str], room: int) -> dict[str, str]:
    """The end of each name that tells it from the others."""
    if len(files) < 2:
        return {}
    names = {file: os.path.basename(file).removesuffix(".log") for file in files}
    if len(set(names.values())) < len(files):
        names = {file: file.removesuffix(".log") for file in files}
        shared = [file for file in files if os.path.basename(file) == os.path.basename(files[-1])]
        names |= {file: os.path.dirname(file) or names[file] for file in shared if len(shared) >= len(files) - 1}
    return {file: one_line(name if len(name) <= room else "…" + name[1 - room :]) for file, name in names.items()}
