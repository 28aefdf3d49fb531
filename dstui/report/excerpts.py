"""The few dozen log lines that matter: at the evidence, the culprit's traceback, and the end."""

import re
from collections.abc import Callable

from dstui.common import words
from dstui.common.clues import Error, ParsedLog
from dstui.common.frozen import frozen
from dstui.common.text import plain
from dstui.logs.prefixes import split_speakers
from dstui.report.blocks import Block
from dstui.report.log_text import numbered_lines
from dstui.session.session import Session

_BAR = re.compile(r"\d%\||\d(?:it/s|s/it)[\],]")
_MOST_LOGS, _MOST_EVIDENCE, _WIDTH = 4, 6, 500
_AROUND, _TRACEBACK, _END, _SEARCHED = 2, 30, 12, 400  # lines


@frozen
class Excerpt:
    name: str
    lines: dict[int, str]  # all that were read, uncut
    chosen: frozenset[int]
    marked: frozenset[int]


def excerpts_of(session: Session) -> list[Excerpt]:
    verdict = session.verdict()
    error = verdict.case.fault.error if verdict.case else None
    places = [(one.file, one.line) for one in verdict.diagnosis.evidence if one.file and one.line][:_MOST_EVIDENCE]
    places += [(error.at.file, error.at.line)] if error else []
    logs = {log.name: log for log in session.state().logs if log.last_line}
    sources = {reader.source.name: reader.source for reader in session.readers}
    names = [*(name for name, _ in places), *(log.name for log in verdict.launch.logs)] or list(logs)
    found: list[Excerpt] = []
    for name in [name for name in dict.fromkeys(names) if name in logs][:_MOST_LOGS]:
        marked = frozenset(line for file, line in places if file == name)
        own = error if error and error.at.file == name else None
        around = {number for line in marked for number in range(line - _AROUND, line + _AROUND + 1)}
        traceback, end = _traceback_span(own), _end_span(logs[name])
        lines = numbered_lines(sources[name], logs[name], {*around, *traceback, *end})
        ending = _without_redraws([number for number in end if lines.get(number, "").strip()], lines)
        chosen = {*around, *_culprits(traceback, lines, own), *ending[-(_END // 3 if found else _END) :]}
        found.append(Excerpt(name, lines, frozenset(chosen & lines.keys()), marked))
    return found


def excerpt_blocks(excerpt: Excerpt, redact: Callable[[str], str]) -> list[Block]:
    """Lines are redacted before they are cut."""
    lines, rows, previous = excerpt.lines, [], None
    width = len(str(max(excerpt.chosen, default=0)))
    for number in _without_redraws(sorted(excerpt.chosen), lines, excerpt.marked):
        if previous is not None and number > previous + 1:
            rows.append(f"  {'...':>{width}}")
        previous, mark = number, ">" if number in excerpt.marked else " "
        rows += [f"{mark} {number:>{width}}  {_cut(redact(piece))}" for piece in _pieces(lines[number])]
    return [Block("subheading", excerpt.name), Block("log", "\n".join(rows))] if rows else []


def _traceback_span(error: Error | None) -> list[int]:
    if not error:
        return []
    first = min((one.began or one.at).line for one in (*error.chain, error) if one.at.file == error.at.file)
    return list(range(max(first, error.at.line - _SEARCHED), error.at.line + 1))


def _end_span(log: ParsedLog) -> range:
    last = log.last_line.line if log.last_line else 0
    return range(max(1, last - _SEARCHED), last + 1)


def _culprits(span: list[int], lines: dict[int, str], error: Error | None) -> list[int]:
    """Ranks print their tracebacks into each other. Of a long one, the start and the innermost frames stay."""
    if not error:
        return []

    def speakers(text: str) -> set[object]:
        return {speaker for speaker, _ in split_speakers(plain(text)[-4000:])}

    culprit = speakers(error.at.text)
    own = [number for number in span if speakers(lines.get(number, "").rstrip().rpartition("\r")[2]) & culprit]
    return own if len(own) <= _TRACEBACK else own[:7] + own[7 - _TRACEBACK :]


def _without_redraws(numbers: list[int], lines: dict[int, str], kept: frozenset[int] = frozenset()) -> list[int]:
    """Of bars that follow each other, the last."""
    bars = [number not in kept and all(map(_is_bar, _pieces(lines[number]) or [""])) for number in numbers]
    return [number for index, number in enumerate(numbers) if bars[index : index + 2] != [True, True]]


def _pieces(line: str) -> list[str]:
    """What carriage returns have overwritten stays, unless it is a bar."""
    pieces = [piece.rstrip() for piece in plain(line).split("\r") if piece.strip()]
    last_bar = max((index for index, piece in enumerate(pieces) if _is_bar(piece)), default=None)
    return [piece for index, piece in enumerate(pieces) if index == last_bar or not _is_bar(piece)][-4:]


def _is_bar(piece: str) -> bool:
    """And nothing else: an error is often glued to a bar's end."""
    return piece.endswith(("]", "|")) and bool(_BAR.search(piece))


def _cut(text: str) -> str:
    """In the middle, since a launcher prints the status after the whole command."""
    return text if len(text) <= _WIDTH else f"{words.shortened(text, _WIDTH - 120)} {text[-119:]}"
