"""This module turns a diagnosis into styled paragraphs, which the pane and the plain text both lay out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.common.text import one_line, plain
from dstui.records.dead_run import DEAD_RUN
from dstui.records.diagnosis import NOTHING, RESULT, SPEED, Diagnosis, EvidenceLine, Fix

Style = Literal["headline", "text", "quote", "aside", "title", "command", "removed", "added", "table"]

_MOST_FILES = 6
_EFFECTS = {
    NOTHING: "changes neither result nor speed",
    SPEED: "changes only the speed",
    RESULT: "changes the training result",
}
_DIFF_STYLES: dict[str, Style] = {"-": "removed", "+": "added"}


@frozen
class Paragraph:
    style: Style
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
    found = []
    for item in diagnosis.evidence:
        found += _evidence(item, timed)
    for suspect in diagnosis.suspects:
        found.append(Paragraph("text", one_line(f"Suspect, inferred: rank {suspect.rank}. {suspect.why}"), 2))
    diagnosis = _with_a_dead_run_once(diagnosis)
    found += [Paragraph("text", one_line(note), 2) for note in diagnosis.notes]
    return found + _warnings(diagnosis) + _asides(diagnosis)


def _with_a_dead_run_once(diagnosis: Diagnosis) -> Diagnosis:
    """Its note takes the warning's evidence. The warning's advice is among the fixes."""
    dead = [warning for warning in diagnosis.warnings if warning.kind.startswith(DEAD_RUN)]
    if not dead or not diagnosis.has_a_dead_runs_note:
        return diagnosis
    note, *notes = diagnosis.notes
    others = tuple(warning for warning in diagnosis.warnings if warning not in dead)
    return replace(diagnosis, notes=(f"{note} {dead[0].evidence}", *notes), warnings=others)


def _warnings(diagnosis: Diagnosis) -> list[Paragraph]:
    found = []
    for warning in diagnosis.warnings:
        if warning.text.endswith(diagnosis.summary):  # then the evidence and the fixes are its own too
            continue
        if diagnosis.failed:
            label = "Warned before: "
            text = f"{warning.text} {warning.evidence}"
        else:
            label = "Warning: "
            text = f"{warning.text} {warning.evidence} {warning.advice}"
        found.append(Paragraph("text", one_line(text).strip(), 2, label))
        if not any(one.command == warning.command for one in diagnosis.fixes):
            found += _command(warning.command, 4)
    return found


def _asides(diagnosis: Diagnosis) -> list[Paragraph]:
    texts = []
    if diagnosis.ruled_out:
        texts.append(f"Ruled out: {', '.join(one.why for one in diagnosis.ruled_out)}.")
    if diagnosis.alternatives:
        texts.append(one_line(f"Or else: {' '.join(one.why for one in diagnosis.alternatives)}"))
    if len(diagnosis.files) > 1:
        names = ", ".join(diagnosis.files[:_MOST_FILES])
        if len(diagnosis.files) > _MOST_FILES:
            names += f" and {len(diagnosis.files) - _MOST_FILES} more"
        texts.append(one_line(f"Read: {names}."))
    return [Paragraph("aside", text, 2) for text in texts]


def fixes(listed: Sequence[Fix]) -> list[list[Paragraph]]:
    return [fix(one, f"{number}. ") for number, one in enumerate(listed, 1)]


def fix(one: Fix, label: str = "") -> list[Paragraph]:
    indent = 2 + len(label)
    found = [Paragraph("title", fix_title(one), 2, label)]
    found += _command(one.command, indent)
    found += [Paragraph(_DIFF_STYLES.get(line[0], "table"), one_line(line), indent) for line in one.diff]
    if one.detail:
        found.append(Paragraph("aside", one_line(one.detail), indent))
    return found + [Paragraph("table", one_line(row), indent) for row in one.table]


def _command(command: str | None, indent: int) -> list[Paragraph]:
    return [Paragraph("command", line, indent) for line in plain(command or "").splitlines()]


def fix_title(one: Fix) -> str:
    title = one_line(one.title)
    if one.diff or one.effect != NOTHING:
        return f"{title} ({_EFFECTS[one.effect]})"
    return title


def _evidence(item: EvidenceLine, timed: bool) -> list[Paragraph]:
    """Where any evidence is `timed`, all of it leaves a column for the time."""
    if item.time:
        label = f"{item.time:%H:%M:%S}  "
    elif timed:
        label = " " * 10
    else:
        label = ""
    found = [Paragraph("text", one_line(item.note), 2, label, item)]
    if item.text:
        place = f"{item.file}:{item.line}" if item.line else item.file
        quote = f"{place}  {words.shortened(item.text, 300)}"
        indent = 2 + len(label) if label else 4
        found.append(Paragraph("quote", one_line(quote), indent, evidence=item))
    return found
