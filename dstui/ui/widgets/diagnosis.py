"""This pane shows the diagnosis, with the first fix under the headline. A piece of evidence or a fix can be chosen."""

from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.message import Message
from textual.widgets import Static

from dstui.records.diagnosis import Diagnosis, EvidenceLine, Fix
from dstui.report import paragraphs
from dstui.report.paragraphs import Paragraph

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
        super().__init__(*(row_of(paragraph, failed) for paragraph in block), classes="gap" if gap else "")
        self.subject = subject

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
        self._shown: Diagnosis | None = None
        self._items: list[Item] = []
        self._chosen = 0

    @property
    def chosen_fix(self) -> Fix | None:
        """If no fix is chosen, it returns the first that has something to copy."""
        if isinstance(self._chosen_subject, Fix):
            return self._chosen_subject
        for item in self._items:
            if isinstance(item.subject, Fix) and (item.subject.command or item.subject.diff):
                return item.subject
        return None

    @property
    def _chosen_subject(self) -> EvidenceLine | Fix | None:
        return self._items[self._chosen].subject if self._items else None

    def show(self, diagnosis: Diagnosis) -> None:
        if diagnosis == self._shown:
            return
        self._shown = diagnosis
        failed = diagnosis.failed
        self.set_class(failed, "failed")
        fixes = [
            Item(block, failed, fix, gap=True)
            for block, fix in zip(paragraphs.fixes(diagnosis.fixes), diagnosis.fixes, strict=True)
        ]
        blocks = _by_evidence(paragraphs.reasoning(diagnosis))
        reasons = [Item(block, failed, block[0].evidence, gap=number == 0) for number, block in enumerate(blocks)]
        self._items = [
            Item([paragraphs.headline(diagnosis)], failed, None, gap=False),
            *fixes[:1],
            *reasons,
            *fixes[1:],
        ]
        self.remove_children()
        self.mount_all(self._items)
        self._choose(self._chosen)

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
        self.border_subtitle = self._hint()
        if self._items:
            self.call_after_refresh(self.scroll_to_widget, self._items[self._chosen], animate=False)

    def _hint(self) -> str:
        subject = self._chosen_subject
        if isinstance(subject, EvidenceLine) and (subject.file or subject.time):
            return "Enter goes there"
        if isinstance(subject, Fix):
            return "c copies this fix"
        if len(self._items) > 1:
            return "↓ evidence and fixes"
        return ""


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
    row.styles.padding = (0, 0, 0, min(3, max(0, paragraph.indent - 2)))
    return row
