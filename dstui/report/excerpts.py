"""Excerpts are the few dozen log lines that matter: at the evidence, the culprit's traceback, and the end."""

import re
from collections.abc import Callable

from dstui.common import words
from dstui.common.clues import Error, ParsedLog
from dstui.common.frozen import frozen
from dstui.common.text import plain
from dstui.files.sources import Source
from dstui.logs.prefixes import Speaker, split_speakers
from dstui.records.diagnosis import Diagnosis
from dstui.report.blocks import Block
from dstui.report.log_text import numbered_lines
from dstui.session.session import Session

_BAR = re.compile(r"\d%\||\d(?:it/s|s/it)[\],]")
_MOST_LOGS = 4
_MOST_EVIDENCE = 6
_WIDTH = 500
_AROUND = 2  # lines on each side of the evidence
_TRACEBACK = 30  # lines
_TRACEBACK_START = 7  # of those, from the start of a longer one
_FIRST_END = 12  # lines from the end of the first log
_OTHER_END = 4  # and of each other
_SEARCHED = 400  # lines in which a traceback or the end is looked for


@frozen
class Excerpt:
    name: str
    lines: dict[int, str]  # all that were read, uncut
    chosen: frozenset[int]
    marked: frozenset[int]


def excerpts_of(session: Session) -> list[Excerpt]:
    verdict = session.verdict()
    error = verdict.ending.error if verdict.ending else None
    marked = _marked_lines(session.diagnose(), error)
    logs = {log.name: log for log in session.merged_evidence().logs if log.last_line}
    sources = {reader.source.name: reader.source for reader in session.readers}
    wanted = [*marked, *(log.name for log in verdict.launch.logs)] or list(logs)
    excerpts: list[Excerpt] = []
    for name in dict.fromkeys(wanted):
        if name in logs and len(excerpts) < _MOST_LOGS:
            excerpts.append(_excerpt(sources[name], logs[name], marked.get(name, set()), error, is_first=not excerpts))
    return excerpts


def _marked_lines(diagnosis: Diagnosis, error: Error | None) -> dict[str, set[int]]:
    """It returns, for each log, the lines of the evidence and of the error."""
    places = [(one.file, one.line) for one in diagnosis.evidence if one.file and one.line][:_MOST_EVIDENCE]
    if error:
        places.append((error.at.file, error.at.line))
    marked: dict[str, set[int]] = {}
    for file, line in places:
        marked.setdefault(file, set()).add(line)
    return marked


def _excerpt(source: Source, log: ParsedLog, marked: set[int], error: Error | None, is_first: bool) -> Excerpt:
    if error and error.at.file != log.name:
        error = None
    around = {number for line in marked for number in range(line - _AROUND, line + _AROUND + 1)}
    traceback = _traceback_span(error)
    end = _end_span(log)
    lines = numbered_lines(source, log, {*around, *traceback, *end})
    ending = _without_redraws([number for number in end if lines.get(number, "").strip()], lines)
    end_length = _FIRST_END if is_first else _OTHER_END
    chosen = {*around, *_culprit_lines(traceback, lines, error), *ending[-end_length:]}
    return Excerpt(log.name, lines, frozenset(chosen & lines.keys()), frozenset(marked))


def excerpt_blocks(excerpts: list[Excerpt], redact: Callable[[str], str]) -> list[Block]:
    blocks = []
    for excerpt in excerpts:
        if rows := _rows(excerpt, redact):
            blocks += [Block("subheading", excerpt.name), Block("log", "\n".join(rows))]
    return blocks


def _rows(excerpt: Excerpt, redact: Callable[[str], str]) -> list[str]:
    """Lines are redacted before they are cut."""
    rows = []
    previous = None
    width = len(str(max(excerpt.chosen, default=0)))
    for number in _without_redraws(sorted(excerpt.chosen), excerpt.lines, excerpt.marked):
        if previous is not None and number > previous + 1:
            rows.append(f"  {'...':>{width}}")
        previous = number
        mark = ">" if number in excerpt.marked else " "
        rows += [f"{mark} {number:>{width}}  {_cut(redact(piece))}" for piece in _pieces(excerpt.lines[number])]
    return rows


def _traceback_span(error: Error | None) -> list[int]:
    if not error:
        return []
    first = min((one.began or one.at).line for one in (*error.chain, error) if one.at.file == error.at.file)
    return list(range(max(first, error.at.line - _SEARCHED), error.at.line + 1))


def _end_span(log: ParsedLog) -> range:
    last = log.last_line.line if log.last_line else 0
    return range(max(1, last - _SEARCHED), last + 1)


def _culprit_lines(span: list[int], lines: dict[int, str], error: Error | None) -> list[int]:
    """Ranks print their tracebacks into each other. Of a long one, the start and the innermost frames stay."""
    if not error:
        return []
    culprit = _speakers(error.at.text)
    own = []
    for number in span:
        last_piece = lines.get(number, "").rstrip().rpartition("\r")[2]
        if _speakers(last_piece) & culprit:
            own.append(number)
    if len(own) <= _TRACEBACK:
        return own
    return own[:_TRACEBACK_START] + own[_TRACEBACK_START - _TRACEBACK :]


def _speakers(text: str) -> set[Speaker]:
    return {speaker for speaker, _ in split_speakers(plain(text)[-4000:])}


def _without_redraws(numbers: list[int], lines: dict[int, str], kept: frozenset[int] = frozenset()) -> list[int]:
    """Of bars that follow each other, only the last stays."""
    remaining: list[int] = []
    after_bar = False
    for number in numbers:
        is_bar = number not in kept and _holds_only_bars(lines[number])
        if is_bar and after_bar:
            remaining.pop()
        remaining.append(number)
        after_bar = is_bar
    return remaining


def _holds_only_bars(line: str) -> bool:
    pieces = _pieces(line)
    return bool(pieces) and all(map(_is_bar, pieces))


def _pieces(line: str) -> list[str]:
    """What carriage returns have overwritten stays, unless it is a bar."""
    pieces = [piece.rstrip() for piece in plain(line).split("\r") if piece.strip()]
    last_bar = max((index for index, piece in enumerate(pieces) if _is_bar(piece)), default=None)
    return [piece for index, piece in enumerate(pieces) if index == last_bar or not _is_bar(piece)][-4:]


def _is_bar(piece: str) -> bool:
    """The piece must be a bar and nothing else: an error is often glued to a bar's end."""
    return piece.endswith(("]", "|")) and bool(_BAR.search(piece))


def _cut(text: str) -> str:
    """It cuts in the middle, since a launcher prints the status after the whole command."""
    return text if len(text) <= _WIDTH else f"{words.shortened(text, _WIDTH - 120)} {text[-119:]}"
