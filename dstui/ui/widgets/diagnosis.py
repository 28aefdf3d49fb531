"""The diagnosis, with the first fix directly under the headline."""

from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from dstui.model.findings import Diagnosis
from dstui.report import paragraphs
from dstui.report.paragraphs import Paragraph

_STYLES = {"title": "bold", "command": "$accent", "quote": "dim", "aside": "$foreground 75%", "text": ""}
_STYLES |= {"removed": "$error", "added": "$success", "table": ""}


class DiagnosisPane(VerticalScroll):
    BORDER_TITLE = "Diagnosis"

    def __init__(self, classes: str) -> None:
        super().__init__(classes=classes)
        self._shown: Diagnosis | None = None

    def show(self, diagnosis: Diagnosis) -> None:
        if diagnosis == self._shown:
            return
        self._shown = diagnosis
        self.set_class(diagnosis.failed, "failed")
        fixes = paragraphs.fixes(diagnosis.fixes)
        blocks = [[paragraphs.headline(diagnosis)], *fixes[:1], paragraphs.reasoning(diagnosis), *fixes[1:]]
        rows = [
            row_of(paragraph, diagnosis.failed, gap=number > 0 and index == 0)
            for number, block in enumerate(blocks)
            for index, paragraph in enumerate(block)
        ]
        self.remove_children()
        self.mount_all(rows)


def row_of(paragraph: Paragraph, failed: bool = False, gap: bool = False) -> Static:
    style = _STYLES.get(paragraph.style, "bold $error" if failed else "bold")
    row = Static(Content.styled(paragraph.label + paragraph.text, style))
    row.styles.margin = (int(gap), 0, 0, max(0, paragraph.indent - 2))
    return row
