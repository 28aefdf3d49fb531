"""This dialog shows the ways to start the job again, and asks whether to take one."""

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
from dstui.ui.proposals import Proposal
from dstui.ui.widgets.diagnosis import row_of


class ChooseFix(Question[Proposal | None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("n,escape,q,ctrl+c", "dismiss(None)"),
        Binding("right,l,tab", "move(1)", priority=True),
        Binding("left,h,shift+tab", "move(-1)", priority=True),
        *(Binding(str(number), f"choose({number})") for number in range(1, 10)),
    ]

    def __init__(self, question: str, proposals: Sequence[Proposal], chosen: Fix | None) -> None:
        super().__init__()
        self._question = question
        self._proposals = {proposal.number or 1: proposal for proposal in proposals}
        title = chosen.title if chosen else None
        same = (number for number, proposal in self._proposals.items() if proposal.fix.title == title)
        startable = (number for number, proposal in self._proposals.items() if not proposal.refusal)
        self._chosen = next(same, None) or next(startable, min(self._proposals))
        # With no fix chosen, the dialog opens on the first that can be started, and says so.
        self._passed_over = 0 if chosen else sum(number < self._chosen for number in self._proposals)
        self._body = VerticalScroll()
        self._keys = Static(classes="keys")

    def compose(self) -> ComposeResult:
        dialog = Vertical(self._body, self._keys, classes="dialog")
        dialog.border_title = self._question
        yield dialog

    def on_mount(self) -> None:
        if self._body.is_attached:  # it is not, if the app closes while this dialog opens
            self.action_choose(self._chosen)

    def action_choose(self, number: int) -> None:
        if not (proposal := self._proposals.get(number)):
            return
        self._chosen = number
        label = f"{proposal.number}. " if proposal.number else ""
        self._body.remove_children()
        heading = _heading(proposal)
        if self._passed_over:
            passed = "fix 1" if self._passed_over == 1 else f"fixes 1 to {self._passed_over}"
            heading.insert(0, Content.styled(f"! dstui cannot run {passed}. This is fix {number}.", "$warning"))
            self._passed_over = 0
        self._body.mount_all([*map(Static, heading), *map(row_of, paragraphs.fix(proposal.fix, label))])
        self._keys.update(self._keys_for(proposal))

    def action_move(self, by: int) -> None:
        numbers = list(self._proposals)
        self.action_choose(numbers[(numbers.index(self._chosen) + by) % len(numbers)])

    def accept(self) -> None:
        proposal = self._proposals[self._chosen]
        if not proposal.refusal:
            self.dismiss(proposal)

    def _keys_for(self, proposal: Proposal) -> Content:
        keys = Content.assemble(("n", "bold $primary"), " cancel")
        if not proposal.refusal:
            keys = Content.assemble(("y", "bold $error"), " resume  " if proposal.offer else " run it  ", keys)
        if len(self._proposals) > 1:
            keys = Content.assemble(keys, ("  ← →", "bold $primary"), f" other fixes ({len(self._proposals)})")
        return keys


def _heading(proposal: Proposal) -> list[Content]:
    if proposal.refusal:
        return [Content.styled(f"! dstui does not start this one: {one_line(proposal.refusal)}", "$error")]
    warnings = list(proposal.warnings)
    if proposal.fix.rerun and (wrapper := proposal.fix.rerun.leaves_out):
        warnings.append(f"It runs without {wrapper}: no variables, redirections or later steps from there.")
    rows = [Content.assemble((f"{name:<12}", "bold"), one_line(text)) for name, text in proposal.facts]
    rows += [Content.styled(f"! {one_line(text)}", "$warning") for text in warnings]
    return [*rows, Content("")] if proposal.facts else rows
