"""A diagnosis as styled paragraphs, which the pane and the plain text both lay out."""

from collections.abc import Sequence

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.common.text import one_line, plain
from dstui.records.diagnosis import NOTHING, RESULT, SPEED, Diagnosis, EvidenceLine, Fix

_EFFECTS = {
    NOTHING: "changes neither result nor speed",
    SPEED: "changes only the speed",
    RESULT: "changes the training result",
}
_DIFF_STYLES = {"-": "removed", "+": "added"}


@frozen
class Paragraph:
    style: str  # "headline", "text", "quote", "aside", "title", "command", "removed", "added" or "table"
    text: str
    indent: int = 0
    label: str = ""  # stands before the first line
    evidence: EvidenceLine | None = None  # that it shows


def whole(diagnosis: Diagnosis) -> list[list[Paragraph]]:
    return [[headline(diagnosis)], reasoning(diagnosis), *fixes(diagnosis.fixes)]


def headline(diagnosis: Diagnosis) -> Paragraph:
    confidence = f" [{diagnosis.confidence}]" if diagnosis.failed else ""
    return Paragraph("headline", one_line(diagnosis.summary) + confidence)


def reasoning(diagnosis: Diagnosis) -> list[Paragraph]:
    timed = any(item.time for item in diagnosis.evidence)
    found = [paragraph for item in diagnosis.evidence for paragraph in _evidence(item, timed)]
    suspects = [f"Suspect, inferred: rank {suspect.rank}. {suspect.why}" for suspect in diagnosis.suspects]
    found += [Paragraph("text", one_line(text), 2) for text in (*suspects, *diagnosis.notes)]
    for one in diagnosis.warnings:
        said = f"{one.text} {one.evidence}" + f" {one.advice}" * (not diagnosis.failed)
        found.append(
            Paragraph("text", one_line(said).strip(), 2, "Warned before: " if diagnosis.failed else "Warning: ")
        )
    if diagnosis.ruled_out:
        found.append(Paragraph("aside", f"Ruled out: {', '.join(one.why for one in diagnosis.ruled_out)}.", 2))
    if diagnosis.alternatives:
        found.append(Paragraph("aside", one_line(f"Or else: {' '.join(a.why for a in diagnosis.alternatives)}"), 2))
    if len(diagnosis.files) > 1:
        more = f" and {len(diagnosis.files) - 6} more" if len(diagnosis.files) > 6 else ""
        found.append(Paragraph("aside", one_line(f"Read: {', '.join(diagnosis.files[:6])}{more}."), 2))
    return found


def fixes(listed: Sequence[Fix]) -> list[list[Paragraph]]:
    return [fix(one, f"{number}. ") for number, one in enumerate(listed, 1)]


def fix(one: Fix, label: str = "") -> list[Paragraph]:
    indent = 2 + len(label)
    effect = f" ({_EFFECTS[one.effect]})" * bool(one.diff or one.effect != NOTHING)
    found = [Paragraph("title", one_line(one.title) + effect, 2, label)]
    found += [Paragraph("command", line, indent) for line in plain(one.command or "").splitlines()]
    found += [Paragraph(_DIFF_STYLES.get(line[0], "table"), one_line(line), indent) for line in one.diff]
    found += [Paragraph("aside", one_line(one.detail), indent)] * bool(one.detail)
    return found + [Paragraph("table", one_line(row), indent) for row in one.table]


def _evidence(item: EvidenceLine, timed: bool) -> list[Paragraph]:
    label = (f"{item.time:%H:%M:%S}  " if item.time else " " * 10) if timed else ""
    found = [Paragraph("text", one_line(item.note), 2, label, item)]
    if item.text:
        quote = f"{item.file}{f':{item.line}' if item.line else ''}  {words.shortened(item.text, 300)}"
        found.append(Paragraph("quote", one_line(quote), 2 + (len(label) or 2), evidence=item))
    return found
