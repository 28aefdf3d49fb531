"""A diagnosis as styled paragraphs, which the pane and the plain text both lay out."""

from dataclasses import dataclass

from dstui.model import words
from dstui.model.findings import Diagnosis, Evidence
from dstui.parse.text import one_line, plain


@dataclass(frozen=True)
class Paragraph:
    style: str  # "headline", "text", "quote", "aside", "title" or "command"
    text: str
    indent: int = 0
    label: str = ""  # stands before the first line


def headline(diagnosis: Diagnosis) -> Paragraph:
    confidence = f" [{diagnosis.confidence}]" if diagnosis.failed else ""
    return Paragraph("headline", one_line(diagnosis.summary) + confidence)


def reasoning(diagnosis: Diagnosis) -> list[Paragraph]:
    timed = any(item.time for item in diagnosis.evidence)
    found = [paragraph for item in diagnosis.evidence for paragraph in _evidence(item, timed)]
    suspects = [f"Suspect, inferred: rank {suspect.rank}. {suspect.why}" for suspect in diagnosis.suspects]
    found += [Paragraph("text", one_line(text), 2) for text in (*suspects, *diagnosis.notes)]
    if diagnosis.ruled_out:
        found.append(Paragraph("aside", f"Ruled out: {', '.join(one.why for one in diagnosis.ruled_out)}.", 2))
    if diagnosis.alternatives:
        found.append(Paragraph("aside", one_line(f"Or else: {' '.join(a.why for a in diagnosis.alternatives)}"), 2))
    if len(diagnosis.files) > 1:
        more = f" and {len(diagnosis.files) - 6} more" if len(diagnosis.files) > 6 else ""
        found.append(Paragraph("aside", one_line(f"Read: {', '.join(diagnosis.files[:6])}{more}."), 2))
    return found


def fixes(diagnosis: Diagnosis) -> list[list[Paragraph]]:
    found = []
    for number, fix in enumerate(diagnosis.fixes, 1):
        commands = [Paragraph("command", line, 5) for line in plain(fix.command or "").splitlines()]
        title = Paragraph("title", one_line(fix.title), 2, f"{number}. ")
        found.append([title, *commands, *[Paragraph("aside", one_line(fix.detail), 5)] * bool(fix.detail)])
    return found


def _evidence(item: Evidence, timed: bool) -> list[Paragraph]:
    label = (f"{item.time:%H:%M:%S}  " if item.time else " " * 10) if timed else ""
    found = [Paragraph("text", one_line(item.note), 2, label)]
    if item.text:
        quote = f"{item.file}:{item.line}  {words.shortened(item.text, 300)}"
        found.append(Paragraph("quote", one_line(quote), 2 + (len(label) or 2)))
    return found
