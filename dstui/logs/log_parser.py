"""The parser turns one log's bytes into clues. The result does not depend on how the bytes are cut into reads.

A "piece" is the text between two line feeds or carriage returns, so an error that a progress bar has overwritten
is still read.
"""

import copy
import re
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from dstui.common.clues import IN_AN_EXCEPTION, Clue, Error, Location, ParsedLog, Progress
from dstui.common.text import decode, plain
from dstui.logs import job_lines, launcher_lines, skimming, tracebacks
from dstui.logs.catalog import Catalog
from dstui.logs.prefixes import split_speakers, stamp_in
from dstui.logs.runs import Runs
from dstui.logs.scanner import Scanner
from dstui.logs.skimming import piece_start
from dstui.logs.step_lines import HINT, Reading, readings_in
from dstui.logs.wrapping import unwrappings

_BREAK = re.compile(rb"[\r\n]")
_NO_BREAK = "\xa0"  # the space of a paste from a web page
_LONGEST = 1 << 15  # of a longer piece, this much of each end is read
_NATIVE_LITERALS = ("what():", "with exception", "NCCL WARN")
_HEADER = b"Traceback (most"
_STRIDE = 1 << 20
_SEARCH_STRIDE = 512
_COUNTED_AT_ONCE = 1 << 17
_FLOOD = 3_000  # occurrences of one literal
_TAIL = 1 << 18
_FIRST_CLUES = 2_000
_LAST_CLUES = 10_000


@cache
def _scanner(catalog: Catalog) -> Scanner:
    literals = [*_NATIVE_LITERALS, *launcher_lines.LITERALS, *tracebacks.LITERALS, *job_lines.LITERALS]
    for signature in catalog.signatures:
        # An exception's line is read anyway.
        if signature.role != "harmless" and signature.counts != IN_AN_EXCEPTION:
            literals += signature.literal
    # A colour code or a no-break space can split a literal, so every piece with one is read.
    return Scanner([*literals, "\x1b", _NO_BREAK])


