"""Turn one log's bytes into clues. The result does not depend on how the bytes are cut into reads.

A "piece" is the text between two line feeds or carriage returns, so an error that a progress bar has overwritten
is still read.
"""

import copy
import itertools
import re
from collections import deque
from dataclasses import replace
from functools import cache, reduce

from dstui.model.clues import IN_AN_EXCEPTION, Clue, Error, Location, ParsedLog, Progress
from dstui.parse import job_lines, launchers, progress, tracebacks
from dstui.parse.catalog import Catalog
from dstui.parse.prefixes import split_speakers, stamp_in
from dstui.parse.scanner import Scanner, shapes_of
from dstui.parse.text import decode, plain
from dstui.parse.wrapping import unwrappings

_BREAK = re.compile(rb"[\r\n]")
_NO_BREAK = "\xa0"  # the space of a paste from a web page
_LONGEST = 1 << 15  # of a longer piece, this much of each end is read
_FRUITLESS = 50  # lines after which it pays to ask what the span holds at all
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
    return Scanner([*literals, *launchers.LITERALS, *tracebacks.LITERALS, *job_lines.LITERALS, "\x1b", _NO_BREAK])


class LogParser:
    def __init__(self, name: str, catalog: Catalog) -> None:
        self._name = name
        self._scanner = _scanner(catalog)
        self._launcher = launchers.LauncherLines()
        self._job = job_lines.JobLines()
        self._tracebacks = tracebacks.Tracebacks(catalog)
        self._first: list[Clue] = []
        self._last: deque[Clue] = deque(maxlen=_LAST_CLUES)
        self._progress = Progress()
        self._last_piece: tuple[bytes, int, int] | None = None  # with its line and its end
        self._pending = self._tail = b""
        self._offset = 0  # of the end of all that was fed
        self._line = 1

    def feed(self, data: bytes) -> None:
        block = self._pending + data
        self._offset += len(data)
        self._tail = (self._tail + data[-_TAIL:])[-_TAIL:]
        end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        self._read_block(block[:end], self._offset - len(block))
        self._pending = _clipped(block[end:])

    def skip_to(self, offset: int, line: int) -> None:
        """Go on after a part of the log that was not kept."""
        self._keep(*self._tracebacks.abandon())
        self._pending, self._tail, self._offset, self._line = b"", b"", offset, line

    def result(self) -> ParsedLog:
        """What the log says if it ends here. More may still be fed."""
        twin = copy.copy(self)
        twin._launcher, twin._tracebacks = copy.deepcopy(self._launcher), self._tracebacks.fork()
        twin._job = copy.deepcopy(self._job)
        twin._first, twin._last = list(self._first), self._last.copy()
        twin._read_block(self._pending + b"\n", self._offset - len(self._pending))
        twin._keep(*twin._tracebacks.abandon())
        last_line = None
        if twin._last_piece:
            piece, line, offset = twin._last_piece
            last_line = Location(self._name, line, offset, plain(decode(_clipped(piece))).strip())
        clues = (*twin._first, *twin._last)
        return ParsedLog(
            self._name, clues, twin._progress, last_line, bool(self._pending.strip()), self._tail, self._offset
        )

    def _read_block(self, block: bytes, base: int) -> None:
        if text := block.rstrip():
            start = _piece_start(text, 0, len(text))
            end = _piece_end(block, start)
            self._last_piece = (block[start:end], self._line + block.count(b"\n", 0, start), base + end)
        position = 0
        for hit in self._scanner.hits(block):
            if hit >= position:
                start = _piece_start(block, position, hit)
                self._skim(block, position, start, base)
                position = self._read_piece(block, start, base)
        self._skim(block, position, len(block), base)

    def _skim(self, block: bytes, start: int, end: int, base: int) -> None:
        """Pieces without a literal matter only inside a traceback or a config, or for the latest step and loss."""
        while start < end and (self._tracebacks.reading or self._job.reading):
            start = self._read_piece(block, start, base)
        self._line += block.count(b"\n", start, end)
        self._progress = _updated(self._progress, _latest_progress(block, start, end))

    def _read_piece(self, block: bytes, start: int, base: int) -> int:
        end = _piece_end(block, start)
        text = plain(decode(_clipped(block[start:end])))
        self._keep(*self._tracebacks.abandon(before_line=self._line))
        self._progress = _updated(self._progress, progress.progress_in(text))
        at = Location(self._name, self._line, base + end, text.strip(), step=self._progress.step)
        for speaker, content in split_speakers(text.replace(_NO_BREAK, " ")):
            here = replace(at, host=speaker.host, stamp=stamp_in(content))
            clue = self._launcher.read(content, here) or self._job.read(content, here)
            if clue := clue or self._tracebacks.read(speaker, content, here):
                self._keep(clue)
        self._line += block[end : end + 1] == b"\n"
        return end + 1

    def _keep(self, *clues: Clue) -> None:
        for clue in clues:
            (self._first if len(self._first) < _FIRST_CLUES else self._last).append(clue)


@cache
def _phrase_scanner(catalog: Catalog) -> Scanner:
    phrases = [literal for signature in catalog.signatures for literal in signature.literal]
    return Scanner([*phrases, *launchers.LITERALS, *tracebacks.LITERALS, "return code = -"])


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


def _latest_progress(block: bytes, start: int, end: int) -> Progress:
    """Reads backwards until it has all that the span holds."""
    hints = dict.fromkeys(progress.HINTS, end)
    latest, wanted = Progress(), Progress(0, 0, 0)
    for count in itertools.count():
        if count == _FRUITLESS:
            shapes = (progress.progress_in(decode(_clipped(shape))) for shape in shapes_of(block[start:end]))
            wanted = reduce(_updated, shapes, Progress())
        hints = {hint: at if at < end else block.rfind(hint, start, end) for hint, at in hints.items()}
        if _updated(wanted, latest) == latest or (at := max(hints.values())) < 0:
            break
        end = _piece_start(block, start, at)
        latest = _updated(progress.progress_in(plain(decode(_clipped(block[end : _piece_end(block, at)])))), latest)
    return latest


def _updated(old: Progress, new: Progress) -> Progress:
    return Progress(
        old.step if new.step is None else new.step,
        old.total if new.total is None else new.total,
        old.loss if new.loss is None else new.loss,
    )


def _piece_start(block: bytes, lowest: int, position: int) -> int:
    start = max(lowest, block.rfind(b"\n", lowest, position) + 1)
    return max(start, block.rfind(b"\r", start, position) + 1)


def _piece_end(block: bytes, position: int) -> int:
    found = _BREAK.search(block, position)
    return found.start() if found else len(block)


def _clipped(piece: bytes) -> bytes:
    return piece if len(piece) <= 2 * _LONGEST else piece[:_LONGEST] + piece[-_LONGEST:]
