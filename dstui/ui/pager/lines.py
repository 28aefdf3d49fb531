"""This module reads one log as the lines that a terminal would have left: forwards or backwards, from any offset."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from dstui.common.frozen import frozen
from dstui.common.text import coloured, decode, plain
from dstui.files.pages import Pages
from dstui.logs.prefixes import split_speakers, stamp_in
from dstui.logs.progress import is_bar
from dstui.records.recording import RecordedLog

Tick = Callable[[int], None]  # is told how many bytes were passed, and raises to cancel a long step
ANY, WARNING, ERROR = range(3)
LEVEL_NEEDLES: dict[int, tuple[bytes, ...]] = {
    ERROR: (
        b"error",
        b"traceback",
        b"exception",
        b'file "',
        b"fatal",
        b"kill",
        b"fault",
        b"critical",
        b"]:[e",
        b"] failed",
    )
}
LEVEL_NEEDLES[WARNING] = (*LEVEL_NEEDLES[ERROR], b"warn", b"overflow!", b"]:[w", b"[w")
_ERROR = re.compile(
    r"\b(?:ERROR|FATAL|CRITICAL|Traceback|Killed|Killing subprocess|Segmentation fault|[Ee]rror:|Bus error)|(?:Error"
    r'|Exception)\b|File "|\]:\[E|\] failed'
)
_WARNING = re.compile(r"WARN|[Ww]arning|OVERFLOW!|\[W[\d ]")
_NAMED_RANK = re.compile(r"(?<![a-z_-])[Rr]ank[ :=]{1,2}(\d{1,6})\b")
_FULL_STAMP = re.compile(rb"\d{4}-\d\d-\d\d[ T_]\d\d:\d\d:\d\d(?:[.,]\d{1,6})?")
_LONGEST = 8_000
_STAMP_REACH = 1 << 15
_LONG_RUN_OF_BARS = 1 << 14
_BREAK = (b"\n",)


@frozen
class Line:
    log: "Log"
    start: int
    end: int  # after its line feed
    text: str  # safe to show; colours are the only escape sequences left
    bare: str  # without those too

    @property
    def level(self) -> int:
        if _ERROR.search(self.bare):
            return ERROR
        if _WARNING.search(self.bare):
            return WARNING
        return ANY

    @property
    def ranks(self) -> set[int]:
        """The prefixes give them. Without any, the first rank that the text names counts."""
        found = set()
        for speaker, _ in split_speakers(self.bare):
            rank = first_known(speaker.rank, speaker.local_rank, speaker.task)
            if rank is not None:
                found.add(rank)
        if not found and (named := _NAMED_RANK.search(self.bare)):
            found.add(int(named[1]))
        return found

    @property
    def bar_title(self) -> str | None:
        if not is_bar(self.bare.removesuffix("[A")):
            return None
        return self.bare.partition("%|")[0].rstrip("0123456789 ")

    @property
    def is_kept(self) -> bool:
        return any(self.start <= offset < self.end for offset in self.log.kept)

    def holds(self, place: "tuple[Log, int] | None") -> bool:
        return place is not None and place[0] is self.log and self.start <= place[1] < self.end


@dataclass(eq=False)
class Log:
    pages: Pages
    recorded: RecordedLog | None = None
    rank: int | None = None  # if it is that rank's own file
    kept: frozenset[int] = frozenset()  # offsets in lines that are never collapsed
    _redrawn: list[tuple[int, int]] = field(default_factory=list)  # long runs of bars, so that they are passed once

    @property
    def name(self) -> str:
        return self.pages.source.name

    def line_at(self, offset: int, tick: Tick) -> Line:
        before = self.pages.find(_BREAK, offset, False, tick) if offset else None
        after = self.pages.find(_BREAK, offset, True, tick)
        return _line(self, 0 if before is None else before + 1, self.pages.size if after is None else after + 1)

    def lines(self, offset: int, forwards: bool, needles: tuple[bytes, ...], tick: Tick) -> Iterator[Line]:
        """It yields the lines from the offset on, or before it. If there are needles, a line must hold one."""
        if needles:
            return self._matching_lines(offset, forwards, needles, tick)
        return self._lines_without_redraws(offset, forwards, tick)

    def _matching_lines(self, offset: int, forwards: bool, needles: tuple[bytes, ...], tick: Tick) -> Iterator[Line]:
        while self._has_more(offset, forwards):
            at = self.pages.find(needles, offset, forwards, tick)
            if at is None:
                return
            line = self.line_at(at, tick)
            tick(line.end - line.start)
            yield line
            offset = max(line.end, offset + 1) if forwards else line.start

    def _lines_without_redraws(self, offset: int, forwards: bool, tick: Tick) -> Iterator[Line]:
        run_from = offset
        while self._has_more(offset, forwards):
            line = self.line_at(offset if forwards else offset - 1, tick)
            tick(line.end - line.start)
            if self._is_redrawn(line, tick):
                offset = self._past_redraws(line, forwards)
                continue
            if abs(offset - run_from) > _LONG_RUN_OF_BARS:
                low, high = sorted((offset, run_from))
                self._redrawn = [*(run for run in self._redrawn[-64:] if run[0] != low), (low, high)]
            yield line
            offset = run_from = max(line.end, offset + 1) if forwards else line.start

    def _has_more(self, offset: int, forwards: bool) -> bool:
        return offset < self.pages.size if forwards else offset > 0

    def _past_redraws(self, line: Line, forwards: bool) -> int:
        for start, end in self._redrawn:
            if start <= line.start < end:
                return max(end, line.end) if forwards else start
        return line.end if forwards else line.start

    def time_at(self, offset: int) -> float:
        """It returns when the line that ends here arrived, or else the last time that the log printed, or else 0."""
        with suppress(IndexError):  # another thread is adding marks
            if self.recorded and self.recorded.sizes and offset > self.recorded.found.earlier:
                return self.recorded.time_at(self.pages.in_log(offset - 1)) or self.recorded.times[-1] + 0.001
        for reach in (512, _STAMP_REACH):
            if stamps := _FULL_STAMP.findall(self.pages.read(max(0, offset - reach), offset)):
                return _seconds(stamps[-1])
        later = _FULL_STAMP.search(self.pages.read(offset, min(self.pages.size, offset + _STAMP_REACH)))
        return _seconds(later[0]) if later else 0

    def offset_at(self, time: float, tick: Tick) -> int:
        """It returns the start of the first line that is later."""
        low, high = 0, self.pages.size
        while low < high:
            line = self.line_at((low + high) // 2, tick)
            if self.time_at(line.end) <= time:
                low = max(line.end, low + 1)
            else:
                high = line.start
        return low

    def _is_redrawn(self, line: Line, tick: Tick) -> bool:
        """This holds for a bar with a later draw on a line of its own, and for the blank line between two draws."""
        if line.bare and line.bar_title is None:
            return False
        if line.end >= self.pages.size or line.is_kept:
            return False
        following = self.line_at(line.end, tick)
        if not line.bare:
            return following.bar_title is not None
        if not following.bare and following.end < self.pages.size:
            following = self.line_at(following.end, tick)
        return following.bar_title == line.bar_title


def first_known(*ranks: int | None) -> int | None:
    for rank in ranks:
        if rank is not None:
            return rank
    return None


@lru_cache(maxsize=1024)
def _line(log: Log, start: int, end: int) -> Line:
    pieces = decode(log.pages.read(max(start, end - 4 * _LONGEST), end)).rstrip("\n").split("\r")
    last = next((piece for piece in reversed(pieces) if plain(piece).strip()), "")
    if "%|" in last:  # a bar that is drawn over an error must not hide it
        last = next((piece for piece in reversed(pieces) if "Error" in piece), last)
    if len(last) > _LONGEST:
        last = f"... {last[-_LONGEST:]}"
    text = coloured(last).expandtabs().rstrip()
    return Line(log, start, end, text, plain(text))


def _seconds(stamp: bytes) -> float:
    with suppress(OverflowError, OSError, ValueError):
        if moment := stamp_in(stamp.decode()):
            return moment.timestamp()
    return 0
