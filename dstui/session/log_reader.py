"""One log, from bytes on disk to clues and recent lines."""

from dataclasses import replace
from itertools import chain, pairwise

from dstui.model.clues import ParsedLog
from dstui.model.snapshot import LogLine
from dstui.parse.catalog import Catalog
from dstui.parse.log_parser import LogParser, unwrapped
from dstui.parse.meter import Meter
from dstui.parse.recent_lines import RecentLines
from dstui.store.decoding import Decoder
from dstui.store.sources import Source
from dstui.store.tail import Replaced, Tail

_SHOWN_BYTES = 2 << 20


class LogReader:
    def __init__(self, source: Source, catalog: Catalog, keep_lines: bool, metered: bool = False) -> None:
        self.source = source
        self._catalog, self._keep_lines, self._metered = catalog, keep_lines, metered
        self._start()

    def _start(self) -> None:
        source = self.source
        self._tail = Tail(source.path, end=source.copy.head if source.copy else source.end)
        self._decoder = Decoder()
        self._parser = LogParser(source.name, self._catalog)
        self.meter = Meter()
        self._recent = RecentLines(source.name)
        self._parsed: ParsedLog | None = None

    @property
    def unread(self) -> int:
        return self._tail.unread

    @property
    def offset(self) -> int:
        return self._tail.offset

    @property
    def modified(self) -> float:
        return self._tail.modified or 0

    @property
    def problem(self) -> str | None:
        return (
            "its compressed data is damaged or followed by other data" if self._decoder.damaged else self._tail.problem
        )

    def continues_as(self, source: Source) -> bool:
        """Adopt the source if it is the same bytes under another limit, so that a long log is not read twice."""
        same = (source.name, source.path, source.copy) == (self.source.name, self.source.path, self.source.copy)
        if not same or (source.end is not None and source.end < self._tail.offset):
            return False
        if not source.copy:
            self._tail.limit(source.end)
        self.source = source
        return True

    def read(self) -> bool:
        """One block. Whether anything changed."""
        try:
            data = self._tail.read()
        except Replaced:
            self._start()
            return True
        copy = self.source.copy
        if not data and copy and self._tail.end is not None:
            if copy.tail_at > copy.head:
                self._parser.skip_to(copy.tail_at, copy.tail_line)
                self._recent.skip_to(copy.tail_at, copy.tail_line)
            self._tail = Tail(self.source.path, start=copy.head)
            return True
        self.feed(data)
        return bool(data)

    def feed(self, data: bytes) -> None:
        blocks = chain(filter(None, self._decoder.decode(data)) if data else (), [b""])
        for block, following in pairwise(blocks):
            to_come = self.unread + len(following)
            self._parser.feed(block, to_come)
            self._parsed = None
            if self._metered:
                self.meter.feed(block, hurry=to_come > _SHOWN_BYTES)
            if self._keep_lines:
                self._recent.feed(block, keep=to_come < _SHOWN_BYTES)

    def parsed(self) -> ParsedLog:
        if not self._parsed:
            parsed = self._parser.result()
            parsed = unwrapped(parsed, self._catalog) if self.source.log is None else parsed
            self._parsed = replace(parsed, log=self.source.log, modified=self._tail.modified)
        return self._parsed

    def lines(self) -> list[LogLine]:
        return self._recent.lines()