class LogParser:
    def __init__(self, name: str, catalog: Catalog, bulk: int = 0) -> None:
        """`bulk` is the size of all the logs that are being read with this one."""
        self._name = name
        self._scanner = _scanner(catalog)
        self._launcher = launcher_lines.LauncherLines()
        self._job = job_lines.JobLines()
        self._tracebacks = tracebacks.Tracebacks(catalog)
        self._first_clues: list[Clue] = []
        self._last_clues: deque[Clue] = deque(maxlen=_LAST_CLUES)
        self._runs = Runs()
        self._is_one_of_many = bool(bulk)
        self._known_size = 0  # of the log, with what is still to come
        self._is_loud = False
        self._last_piece: tuple[bytes, int, int] | None = None  # with its line and its end
        self._pending = b""  # a piece whose end has not come yet
        self._tail = b""
        self._counts: Counter[bytes] = Counter()  # of each literal, far from the log's end
        self._flooded = False  # with tracebacks
        self._most_to_come = bulk
        self._offset = 0  # of the end of all that was fed
        self._line = 1

    @property
    def progress(self) -> Progress:
        """It is that of the whole pieces so far."""
        return self._runs.progress

    @property
    def needs_only_the_last_step(self) -> bool:
        return self._runs.counter.needs_only_the_last_line

    def feed(self, data: bytes, to_come: int = 0, is_loud: bool = False) -> None:
        """`to_come` more bytes are known to follow. Far from the end, a flood of one phrase is passed over.

        With `is_loud` the steps are read in places, as those of a large log are.
        """
        self._is_loud = is_loud
        self._known_size = self._offset + len(data) + to_come
        while data:
            room = _STRIDE - self._offset % _STRIDE
            part, data = data[:room], data[room:]
            self._most_to_come = max(self._most_to_come, to_come)
            block = self._pending + part
            self._offset += len(part)
            tail = part if len(part) >= _TAIL else self._tail + part
            # Cutting it is a copy, which can wait while more is to come.
            self._tail = tail if tail is part and to_come >= _TAIL else tail[-_TAIL:]
            end = piece_start(block, 0, len(block))
            self._read_block(block, end, self._offset - len(block), hurry=to_come >= _STRIDE // 2)
            self._pending = _clipped(block[end:])

    def skip_to(self, offset: int, line: int) -> None:
        """It goes on after a part of the log that was not kept."""
        self._keep(*self._tracebacks.abandon())
        self._pending = b""
        self._tail = b""
        self._offset = offset
        self._line = line

    def result(self) -> ParsedLog:
        """It returns what the log says if it ends here. More may still be fed."""
        return self._fork()._finish()

    def _fork(self) -> "LogParser":
        twin = copy.copy(self)
        twin._launcher = self._launcher.fork()
        twin._job = self._job.fork()
        twin._tracebacks = self._tracebacks.fork()
        twin._runs = self._runs.fork()
        twin._first_clues = self._first_clues.copy()
        twin._last_clues = self._last_clues.copy()
        return twin

    def _finish(self) -> ParsedLog:
        self._read_block(self._pending + b"\n", len(self._pending) + 1, self._offset - len(self._pending))
        self._keep(*self._tracebacks.abandon())
        last_line = None
        if self._last_piece:
            piece, line, offset = self._last_piece
            last_line = Location(self._name, line, offset, plain(decode(_clipped(piece))).strip())
            self._keep(*self._runs.closing_clues(last_line))
        return ParsedLog(
            name=self._name,
            clues=(*self._first_clues, *self._last_clues),
            progress=self._runs.progress,
            last_line=last_line,
            unterminated=bool(self._pending.strip()),
            tail=self._tail[-_TAIL:],
            size=self._offset,
            progress_at=self._runs.progress_at,
            steps=tuple(self._runs.steps),
        )

    def _read_block(self, block: bytes, limit: int, base: int, hurry: bool = False) -> None:
        """It reads up to `limit`, which is the end of a piece. `base` is the block's offset in the log."""
        matches = self._scan(block, hurry)
        skips_floods = hurry and base >= _STRIDE
        self._flooded = skips_floods and self._counts[_HEADER] > _FLOOD
        if self._flooded:
            self._keep(*self._tracebacks.abandon())
        position = 0
        for hit, literal in matches:
            if not position <= hit < limit:
                continue
            if skips_floods and self._counts[literal] > _FLOOD:
                continue
            start = piece_start(block, position, hit)
            self._skim(block, position, start, base, hurry)
            position = self._read_piece(block, start, base)
        self._skim(block, position, limit, base, hurry)
        self._note_last_piece(block, limit, base)

    def _scan(self, block: bytes, hurry: bool) -> list[tuple[int, bytes]]:
        """In a hurry, it counts the literals, and no longer searches for those that flood the log."""
        to_come = self._most_to_come if len(block) > _LONGEST else 0
        if not hurry:
            return self._scanner.matches(block, to_come=to_come)
        flooding = frozenset(literal for literal, count in self._counts.items() if count > _FLOOD)
        matches = self._scanner.matches(block, flooding, to_come)
        self._counts.update(literal for _, literal in matches)
        return matches

    def _note_last_piece(self, block: bytes, limit: int, base: int) -> None:
        """It remembers the last piece before `limit` that is not blank."""
        end = limit
        while end:
            start = piece_start(block, 0, end - 1)
            if block[start:end].strip():
                line = self._line - block.count(b"\n", start, limit)
                self._last_piece = (block[start : end - 1], line, base + end - 1)
                return
            text_end = _text_end(block, start)
            if not text_end:
                return
            end = _piece_end(block, text_end) + 1

    def _skim(self, block: bytes, start: int, end: int, base: int, hurry: bool) -> None:
        """Pieces without a literal matter only inside a traceback or a config, or for their steps."""
        while start < end and not self._flooded and (self._tracebacks.reading or self._job.reading):
            start = self._read_piece(block, start, base)
        if start >= end:
            return
        for piece_end, reading in self._readings_to_count(block, start, end, base, hurry):
            place = partial(self._place_of_skimmed, block, start, piece_end, base)
            self._add(self._runs.take(reading, base + piece_end, place))
        self._line += _line_feeds(block, start, end)

    def _readings_to_count(
        self, block: bytes, start: int, end: int, base: int, hurry: bool
    ) -> Iterator[tuple[int, Reading]]:
        """Of a large log they are those of each run's first steps, of the latest part, and a few between."""
        if self._known_size <= skimming.WHOLE_UP_TO and not (self._is_one_of_many or self._is_loud):
            yield from skimming.readings_of(block, start, end)
            return
        while start < end and self._runs.is_searching(min(_SEARCH_STRIDE, end - start)):
            stop = min(end, _piece_end(block, start + _SEARCH_STRIDE))
            yield from skimming.readings_of(block, start, stop)
            start = stop
        if end > len(block) - _LONGEST and skimming.is_passed_over(base + end, self._known_size):
            self._runs.counter.pass_over(block, start, end)
            return
        close = end
        if not self._is_one_of_many and (near := self._known_size - skimming.CLOSE_TO_THE_END - base) < end:
            close = piece_start(block, start, max(start, near))
        first, readings = skimming.last_readings(block, start, close, hurry)
        self._runs.counter.pass_over(block, start, first)
        yield from readings
        yield from skimming.readings_of(block, close, end)

    def _place_of_skimmed(self, block: bytes, start: int, piece_end: int, base: int) -> Location:
        text = plain(decode(_clipped(block[piece_start(block, start, piece_end) : piece_end]))).strip()
        return Location(self._name, self._line + block.count(b"\n", start, piece_end), base + piece_end, text)

    def _read_piece(self, block: bytes, start: int, base: int) -> int:
        """It returns the start of the next piece."""
        end = _piece_end(block, start)
        piece = _clipped(block[start:end])
        raw = decode(piece)
        text = plain(raw)
        if self._tracebacks.reading:
            self._keep(*self._tracebacks.abandon(before_line=self._line))
        stripped = text.strip()
        readings = readings_in(raw) if HINT.search(piece) else []
        for reading in readings:
            place = partial(Location, self._name, self._line, base + end, stripped)
            self._add(self._runs.take(reading, base + end, place))
        step = self._runs.counter.step
        for speaker, content in split_speakers(text.replace(_NO_BREAK, " ")):
            at = Location(self._name, self._line, base + end, stripped, stamp_in(content), speaker.host, step)
            clue = (
                self._launcher.read(content, at)
                or self._job.read(content, at)
                or self._tracebacks.read(speaker, content, at)
            )
            if clue:
                self._keep(clue)
        if block[end : end + 1] == b"\n":
            self._line += 1
        return end + 1

    def _keep(self, *clues: Clue) -> None:
        for clue in clues:
            self._add(self._runs.sift(clue))

    def _add(self, clues: list[Clue]) -> None:
        for clue in clues:
            if len(self._first_clues) < _FIRST_CLUES:
                self._first_clues.append(clue)
            else:
                self._last_clues.append(clue)


@cache
def _phrase_scanner(catalog: Catalog) -> Scanner:
    phrases = [literal for signature in catalog.signatures for literal in signature.literal]
    return Scanner(
        [*phrases, *launcher_lines.LITERALS, *job_lines.END_LITERALS, *tracebacks.LITERALS, "return code = -"]
    )


def unwrapped(log: ParsedLog, catalog: Catalog) -> ParsedLog:
    """A short log, such as a paste, may say more with its wrapped lines joined. The reading that says most wins."""
    if len(log.tail) != log.size:
        return log
    readings = [log]
    for joined in unwrappings(log.tail, _phrase_scanner(catalog)):
        parser = LogParser(log.name, catalog)
        parser.feed(joined.data)
        readings.append(replace(parser.result(), wrapped=joined.parts))
    return max(readings, key=lambda reading: sum(map(_worth, reading.clues)))


def _worth(clue: Clue) -> int:
    """A clue is worth more, the more of it could be read."""
    if not isinstance(clue, Error):
        return 4 if getattr(clue, "argv", None) else 3
    if clue.handled:
        return 0
    worth = len(clue.fields) + len(clue.frames)
    if clue.exception:
        worth += 2
    if clue.signature and clue.signature.role != "harmless":
        worth += 1 if clue.signature.vague else 3
    return worth


def _piece_end(block: bytes, position: int) -> int:
    found = _BREAK.search(block, position)
    return found.start() if found else len(block)


def _line_feeds(block: bytes, start: int, end: int) -> int:
    """`replace` beats `count` unless lines are very short. Parts this small cost no page faults."""
    if end - start < _LONGEST or block.count(b"\n", start, start + 2048) > 32:
        return block.count(b"\n", start, end)
    parts = (block[at : min(end, at + _COUNTED_AT_ONCE)] for at in range(start, end, _COUNTED_AT_ONCE))
    return end - start - sum(len(part.replace(b"\n", b"")) for part in parts)


def _text_end(block: bytes, end: int) -> int:
    """This is `len(block[:end].rstrip())`, but as a rule it does not copy the whole block."""
    near = max(0, end - 1024)
    if text := block[near:end].rstrip():
        return near + len(text)
    return len(block[:near].rstrip())


def _clipped(piece: bytes) -> bytes:
    return piece if len(piece) <= 2 * _LONGEST else piece[:_LONGEST] + piece[-_LONGEST:]
