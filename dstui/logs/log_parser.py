"""Turn one log's bytes into clues. The result does not depend on how the bytes are cut into reads.

A "piece" is the text between two line feeds or carriage returns, so an error that a progress bar has overwritten
is still read.
"""

import copy
import re
from collections import Counter, deque
from dataclasses import replace
from functools import cache

from dstui.common.clues import IN_AN_EXCEPTION, Clue, Error, Layout, Location, Notice, ParsedLog, Progress
from dstui.common.text import decode, plain
from dstui.logs import job_lines, launcher_lines, progress, tracebacks
from dstui.logs.catalog import Catalog
from dstui.logs.prefixes import split_speakers, stamp_in
from dstui.logs.scanner import Scanner
from dstui.logs.wrapping import unwrappings

_BREAK = re.compile(rb"[\r\n]")
_NO_BREAK = "\xa0"  # the space of a paste from a web page
_LONGEST = 1 << 15  # of a longer piece, this much of each end is read
_HEADER = b"Traceback (most"
_STRIDE = 1 << 20
_FLOOD = 3_000  # occurrences of one literal
_TAIL = 1 << 18
_FIRST_CLUES, _LAST_CLUES = 2_000, 10_000


@cache
def _scanner(catalog: Catalog) -> Scanner:
    # An exception's line is read anyway.
    wanted = [one for one in catalog.signatures if one.role != "harmless" and one.counts != IN_AN_EXCEPTION]
    literals = [literal for signature in wanted for literal in signature.literal] + [
        "what():",
        "with exception",
        "NCCL WARN",
    ]
    # A colour code or a no-break space can split a literal, so every piece with one is read.
    return Scanner([*literals, *launcher_lines.LITERALS, *tracebacks.LITERALS, *job_lines.LITERALS, "\x1b", _NO_BREAK])


