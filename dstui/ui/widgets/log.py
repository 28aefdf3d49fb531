"""The log pane. It draws the page that the pager's thread hands it, and sends that thread the keys."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content, Span
from textual.message import Message

from dstui.common.text import one_line
from dstui.ui.pager.library import Library
from dstui.ui.pager.lines import ERROR, WARNING
from dstui.ui.pager.pager import Page, Pager
from dstui.ui.pager.view import Entry, Filters
from dstui.ui.pager.worker import PagerThread, Step
from dstui.ui.widgets.canvas import Canvas
from dstui.ui.wrapping import cuts_of

_LONGEST_LABEL = 18
_LEVELS = {ERROR: ("errors", "$error"), WARNING: ("warnings and errors", "$warning")}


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
        self.page, self.library = Page(), Library()
        self._worker = PagerThread(lambda page: self.post_message(self.Paged(page)))
        self._labels: dict[str, str] = {}
        self._gutter, self._shape = 1, (0, 0)

    def on_mount(self) -> None:
        self._worker.start()

    def on_unmount(self) -> None:
        self._worker.close()

    def on_resize(self) -> None:
        self._fit()

    def ask(self, step: Step) -> None:
        self._worker.ask(step)

    def change_filters(self, change: Callable[[Filters], Filters]) -> None:
        self.ask(lambda pager: pager.filter(change(pager.view.filters)))

    def show(self, library: Library) -> None:
        if library != self.library:
            self.library = library
            self._fit()
            self._worker.ask(lambda pager: pager.show(library), by_key=False)

    def on_log_pane_paged(self, message: "LogPane.Paged") -> None:
        page = self.page = message.page
        self._fit()
        filters, names = page.filters, [log.name for log in self.library.logs]
        files = filters.file or (names[0] if len(names) == 1 else f"{len(names)} files" if names else "")
        facts = [
            files if any(self.library.sizes) else "no output yet",
            "" if filters.rank is None else f"rank {filters.rank}",
            _LEVELS.get(filters.level, ("",))[0],
            page.search and f"/{page.search}",
        ]
        place = "" if page.following else f"{page.share:.0%} · paused, f follows"
        self.set_titles(one_line(f"Log: {' · '.join(filter(None, facts))}"), one_line(page.message or place))
        self.redraw()

    def on_mouse_scroll_down(self) -> None:
        self.action_rows(3)

    def on_mouse_scroll_up(self) -> None:
        self.action_rows(-3)

    def on_click(self, click: events.Click) -> None:
        """On the right border, as on a scroll bar."""
        if click.x >= self.outer_size.width - 1:
            share = max(0, min(1, (click.y - 1) / max(1, self.size.height - 1)))
            self.ask(lambda pager: pager.to_share(share))

    def action_rows(self, rows: int) -> None:
        self.ask(lambda pager: pager.scroll(rows))

    def action_pages(self, pages: float) -> None:
        self.action_rows(round(pages * max(2, self.size.height - 1)))

    def action_start(self) -> None:
        self.ask(Pager.to_start)

    def action_end(self) -> None:
        self.ask(Pager.follow)

    def draw(self, width: int, height: int) -> list[Content]:
        if not self.page.entries:
            is_filtered = replace(self.page.filters, folded=True) != Filters()
            said = "No line passes the filters. Esc clears them." if is_filtered else self.library.banner
            return [Content.styled(f" {one_line(said)}", "dim")]
        return [row for entry in self.page.entries for row in self._rows_of(entry, width)][self.page.skipped :]

    def _rows_of(self, entry: Entry, width: int) -> list[Content]:
        line, page = entry.line, self.page
        is_current = bool(page.current and page.current[0] is line.log and line.start <= page.current[1] < line.end)
        if "\x1b" in line.text:
            text = Content.from_rich_text(Text.from_ansi(line.text, end=""), self.app.console)
        else:
            text = Content.styled(line.bare, _LEVELS.get(line.level, ("", ""))[1])
        if page.search:
            found = re.finditer(
                re.escape(page.search), text.plain, re.IGNORECASE * (page.search == page.search.lower())
            )
            text = text.add_spans([Span(*match.span(), "reverse") for match in found])
        text = text.stylize("bold") if entry.marked else text
        sign = ("▶", "bold $error") if entry.marked else ("»", "bold $primary") if is_current else (" ", "")
        label = Content.assemble(sign, (self._labels.get(line.log.name, "").ljust(self._gutter - 1), "dim"))
        parts = text.divide(cuts_of(line.bare, self._shape[0])) if line.bare else [text]
        rows = [(Content(" " * self._gutter) if number else label) + part for number, part in enumerate(parts)]
        banner = Content.styled(f"▶{one_line(entry.above or entry.below)}".ljust(width), "bold reverse $error")
        note = Content.styled(f"{' ' * self._gutter}+ {entry.note}", "italic $accent")
        return [banner] * bool(entry.above) + rows + [note] * bool(entry.note) + [banner] * bool(entry.below)

    def _fit(self) -> None:
        names = [] if self.page.filters.file else [log.name for log in self.library.logs if log.pages.size]
        self._labels = _labels(names, max(4, min(_LONGEST_LABEL, self.size.width // 6)))
        self._gutter = 1 + max((len(label) + 1 for label in self._labels.values()), default=0)
        width, height = shape = max(10, self.size.width - self._gutter), self.size.height
        if shape != self._shape and height:
            self._shape = shape

            def resize(pager: Pager) -> None:
                pager.height = height
                pager.rows_of = lambda one: (
                    1 + len(cuts_of(one.line.bare, width)) + sum(map(bool, (one.above, one.below, one.note)))
                )

            self._worker.ask(resize, by_key=False)


def _labels(files: list[str], room: int) -> dict[str, str]:
    """The end of each name that tells it from the others."""
    if len(files) < 2:
        return {}
    names = {file: os.path.basename(file).removesuffix(".log") for file in files}
    if len(set(names.values())) < len(files):
        names = {file: file.removesuffix(".log") for file in files}
        shared = [file for file in files if os.path.basename(file) == os.path.basename(files[-1])]
        names |= {file: os.path.dirname(file) or names[file] for file in shared if len(shared) >= len(files) - 1}
    names = {
        file: re.sub(r"^hosts/([^/@]+)[^/]*/\d+(?:/console$|(?=/)|$)", r"\1", name) for file, name in names.items()
    }
    return {file: one_line(name if len(name) <= room else "…" + name[1 - room :]) for file, name in names.items()}
