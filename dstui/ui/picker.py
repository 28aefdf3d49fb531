"""The picker lets the user choose among the running jobs and the recent runs."""

import time
from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Footer, OptionList

from dstui.common import words
from dstui.common.text import one_line
from dstui.control.listing import Entry
from dstui.report.one_line import facts, state_word
from dstui.ui.base import ThemedApp
from dstui.ui.dialogs import Options
from dstui.ui.themes import Themes
from dstui.ui.widgets.status import badge


class Picker(ThemedApp[Entry]):
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "choose", "Open", priority=True),
        Binding("q", "quit", "Leave"),
        Binding("ctrl+c,escape", "quit", show=False),
        Binding("j", "move(1)", show=False),
        Binding("k", "move(-1)", show=False),
    ]

    def __init__(self, entries: Sequence[Entry], themes: Themes) -> None:
        super().__init__(themes)
        self._entries = entries
        self._list = Options(*map(_option, entries), id="picker", classes="pane")
        self._list.border_title = "Jobs and runs"

    def compose(self) -> ComposeResult:
        yield from (self._list, Footer())

    def action_move(self, by: int) -> None:
        self._list.highlighted = ((self._list.highlighted or 0) + by) % len(self._entries)

    def action_choose(self) -> None:
        self._list.action_select()

    def on_option_list_option_selected(self, chosen: OptionList.OptionSelected) -> None:
        self.exit(self._entries[chosen.option_index])


def _option(entry: Entry) -> Content:
    status = entry.status
    summary = status.summary
    if entry.run and (status.pause or not status.cause):
        summary = ", ".join(facts(status)) or summary
    when = f"{words.roughly(time.time() - entry.began)} ago"
    place = (entry.host or "") if entry.run else f"pid {entry.pid}"
    first = (badge(state_word(status), status.outcome, 10), " ", (one_line(entry.command), "bold"))
    return Content.assemble(*first, "\n", (f"{when:>11}  {one_line(place)}  ", "dim"), one_line(summary))