class LogParser:
    def __init__(self, name: str, catalog: Catalog, bulk: int = 0) -> None:
        """`bulk` is the size of all the logs that are being read with this one."""
        self._name = name
        self._scanner = _scanner(catalog)
        self._launcher = launcher_lines.LauncherLines()
        self._job = job_lines.JobLines()
        self._tracebacks = tracebacks.Tracebacks(catalog)
        self._first: list[Clue] = []
        self._last: deque[Clue] = deque(maxlen=_LAST_CLUES)
        self._progress = Progress()
        self._last_piece: tuple[bytes, int, int] | None = None  # with its line and its end
        self._pending = self._tail = self._skimmed = b""
        self._counts: Counter[bytes] = Counter()
        self._trained = self._flooded = False
        self._most_to_come = bulk
        self._offset = 0  # of the end of all that was fed
        self._line = 1

    def feed(self, data: bytes, to_come: int = 0) -> None:
        """`to_come` more bytes are known to follow. Far from the end, a flood of one phrase is passed over."""
        while data:
            part, data = data[: _STRIDE - self._offset % _STRIDE], data[_STRIDE - self._offset % _STRIDE :]
            self._most_to_come = max(self._most_to_come, to_come)
            block = self._pending + part
            self._offset += len(part)
            self._tail = part[-_TAIL:] if len(part) >= _TAIL else (self._tail + part)[-_TAIL:]
            end = _piece_start(block, 0, len(block))
            self._read_block(block, end, self._offset - len(block), hurry=to_come >= _STRIDE // 2)
            self._pending = _clipped(block[end:])
            if not self._offset % _STRIDE:
                self._look_back()

    def skip_to(self, offset: int, line: int) -> None:
        """Go on after a part of the log that was not kept."""
        self._keep(*self._tracebacks.abandon())
        self._pending, self._tail, self._offset, self._line = b"", b"", offset, line

    def result(self) -> ParsedLog:
        """What the log says if it ends here. More may still be fed."""
        twin = copy.copy(self)
        twin._launcher, twin._tracebacks = self._launcher.fork(), self._tracebacks.fork()
        twin._job = self._job.fork()
        twin._first, twin._last = list(self._first), self._last.copy()
        twin._read_block(self._pending + b"\n", len(self._pending) + 1, self._offset - len(self._pending))
        twin._look_back()
        twin._keep(*twin._tracebacks.abandon())
        last_line = None
        if twin._last_piece:
            piece, line, offset = twin._last_piece
            last_line = Location(self._name, line, offset, plain(decode(_clipped(piece))).strip())
        clues = (*twin._first, *twin._last)
        return ParsedLog(
            self._name, clues, twin._progress, last_line, bool(self._pending.strip()), self._tail, self._offset
        )

    def _read_block(self, block: bytes, limit: int, base: int, hurry: bool = False) -> None:
        """Up to `limit`, which is the end of a piece."""
        flooding = (
            frozenset(literal for literal, count in self._counts.items() if count > _FLOOD) if hurry else frozenset()
        )
        matches = self._scanner.matches(block, flooding, self._most_to_come if len(block) > _LONGEST else 0)
        if hurry:
            self._counts.update(literal for _, literal in matches)
        self._flooded = hurry and self._counts[_HEADER] > _FLOOD and base >= _STRIDE
        if self._flooded:
            self._keep(*self._tracebacks.abandon())
        position = 0
        for hit, literal in matches:
            if position <= hit < limit and not (hurry and self._counts[literal] > _FLOOD and base >= _STRIDE):
                start = _piece_start(block, position, hit)
                self._skim(block, position, start, base)
                position = self._read_piece(block, start, base)
        self._skim(block, position, limit, base)
        end = limit
        while end:
            start = _piece_start(block, 0, end - 1)
            if block[start:end].strip():
                self._last_piece = (
                    block[start : end - 1],
                    self._line - block.count(b"\n", start, limit),
                    base + end - 1,
                )
                break
            end = _text_end(block, start)
            end = _piece_end(block, end) + 1 if end else 0

    def _skim(self, block: bytes, start: int, end: int, base: int) -> None:
        """Pieces without a literal matter only inside a traceback or a config, or for the latest step."""
        while start < end and not self._flooded and (self._tracebacks.reading or self._job.reading):
            start = self._read_piece(block, start, base)
        self._line += _line_feeds(block, start, end)
        self._skimmed = (self._skimmed + block[max(start, end - _LONGEST) : end])[-_LONGEST:]

    def _look_back(self) -> None:
        """Before each piece that is read, and at fixed offsets, so that the cuts between reads do not matter."""
        whole = self._skimmed[_piece_end(self._skimmed, 0) :] if len(self._skimmed) == _LONGEST else self._skimmed
        self._note_step(progress.last_step_in(whole) if whole else None)
        self._skimmed = b""

    def _note_step(self, found: Progress | None) -> None:
        # After its training, the HF Trainer's untitled bar is that of the last evaluation.
        is_evaluation = (
            found and self._trained and found.loss is None and (found.total or 1e18) < (self._progress.total or 0)
        )
        if found and found.step is not None and not is_evaluation:
            self._progress = Progress(found.step, found.total or self._progress.total)

    def _read_piece(self, block: bytes, start: int, base: int) -> int:
        end = _piece_end(block, start)
        piece = _clipped(block[start:end])
        text = plain(raw := decode(piece))
        self._keep(*self._tracebacks.abandon(before_line=self._line))
        self._look_back()
        self._note_step(progress.progress_in(raw) if progress.STEP_HINT.search(piece) else None)
        at = Location(self._name, self._line, base + end, text.strip(), step=self._progress.step)
        for speaker, content in split_speakers(text.replace(_NO_BREAK, " ")):
            here = Location(at.file, at.line, at.offset, at.text, stamp_in(content), speaker.host, at.step)
            clue = self._launcher.read(content, here) or self._job.read(content, here)
            if clue := clue or self._tracebacks.read(speaker, content, here):
                self._keep(clue)
        self._line += block[end : end + 1] == b"\n"
        return end + 1

    def _keep(self, *clues: Clue) -> None:
        for clue in clues:
            if isinstance(clue, Notice | Layout):
                self._trained = isinstance(clue, Notice) and clue.kind == "trained"
            (self._first if len(self._first) < _FIRST_CLUES else self._last).append(clue)


@cache
def _phrase_scanner(catalog: Catalog) -> Scanner:
    phrases = [literal for signature in catalog.signatures for literal in signature.literal]
    return Scanner([*phrases, *launcher_lines.LITERALS, *tracebacks.LITERALS, "return code = -"])


def unwrapped(log: ParsedLog, catalog: Catalog) -> ParsedLog:
    """If the log is short, as a paste is, and says more with its wrapped lines joined: that reading."""
    readings = [log]
    for way in unwrappings(log.tail, _phrase_scanner(catalog)) if len(log.tail) == log.size else []:
        parser = LogParser(log.name, catalog)
        parser.feed(way.data)
        readings.append(replace(parser.result(), wrapped=way.parts))
    return max(readings, key=lambda reading: sum(map(_worth, reading.clues)))


def _worth(clue: Clue) -> int:
    if not isinstance(clue, Error):
        return 3 + bool(getattr(clue, "argv", None))
    signature = clue.signature
    known = 0 if not signature or signature.role == "harmless" else 1 if signature.vague else 3
    return (known + len(clue.fields) + len(clue.frames) + 2 * bool(clue.exception)) * (not clue.handled)


def _piece_start(block: bytes, lowest: int, position: int) -> int:
    start = max(lowest, block.rfind(b"\n", lowest, position) + 1)
    return max(start, block.rfind(b"\r", start, position) + 1)


def _piece_end(block: bytes, position: int) -> int:
    found = _BREAK.search(block, position)
    return found.start() if found else len(block)


def _line_feeds(block: bytes, start: int, end: int) -> int:
    """`replace` beats `count` unless lines are very short. Parts this small cost no page faults."""
    if end - start < _LONGEST or block.count(b"\n", start, start + 2048) > 32:
        return block.count(b"\n", start, end)
    parts = (block[at : min(end, at + _LONGEST)] for at in range(start, end, _LONGEST))
    return end - start - sum(len(part.replace(b"\n", b"")) for part in parts)


def _text_end(block: bytes, end: int) -> int:
    """`len(block[:end].rstrip())`, without copying a whole block as a rule."""
    near = max(0, end - 1024)
    return near + len(text) if (text := block[near:end].rstrip()) else len(block[:near].rstrip())


def _clipped(piece: bytes) -> bytes:
    return piece if len(piece) <= 2 * _LONGEST else piece[:_LONGEST] + piece[-_LONGEST:]
