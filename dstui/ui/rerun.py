"""This dialog shows the fixes, and asks whether to run the job again with one."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.widgets import Static

from dstui.common.text import one_line
from dstui.records.diagnosis import Fix
from dstui.report import paragraphs
from dstui.ui.confirm import Question
from dstui.ui.widgets.diagnosis import row_of


class ChooseFix(Question[Fix | None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("n,escape,q,ctrl+c", "dismiss(None)"),
        Binding("right,l,tab", "move(1)", priority=True),
        Binding("left,h,shift+tab", "move(-1)", priority=True),
        *(Binding(str(number), f"choose({number})") for number in range(1, 10)),
    ]

    def __init__(self, fixes: Sequence[Fix], warnings: Sequence[str], chosen: Fix | None) -> None:
        super().__init__()
        self._fixes = {number: fix for number, fix in enumerate(fixes, 1) if fix.rerun}
        self._warnings = warnings
        self._chosen = next((number for number, fix in self._fixes.items() if fix == chosen), min(self._fixes))
        self._body = VerticalScroll()

    def compose(self) -> ComposeResult:
        keys = Content.assemble(("y", "bold $error"), " run it  ", ("n", "bold $primary"), " cancel")
        if len(self._fixes) > 1:
            keys = Content.assemble(keys, ("  ← →", "bold $primary"), f" other fixes ({len(self._fixes)})")
        dialog = Vertical(self._body, Static(keys, classes="keys"), classes="dialog")
        dialog.border_title = "Run the job again?"
        yield dialog

    def on_mount(self) -> None:
        if self._body.is_attached:  # it is not, if the app closes while this dialog opens
            self.action_choose(self._chosen)

    def action_choose(self, number: int) -> None:
        if not (fix := self._fixes.get(number)):
            return
        self._chosen = number
        texts = list(self._warnings)
        if fix.rerun and (wrapper := fix.rerun.leaves_out):
            texts.append(f"It runs without {wrapper}: no variables, redirections or later steps from there.")
        warnings = [Static(Content.styled(f"! {one_line(text)}", "$warning")) for text in texts]
        self._body.remove_children()
        self._body.mount_all([*warnings, *map(row_of, paragraphs.fix(fix, f"{number}. "))])

    def action_move(self, by: int) -> None:
        numbers = list(self._fixes)
        self.action_choose(numbers[(numbers.index(self._chosen) + by) % len(numbers)])

    def accept(self) -> None:
        self.dismiss(self._fixes[self._chosen])
