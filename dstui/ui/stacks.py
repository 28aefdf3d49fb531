"""Every rank's Python stack, with equal ones grouped and the odd rank first."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Static

from dstui.diagnose.hang import ALLOW_PTRACE
from dstui.diagnose.stack_groups import compare
from dstui.model import words
from dstui.model.watch import REFUSED, Stack
from dstui.parse.text import one_line
from dstui.report import paragraphs
from dstui.ui.widgets.diagnosis import row_of


class StacksScreen(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,p,enter,ctrl+c", "dismiss")]

    def __init__(self, stacks: Sequence[Stack], title: str) -> None:
        super().__init__()
        self._stacks, self._title = stacks, title

    def compose(self) -> ComposeResult:
        comparison, rows = compare(self._stacks), []
        for group in comparison.groups:
            style = "bold $warning" if group in comparison.odd else "bold"
            lines = [Content.styled(one_line(words.capitalised(group.clause)), style)]
            for frame in reversed(group.frames):
                place = frame.path.rpartition("-packages/")[2]
                lines.append(
                    Content.styled(
                        one_line(f"  {frame.function}  {place}:{frame.line}"), "dim" if frame.in_library else ""
                    )
                )
            lines += [Content.styled(one_line(f"  No Python stack: {group.stacks[0].problem}."), "dim")] * (
                not group.frames
            )
            rows.append(Static(Content("\n").join(lines), classes="paragraph"))
        if any(stack.problem == REFUSED for stack in self._stacks):
            rows += map(row_of, paragraphs.fix(ALLOW_PTRACE))
        keys = Static(Content.assemble(("Esc", "bold $primary"), " close"), classes="keys")
        dialog = Vertical(VerticalScroll(*rows), keys, classes="dialog")
        dialog.border_title = self._title
        yield dialog
