"""One log as the lines that a terminal would have left: forwards or backwards, from any offset."""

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

Tick = Callable[[int], None]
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
_LONGEST, _STAMP_REACH, _BREAK = 8_000, 1 << 15, (b"\n",)


@frozen
class Line:
    log: "Log"
    start: int
    end: int  # after its line feed
    text: str  # safe to show; colours are the only escape sequences left
    bare: str  # without those too

    @property
    def level(self) -> int:
        return ERROR if _ERROR.search(self.bare) else WARNING if _WARNING.search(self.bare) else ANY

    @property
    def ranks(self) -> set[int]:
        speakers = [speaker for speaker, _ in split_speakers(self.bare)]
        found = {next((n for n in (one.rank, one.local_rank, one.task) if n is not None), -1) for one in speakers} - {
            -1
        }
        return found or {int(number) for number in _NAMED_RANK.findall(self.bare)[:1]}

    @property
    def bar_title(self) -> str | None:
        return self.bare.partition("%|")[0].rstrip("0123456789 ") if is_bar(self.bare.removesuffix("[A")) else None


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
        """Those from the offset on, or before it, that hold one of the needles, if any are given."""
        run_from = offset
        while offset < self.pages.size if forwards else offset > 0:
            at = self.pages.find(needles, offset, forwards, tick) if needles else offset - (not forwards)
            if at is None:
                return
            line = self.line_at(at, tick)
            tick(line.end - line.start)
            if not needles and self._is_redrawn(line, tick):
                known = next((run for run in self._redrawn if run[0] <= line.start < run[1]), (line.start, line.end))
                offset = max(known[1], line.end) if forwards else known[0]
                continue
            if not needles and abs(offset - run_from) > 1 << 14:
                low, high = sorted((offset, run_from))
                self._redrawn = [*(run for run in self._redrawn[-64:] if run[0] != low), (low, high)]
            yield line
            offset = run_from = max(line.end, offset + 1) if forwards else line.start

    def time_at(self, offset: int) -> float:
        """When the line that ends here arrived, or else the last time that the log printed. 0 if there is none."""
        with suppress(IndexError):  # another thread is adding marks
            if self.recorded and self.recorded.sizes and offset > self.recorded.found.earlier:
                return self.recorded.time_at(self.pages.in_log(offset - 1)) or self.recorded.times[-1] + 0.001
        for reach in (512, _STAMP_REACH):
            if stamps := _FULL_STAMP.findall(self.pages.read(max(0, offset - reach), offset)):
                return _seconds(stamps[-1])
        later = _FULL_STAMP.search(self.pages.read(offset, min(self.pages.size, offset + _STAMP_REACH)))
        return _seconds(later[0]) if later else 0

    def offset_at(self, time: float, tick: Tick) -> int:
        """Of the first line that is later."""
        low, high = 0, self.pages.size
        while low < high:
            line = self.line_at((low + high) // 2, tick)
            low, high = (max(line.end, low + 1), high) if self.time_at(line.end) <= time else (low, line.start)
        return low

    def _is_redrawn(self, line: Line, tick: Tick) -> bool:
        """A bar with a later draw on a line of its own, or the blank line between two draws."""
        if (
            line.end >= self.pages.size
            or (line.bare and line.bar_title is None)
            or any(line.start <= at < line.end for at in self.kept)
        ):
            return False
        following = self.line_at(line.end, tick)
        if not line.bare:
            return following.bar_title is not None
        following = (
            self.line_at(following.end, tick) if not following.bare and following.end < self.pages.size else following
        )
        return following.bar_title == line.bar_title


@lru_cache(maxsize=1024)
def _line(log: Log, start: int, end: int) -> Line:
    pieces = decode(log.pages.read(max(start, end - 4 * _LONGEST), end)).rstrip("\n").split("\r")
    last = next((piece for piece in reversed(pieces) if plain(piece).strip()), "")
    # A bar that is drawn over an error must not hide it.
    last = next((piece for piece in reversed(pieces) if "Error" in piece), last) if "%|" in last else last
    text = coloured(last if len(last) <= _LONGEST else f"... {last[-_LONGEST:]}").expandtabs().rstrip()
    return Line(log, start, end, text, plain(text))


def _seconds(stamp: bytes) -> float:
    with suppress(OverflowError, OSError, ValueError):
        return moment.timestamp() if (moment := stamp_in(stamp.decode())) else 0
    return 0
