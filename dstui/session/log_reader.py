"""A LogReader takes one log from bytes on disk to clues and progress."""

import time
from dataclasses import replace
from itertools import chain, pairwise

from dstui.common.clues import ParsedLog
from dstui.common.frozen import frozen
from dstui.files.decoding import Decoder
from dstui.files.pages import Pages
from dstui.files.sources import Source
from dstui.files.tail import Replaced, Tail
from dstui.logs.catalog import Catalog
from dstui.logs.learning.skim import dead_run_in, skim
from dstui.logs.log_parser import LogParser, unwrapped
from dstui.logs.progress_tracker import ProgressTracker
from dstui.logs.skimming import CLOSE_TO_THE_END, WHOLE_UP_TO
from dstui.records.dead_run import DeadRun

_NEAR_THE_END = 2 << 20  # bytes still to read, from which every line counts for the progress
_FAR_BEHIND = 24 << 20  # bytes still to read, from which a preview is worth it
_PREVIEW = 1 << 17  # bytes of the log's end
_PREVIEW_PAUSE = 2  # seconds
_FIRST_READ = 1 << 14  # bytes
# The end of a loud log is about to move on, so the steps of its last 2 KiB are enough. Every byte is still scanned.
_SOON_TO_COME = CLOSE_TO_THE_END - 2048
_NEVER_LOUD = 1 << 19  # bytes at the start, which show how a run counts and what its loss is like
_LOUD_RATE = 1 << 17  # bytes a second, at which a log is long within half a minute


@frozen
class _Preview:
    due: float  # when the next one may be made
    log: ParsedLog
    tracker: ProgressTracker


