"""The log pane draws the page that the pager's thread hands it, and sends that thread the keys."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content, Span
from textual.geometry import Size
from textual.message import Message

from dstui.common.text import one_line
from dstui.ui.pager.annotated import AnnotatedLogs
from dstui.ui.pager.lines import ERROR, WARNING
from dstui.ui.pager.pager import Page, Pager
from dstui.ui.pager.view import Entry, Filters
from dstui.ui.pager.worker import PagerThread, Step
from dstui.ui.widgets.canvas import Canvas
from dstui.ui.wrapping import wrap_offsets

_LONGEST_LABEL = 18
_LEVEL_NAMES = {ERROR: "errors", WARNING: "warnings and errors"}
_LEVEL_COLOURS = {ERROR: "$error", WARNING: "$warning"}
_HOST_FOLDER = re.compile(r"^hosts/([^/@]+)[^/]*/\d+(?:/console$|(?=/)|$)")  # the group is the host's name


class LogPane(Canvas, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "rows(1)", show=False),
        Binding("up,k", "rows(-1)", show=False),
        Binding("pagedown,space,ctrl+f", "pages(1)", show=False),
        Binding("pageup,b,ctrl+b", "pages(-1)", show=False),
        Binding("ctrl+d", "pages(0.5)", show=False),
        Binding("ctrl+u", "pages(-0.5)", show=False),
        Binding("home,g", "start", show=False),
        Binding("end,G", "end", show=False),
    ]

    class Paged(Message):
        def __init__(self, page: Page) -> None:
            super().__init__()
            self.page = page

    def __init__(self, classes: str) -> None:
        super().__init__(classes=classes)
        self.page = Page()
        self.annotated = AnnotatedLogs()
        self._worker = PagerThread(lambda page: self.post_message(self.Paged(page)))
        self._labels: dict[str, str] = {}
        self._gutter = 1
        self._text_size = Size(0, 0)

    def on_mount(self) -> None:
        self._worker.start()

    def on_unmount(self) -> None:
        self._worker.close()

    def on_resize(self) -> None:
        self._fit()

    def request(self, step: Step) -> None:
        self._worker.request(step)

    def change_filters(self, change: Callable[[Filters], Filters]) -> None:
        self.request(lambda pager: pager.filter(change(pager.view.filters)))

    def show(self, annotated: AnnotatedLogs) -> None:
        if annotated != self.annotated:
            self.annotated = annotated
            self._fit()
            self._worker.request(lambda pager: pager.show(annotated), by_key=False)

    def on_log_pane_paged(self, message: "LogPane.Paged") -> None:
        page = self.page = message.page
        self._fit()
        position = "" if page.following else f"{page.share:.0%} · paused, f follows"
        self.set_titles(one_line(self._title()), one_line(page.message or position))
        self.redraw()

    def on_mouse_scroll_down(self) -> None:
        self.action_rows(3)

    def on_mouse_scroll_up(self) -> None:
        self.action_rows(-3)

    def on_click(self, click: events.Click) -> None:
        """The right border acts as a scroll bar."""
        if click.x >= self.outer_size.width - 1:
            share = max(0, min(1, (click.y - 1) / max(1, self.size.height - 1)))
            self.request(lambda pager: pager.to_share(share))

    def action_rows(self, rows: int) -> None:
        self.request(lambda pager: pager.scroll(rows))

    def action_pages(self, pages: float) -> None:
        self.action_rows(round(pages * max(2, self.size.height - 1)))

    def action_start(self) -> None:
        self.request(Pager.to_start)

    def action_end(self) -> None:
        self.request(Pager.follow)

    def draw(self, width: int, height: int) -> list[Content]:
        if not self.page.entries:
            is_filtered = replace(self.page.filters, folded=True) != Filters()
            text = "No line passes the filters. Esc clears them." if is_filtered else self.annotated.banner
            return [Content.styled(f" {one_line(text)}", "dim")]
        return [row for entry in self.page.entries for row in self._rows_of(entry, width)][self.page.skipped :]

    def _title(self) -> str:
        filters = self.page.filters
        facts = [self._name_of_files()]
        if filters.rank is not None:
            facts.append(f"rank {filters.rank}")
        if filters.level in _LEVEL_NAMES:
            facts.append(_LEVEL_NAMES[filters.level])
        if self.page.search:
            facts.append(f"/{self.page.search}")
        return f"Log: {' · '.join(facts)}"

    def _name_of_files(self) -> str:
        logs = self.annotated.logs
        if not any(self.annotated.sizes):
            return "no output yet"
        if self.page.filters.file:
            return self.page.filters.file
        return logs[0].name if len(logs) == 1 else f"{len(logs)} files"

    def _rows_of(self, entry: Entry, width: int) -> list[Content]:
        """`_height_of` counts these rows for the pager."""
        text = self._styled(entry)
        indent = Content(" " * self._gutter)
        first, *rest = text.divide(wrap_offsets(entry.line.bare, self._text_size.width)) if entry.line.bare else [text]
        rows = [self._gutter_of(entry) + first, *(indent + part for part in rest)]
        if entry.above:
            rows.insert(0, _banner(entry.above, width))
        if entry.note:
            rows.append(Content.styled(f"{indent.plain}+ {entry.note}", "italic $accent"))
        if entry.below:
            rows.append(_banner(entry.below, width))
        return rows

    def _styled(self, entry: Entry) -> Content:
        line = entry.line
        if "\x1b" in line.text:
            text = Content.from_rich_text(Text.from_ansi(line.text, end=""), self.app.console)
        else:
            text = Content.styled(line.bare, _LEVEL_COLOURS.get(line.level, ""))
        if search := self.page.search:
            flags = re.IGNORECASE if search == search.lower() else 0
            matches = re.finditer(re.escape(search), text.plain, flags)
            text = text.add_spans([Span(*match.span(), "reverse") for match in matches])
        return text.stylize("bold") if entry.marked else text

    def _gutter_of(self, entry: Entry) -> Content:
        if entry.marked:
            sign = ("▶", "bold $error")
        elif entry.line.holds(self.page.current):
            sign = ("»", "bold $primary")
        else:
            sign = (" ", "")
        label = self._labels.get(entry.line.log.name, "")
        return Content.assemble(sign, (label.ljust(self._gutter - 1), "dim"))

    def _fit(self) -> None:
        names = [] if self.page.filters.file else [log.name for log in self.annotated.logs if log.pages.size]
        self._labels = _labels(names, max(4, min(_LONGEST_LABEL, self.size.width // 6)))
        self._gutter = 1 + max((len(label) + 1 for label in self._labels.values()), default=0)
        size = Size(max(10, self.size.width - self._gutter), self.size.height)
        if size == self._text_size or not size.height:
            return
        self._text_size = size

        def resize(pager: Pager) -> None:
            pager.height = size.height
            pager.rows_of = lambda entry: _height_of(entry, size.width)

        self._worker.request(resize, by_key=False)


def _height_of(entry: Entry, width: int) -> int:
    extra_rows = [text for text in (entry.above, entry.below, entry.note) if text]
    return 1 + len(wrap_offsets(entry.line.bare, width)) + len(extra_rows)


def _banner(text: str, width: int) -> Content:
    return Content.styled(f"▶{one_line(text)}".ljust(width), "bold reverse $error")


def _labels(files: list[str], room: int) -> dict[str, str]:
    """A file's label is the end of the name that tells it from the others."""
    if len(files) < 2:
        return {}
    labels = {}
    for file, name in _distinct_names(files).items():
        label = _HOST_FOLDER.sub(r"\1", name)
        if len(label) > room:
            label = "…" + label[1 - room :]
        labels[file] = one_line(label)
    return labels


def _distinct_names(files: list[str]) -> dict[str, str]:
    names = {file: os.path.basename(file).removesuffix(".log") for file in files}
    if len(set(names.values())) == len(files):
        return names
    names = {file: file.removesuffix(".log") for file in files}
    same_name = [file for file in files if os.path.basename(file) == os.path.basename(files[-1])]
    if len(same_name) >= len(files) - 1:  # their folders tell them apart
        for file in same_name:
            names[file] = os.path.dirname(file) or names[file]
    return names
