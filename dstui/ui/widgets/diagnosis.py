"""This pane shows the diagnosis, with the checkpoint and the fixes under the headline. A chosen fix unfolds."""

import posixpath
from dataclasses import replace
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.message import Message
from textual.widgets import Static

from dstui.common import words
from dstui.common.text import one_line
from dstui.records.diagnosis import Diagnosis, EvidenceLine, Fix
from dstui.report import paragraphs
from dstui.report.paragraphs import Paragraph
from dstui.ui.folding import fold_fixes, indent_of, rows_of
from dstui.views.dead_run import dead_run_warning, is_not_learning

_AROUND_THE_TEXT = 5  # columns of border, padding and scroll bar
_STYLES = {
    "title": "bold",
    "command": "$accent",
    "quote": "dim",
    "aside": "dim",
    "text": "",
    "removed": "$error",
    "added": "$success",
    "table": "",
}


class Item(Vertical):
    class Clicked(Message):
        def __init__(self, item: "Item") -> None:
            super().__init__()
            self.item = item

    def __init__(self, block: list[Paragraph], failed: bool, subject: EvidenceLine | Fix | None, gap: bool) -> None:
        self._rows = [row_of(paragraph, failed) for paragraph in block]
        super().__init__(*self._rows, classes="gap" if gap else "")
        self.block = block
        self.subject = subject

    def fold(self, paragraphs: int, is_clipped: bool) -> None:
        """It shows only so many of its paragraphs. A clipped one takes one row."""
        for number, row in enumerate(self._rows):
            row.display = number < paragraphs
            row.set_class(is_clipped, "clipped")

    def on_click(self) -> None:
        self.post_message(self.Clicked(self))


class DiagnosisPane(VerticalScroll):
    BORDER_TITLE = "Diagnosis"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", show=False),
        Binding("up,k", "move(-1)", show=False),
        Binding("home,g", "move(-999)", show=False),
        Binding("end,G", "move(999)", show=False),
        Binding("space,ctrl+f,ctrl+d", "page_down", show=False),
        Binding("b,ctrl+b,ctrl+u", "page_up", show=False),
        Binding("enter", "open", show=False),
    ]

    class Opened(Message):
        def __init__(self, evidence: EvidenceLine) -> None:
            super().__init__()
            self.evidence = evidence

    def __init__(self, classes: str) -> None:
        super().__init__(classes=classes)
        self._shown: object = None
        self._items: list[Item] = []
        self._chosen = 0

    @property
    def chosen_fix(self) -> Fix | None:
        """If no fix is chosen, it returns the first that has something to copy."""
        if self.picked_fix:
            return self.picked_fix
        for item in self._items:
            if isinstance(item.subject, Fix) and (item.subject.command or item.subject.diff):
                return item.subject
        return None

    @property
    def picked_fix(self) -> Fix | None:
        """It returns the fix that the user has chosen, if any."""
        return self._chosen_subject if isinstance(self._chosen_subject, Fix) else None

    @property
    def _chosen_subject(self) -> EvidenceLine | Fix | None:
        return self._items[self._chosen].subject if self._items else None

    def show(self, diagnosis: Diagnosis) -> None:
        failed = diagnosis.failed
        shown = failed, _head(diagnosis), diagnosis.fixes, _reasoning(diagnosis)
        if shown == self._shown:  # as when only the step has changed
            return
        self._shown = shown
        self.set_class(failed, "failed")
        fixes = [
            Item(block, failed, fix, gap=True)
            for block, fix in zip(paragraphs.fixes(diagnosis.fixes), diagnosis.fixes, strict=True)
        ]
        blocks = _by_evidence(_reasoning(diagnosis))
        reasons = [Item(block, failed, block[0].evidence, gap=number == 0) for number, block in enumerate(blocks)]
        head = Item(_head(diagnosis), failed, None, gap=False)
        self._items = [head, *fixes, *reasons]
        self.remove_children()
        self.mount_all(self._items)
        self._choose(self._chosen)

    def on_resize(self) -> None:
        self._fold()

    def choose_fix(self, number: int) -> None:
        fixes = [index for index, item in enumerate(self._items) if isinstance(item.subject, Fix)]
        if number <= len(fixes):
            self._choose(fixes[number - 1])

    def action_move(self, by: int) -> None:
        self._choose(self._chosen + by)

    def action_open(self) -> None:
        if isinstance(evidence := self._chosen_subject, EvidenceLine):
            self.post_message(self.Opened(evidence))

    def on_item_clicked(self, message: Item.Clicked) -> None:
        if message.item in self._items:
            self._choose(self._items.index(message.item))
            self.action_open()

    def _choose(self, index: int) -> None:
        self._chosen = max(0, min(index, len(self._items) - 1))
        for number, item in enumerate(self._items):
            is_headline = number == 0
            item.set_class(number == self._chosen and not is_headline, "chosen")
        self._fold()
        if self._items:
            self.call_after_refresh(self.scroll_to_widget, self._items[self._chosen], animate=False)

    def watch_virtual_size(self) -> None:
        """A fix that was chosen may get its new height only after the scroll to it."""
        self.call_after_refresh(self._show_the_chosen)

    def _show_the_chosen(self) -> None:
        if 0 < self._chosen < len(self._items):
            self.scroll_to_widget(self._items[self._chosen], animate=False)

    def _fold(self) -> None:
        """The fixes give up their details until all their titles fit."""
        if not (fixes := [item for item in self._items if isinstance(item.subject, Fix)]):
            self.border_subtitle = self._hint(0)
            return
        width, height = self.outer_size.width - _AROUND_THE_TEXT, self.outer_size.height - 2
        room = height - rows_of(self._items[0].block, width)
        reasons = sum(rows_of(item.block, width) for item in self._items[1 + len(fixes) :])
        folding = fold_fixes([item.block for item in fixes], width, room, reasons)
        for number, (item, (paragraphs_shown, is_clipped)) in enumerate(zip(fixes, folding.fixes, strict=True)):
            if item.has_class("chosen"):
                item.fold(len(item.block), is_clipped=False)
            else:
                item.fold(paragraphs_shown, is_clipped)
            item.set_class(number < folding.gaps, "gap")
        self.border_subtitle = self._hint(len(fixes) - max(0, room))

    def _hint(self, fixes_out_of_sight: int) -> str:
        subject = self._chosen_subject
        if isinstance(subject, EvidenceLine) and (subject.file or subject.time):
            return "Enter goes there"
        if isinstance(subject, Fix):
            return "c copies this fix"
        if fixes_out_of_sight > 0:
            return f"↓ {words.plural(fixes_out_of_sight, 'more fix', 'more fixes')}"
        if len(self._items) > 1:
            return "↓ evidence and fixes"
        return ""