class LogReader:
    def __init__(
        self, source: Source, catalog: Catalog, for_screen: bool = False, tracks_progress: bool = False, bulk: int = 0
    ) -> None:
        """`bulk` is the size of all the logs, where there are so many that they are no paste."""
        self.source, self.was_cut = source, False
        self._catalog, self._for_screen, self._tracks_progress = catalog, for_screen, tracks_progress
        self._bulk = bulk
        self._start()

    def _start(self) -> None:
        source = self.source
        self._tail = Tail(source.path, end=source.copy.head if source.copy else source.end)
        self._decoder = Decoder()
        self._parser = LogParser(source.name, self._catalog, self._bulk)
        self._tracker = ProgressTracker()
        self.pages = Pages(source)
        self._has_caught_up = False
        self._last_end = 0, 0.0  # the log's size and time of change when it was last read to its end
        self._parsed: ParsedLog | None = None
        self._preview: _Preview | None = None
        self._judged: tuple[int, DeadRun | None] = (0, None)  # with the size of the log at the time

    @property
    def tracker(self) -> ProgressTracker:
        return self._preview.tracker if self._preview else self._tracker

    @property
    def shows_steps_and_losses(self) -> bool:
        progress = self._parser.progress
        return bool(progress.step) and progress.loss is not None

    @property
    def shows_training(self) -> bool:
        progress = self._parser.progress
        return bool(progress.step) or progress.loss is not None

    @property
    def dead_run(self) -> DeadRun | None:
        if self._tracks_progress:
            return self.tracker.dead_run
        log = self.parsed()
        if self._judged[0] != log.size:
            self._judged = log.size, self._skim_for_a_dead_run(log)
        return self._judged[1]

    def _skim_for_a_dead_run(self, log: ParsedLog) -> DeadRun | None:
        """Of a log that had to be decoded, only the end is at hand."""
        if self._decoder.transforms or len(log.tail) == log.size:
            return dead_run_in(lambda start, size: log.tail[start : start + size], len(log.tail))
        return dead_run_in(self.pages.pread, self.offset)

    @property
    def unread(self) -> int:
        return self._tail.unread

    @property
    def is_at_the_end(self) -> bool:
        """The last read has reached what was then the end. A saved copy has a tail beyond that."""
        return self._has_caught_up and not self.unread and not self.source.copy

    @property
    def offset(self) -> int:
        return self._tail.offset

    @property
    def modified(self) -> float:
        return self._tail.modified or 0

    @property
    def problem(self) -> str | None:
        return self._decoder.problem or self._tail.problem

    def continues_as(self, source: Source) -> bool:
        """It adopts the source if that is the same bytes under another limit, so that a long log is not read twice."""
        same = replace(source, end=None) == replace(self.source, end=None)
        if not same or (source.end is not None and source.end < self._tail.offset):
            return False
        if not source.copy:
            self._tail.limit(source.end)
        self.source = source
        return True

    def read(self) -> bool:
        """It reads one block, and returns whether anything has changed."""
        try:
            # The first read is small, so that a screen need not wait for it.
            data = self._tail.read(_FIRST_READ if self._for_screen and not self.offset else None)
        except Replaced:
            self.was_cut = True
            self._start()
            return True
        if not data and self._go_on_with_the_copys_tail():
            return True
        self.feed(data)
        if not self.unread:
            if not self._has_caught_up and self.offset > _NEAR_THE_END:
                self._judge_what_was_passed_over()
            self._has_caught_up, self._last_end = True, (self.offset, self.modified)
        if self._for_screen and not self._decoder.transforms and data:
            self.pages.size = self.offset + self.unread
            self._look_ahead()
        return bool(data)

    def _judge_what_was_passed_over(self) -> None:
        """The tracker has only sampled the log. It goes on from what a diagnosis would find."""
        if self._tracks_progress and not (self._decoder.transforms or self.source.copy):
            self._tracker.learning = skim(self.pages.pread, self.offset)

    def _go_on_with_the_copys_tail(self) -> bool:
        """A saved copy holds a log's head and its tail."""
        copy = self.source.copy
        if not copy or self._tail.end is None:
            return False
        if copy.tail_at > copy.head:
            self._parser.skip_to(copy.tail_at, copy.tail_line)
            self._tracker.skip_to(copy.tail_at)
        self._tail = Tail(self.source.path, start=copy.head)
        return True

    def feed(self, data: bytes) -> None:
        blocks = chain(filter(None, self._decoder.decode(data)) if data else (), [b""])
        for block, following in pairwise(blocks):
            to_come = self.unread + len(following)
            is_loud = self._is_loud(block)
            self._parser.feed(block, max(to_come, _SOON_TO_COME) if is_loud else to_come, is_loud)
            self._parsed = None
            if self._tracks_progress:
                self._tracker.feed(block, hurry=to_come > _NEAR_THE_END, is_loud=is_loud)
            judge = self._tracker.learning.judge
            if is_loud and self.offset <= WHOLE_UP_TO and (judge.sees_a_sign or judge.dead_run):
                self._judge_what_was_passed_over()
            if self._for_screen and self._decoder.transforms:
                self.pages.spool(block)

    def _is_loud(self, block: bytes) -> bool:
        """A long log, or one that soon will be, has grown by more since the last look than is read line by line."""
        size, modified = self._last_end
        seconds = self.modified - modified
        grown = self.offset + self.unread - size if seconds > 0 else 0
        if not self._has_caught_up or max(grown, len(block)) <= CLOSE_TO_THE_END:
            return False
        if self.offset > WHOLE_UP_TO:
            return True
        # It may still end as a short log, whose step must not depend on the lines that are passed over.
        may_be_sampled = self._parser.needs_only_the_last_step and not self._decoder.transforms
        return may_be_sampled and self.offset - len(block) >= _NEVER_LOUD and grown > max(0, _LOUD_RATE * seconds)

    def parsed(self) -> ParsedLog:
        if not self._parsed:
            parsed = self._preview.log if self._preview else self._parser.result()
            parsed = unwrapped(parsed, self._catalog) if self.source.log is None and not self._bulk else parsed
            self._parsed = replace(parsed, log=self.source.log, modified=self._tail.modified)
        return self._parsed

    def _look_ahead(self) -> None:
        """A preview gives a first verdict from the start and the end, while the middle of a long log is being read."""
        if self.unread < _NEAR_THE_END:
            self._preview = None
        elif self._needs_a_new_preview():
            self._preview = self._new_preview()

    def _needs_a_new_preview(self) -> bool:
        if not self._preview:
            return self.unread > _FAR_BEHIND
        return time.monotonic() > self._preview.due and self._preview.log.size != self.pages.size

    def _new_preview(self) -> _Preview:
        start = self.pages.size - _PREVIEW
        end = self.pages.pread(start, _PREVIEW)
        parser = LogParser(self.source.name, self._catalog, bulk=1)  # which makes it skim for steps
        parser.feed(self.pages.pread(0, _FIRST_READ))
        parser.skip_to(start, start)
        parser.feed(end)
        tracker = ProgressTracker()
        tracker.skip_to(self.pages.size - _FIRST_READ // 2)
        tracker.feed(end[-_FIRST_READ // 2 :])
        return _Preview(time.monotonic() + _PREVIEW_PAUSE, replace(parser.result(), is_preview=True), tracker)
