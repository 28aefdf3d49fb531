"""A yes-or-no question. Only `y` means yes."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Static

from dstui.parse.text import plain


class Confirm(ModalScreen[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "answer(True)"),
        Binding("n,escape,q,enter,ctrl+c", "answer(False)"),
    ]

    def __init__(self, question: str, detail: str, yes: str) -> None:
        super().__init__()
        keys = (("y", "bold $error"), f" {yes}    ", ("n", "bold $primary"), " cancel")
        self._content = Content.assemble((question, "bold"), "\n\n", plain(detail), "\n\n", *keys)

    def compose(self) -> ComposeResult:
        yield Static(self._content)

    def action_answer(self, answer: bool) -> None:
        self.dismiss(answer)
