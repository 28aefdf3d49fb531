"""A question comes before what cannot be undone. Only a `y` in answer to the visible question means yes."""

import math
import time
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Static

from dstui.common.text import plain
from dstui.ui.dialogs import Answer, Dialog

PAUSE = 0.3  # seconds; the letters of a word follow each other faster


class Question(Dialog[Answer]):
    """It appears after a pause, so that the "sy" of a paste or of a word typed in the wrong pane is no answer."""

    def __init__(self) -> None:
        super().__init__(classes="waiting")
        self._appeared = math.inf
        self._last_stray_key = -math.inf

    def accept(self) -> None:
        raise NotImplementedError

    def on_mount(self) -> None:
        self.set_timer(PAUSE, self._appear)

    def on_key(self, key: events.Key) -> None:
        # A key's time is that of its arrival, however long it has waited in the queue.
        if key.key == "y" and key.time >= max(self._appeared, self._last_stray_key + PAUSE):
            key.stop()
            self.accept()
        elif key.is_printable and key.key not in self.active_bindings:
            self._last_stray_key = key.time

    def _appear(self) -> None:
        self.remove_class("waiting")
        self._appeared = time.monotonic()
        self.call_after_refresh(self.focus_next)


class Confirm(Question[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("n,escape,q,enter,ctrl+c", "dismiss(False)")]

    def __init__(self, question: str, detail: str, yes: str) -> None:
        super().__init__()
        keys = (("y", "bold $error"), f" {yes}    ", ("n", "bold $primary"), " cancel")
        self._content = Content.assemble((question, "bold"), "\n\n", plain(detail), "\n\n", *keys)

    def compose(self) -> ComposeResult:
        yield Static(self._content)

    def accept(self) -> None:
        self.dismiss(True)