def _head(diagnosis: Diagnosis) -> list[Paragraph]:
    """The last checkpoint of a dead run may be of no use, so it does not stand alone."""
    head = [paragraphs.headline(diagnosis), *_checkpoint(diagnosis)]
    if not (dead := dead_run_warning(diagnosis)):
        return head
    if is_not_learning(diagnosis):
        return [Paragraph("headline", one_line(dead.text)), Paragraph("text", one_line(dead.evidence))]
    return [*head, Paragraph("title", one_line(dead.text))]


def _reasoning(diagnosis: Diagnosis) -> list[Paragraph]:
    if is_not_learning(diagnosis):  # the head and the fixes have all of that warning
        dead = dead_run_warning(diagnosis)
        diagnosis = replace(diagnosis, warnings=tuple(one for one in diagnosis.warnings if one != dead))
    return paragraphs.reasoning(diagnosis)


def _checkpoint(diagnosis: Diagnosis) -> list[Paragraph]:
    """The notes say more about it, such as its whole path and any doubt."""
    if not (checkpoint := diagnosis.checkpoint):
        return []
    facts = [posixpath.basename(checkpoint.path.rstrip("/"))] if checkpoint.path else []
    if checkpoint.step is not None:
        facts.append(f"step {checkpoint.step}")
    return [Paragraph("text", one_line(f"Last checkpoint: {', '.join(facts)}."))] if facts else []


def _by_evidence(reasoning: list[Paragraph]) -> list[list[Paragraph]]:
    """The paragraphs of one piece of evidence make one block. Any other stands alone."""
    blocks: list[list[Paragraph]] = []
    for paragraph in reasoning:
        if blocks and paragraph.evidence and paragraph.evidence == blocks[-1][0].evidence:
            blocks[-1].append(paragraph)
        else:
            blocks.append([paragraph])
    return blocks


def row_of(paragraph: Paragraph, failed: bool = False) -> Static:
    style = _STYLES.get(paragraph.style, "bold $error" if failed else "bold")
    classes = "table" if paragraph.style == "table" else ""
    row = Static(Content.styled(paragraph.label + paragraph.text, style), classes=classes)
    row.styles.padding = (0, 0, 0, indent_of(paragraph))
    return row
