"""A progress tracker follows a log's training: its latest numbers, their history, and whether it moves at all."""

import math
import re
from collections import deque
from collections.abc import Iterator

from dstui.common.clues import Progress
from dstui.common.frozen import replace
from dstui.common.patterns import lazy_pattern
from dstui.common.text import decode, plain
from dstui.logs import phases, skimming
from dstui.logs.learning.lines import LearningLines
from dstui.logs.losses import all_losses_in, is_summary
from dstui.logs.numbers import has_numbers_without_a_step, numbers_in
from dstui.logs.step_counter import StepCounter
from dstui.logs.step_lines import HINT, Reading, readings_in
from dstui.logs.tokens import TokenMeter
from dstui.records.dead_run import DeadRun

_PIECE = lazy_pattern(rb"[^\r\n]+")
_OVERFLOW_OR_STAGE = lazy_pattern(rb"OVERFLOW!|Overflow|tage|hase|TAGE|HASE")
_ANY_BAR = lazy_pattern(r"\d%\|[^|]{0,400}\| *([\d.]{1,12}[kMG]?/[\d.]{1,12})")
_CLOSELY = 1 << 15  # of a large read, so much of the end is read piece by piece
_MOST_PIECES = 200
_SAMPLES = 150  # of what lies before those
_LOUD_PIECES, _LOUD_SAMPLES = 30, 6
_ANY_COUNTER = lazy_pattern(
    r"(\b(?:step|batch|iter(?:ation)?|episode|sample|shard)[ :=]{1,3}\d{1,12}|\d{1,12}it(?= \[))", re.IGNORECASE
)
_MOST_POINTS = 2_000
_FIRST_POINTS = 17


class ProgressTracker:
    def __init__(self) -> None:
        self.progress = Progress()
        self.points: list[tuple[int, Progress]] = []  # by offset, thinned as they grow
        self.first_points: list[tuple[int, Progress]] = []  # the first advance and the first losses, never thinned
        self.phases: deque[tuple[int, str]] = deque(maxlen=200)  # the offsets at which they began
        self.advances = 0  # of the training. A redrawn bar is none.
        self.advanced_at = 0  # the offset of the last
        self.other_advances = 0  # of the other phases
        self.bad_losses = self.good_losses = 0  # how many were NaN or infinite, and how many were not since
        self.highest_scale = 0.0
        self.learning = LearningLines()
        self._recent: deque[object] = deque(maxlen=8)  # ranks that are stuck can redraw different counts in turn
        self._counter = StepCounter()
        self._tokens = TokenMeter()
        self._pending = b""
        self._offset = 0
        self._stride = 1  # one in so many advances becomes a point
        self._passed = 0

    @property
    def dead_run(self) -> DeadRun | None:
        return self.learning.judge.dead_run

    def judge_only(self, data: bytes) -> None:
        """It reads every piece, for the step and the judge alone."""
        block = self._pending + data
        end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        self._pending = block[end:][-4000:]
        self._count_closely(block, 0, end)
        self._adopt_the_count()

    def feed(self, data: bytes, hurry: bool = False, is_loud: bool = False) -> None:
        """With `hurry`, far more follows, and a few samples for the charts are enough.

        With `is_loud` a running job prints so much that few pieces of each read will do.
        """
        block = self._pending + data
        base = self._offset - len(self._pending)
        self._offset += len(data)
        end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        self._pending = block[end:][-4000:]
        if hurry:
            pieces = list(_samples(block, end, 4))
        else:
            last = _last_pieces(block, end)[-_LOUD_PIECES if is_loud else 0 :]
            pieces = [*_samples(block, last[0].start() if last else end, _LOUD_SAMPLES if is_loud else _SAMPLES), *last]
        position, closely = 0, not (hurry or is_loud)
        for found in pieces:
            self._count_between(block, position, found.start(), closely)
            position = found.end()
            self._read(decode(found[0][-4000:]), base + found.end())
            self._note_phase(base + found.end())
        self._count_between(block, position, end, closely)
        if self._pending.endswith((b"]", b"[A")) and b" [" in self._pending:  # a bar ends only with its next draw
            self._read(decode(self._pending), self._offset)
            self._note_phase(self._offset)
        self._adopt_the_count()

    def _adopt_the_count(self) -> Progress:
        counted = self._counter.progress
        if counted.total != self.progress.total:  # the pace was that of another bar
            self.progress = replace(self.progress, steps_per_second=None, seconds_left=None)
        self.progress = replace(self.progress, step=counted.step, total=counted.total, loss=counted.loss)
        return counted

    def _count_between(self, block: bytes, start: int, end: int, closely: bool) -> None:
        """What lies between the samples counts for the step alone."""
        if not closely or self._offset > skimming.WHOLE_UP_TO:
            self._counter.pass_over(block, start, end)
            if _PIECE.search(block, start, end):
                self.learning.note_a_gap()
            return
        self._count_closely(block, start, end)

    def _count_closely(self, block: bytes, start: int, end: int) -> None:
        for found in _PIECE.finditer(block, start, end):
            piece = found[0]
            if HINT.search(piece) or _OVERFLOW_OR_STAGE.search(piece) or b"WORLD INFO DICT" in piece:
                self._count_piece(decode(piece[-4000:]))

    def _count_piece(self, piece: str) -> tuple[list[Reading], list[Reading]]:
        """It returns the piece's readings, and those of them that are the training's."""
        if "WORLD INFO DICT" in piece:
            self.start_again()
        if is_summary(piece):
            self._counter.note_finish(is_summary=True)
            self.learning.judge.begin_a_stage()
        readings = readings_in(piece)
        own = [reading for reading in readings if self._count(reading)]
        self.learning.take(piece, own, self._counter.step)
        return readings, own

    def _count(self, reading: Reading) -> bool:
        if self._counter.starts_over(reading):
            self._counter, self.learning = StepCounter(), LearningLines()
        return self._counter.take(reading)

    def skip_to(self, offset: int) -> None:
        self._pending = b""
        self._offset = offset
        self.learning.note_a_gap(stale_step=self._counter.step)

    def _note_phase(self, offset: int) -> None:
        if (phase := self.progress.phase) and (not self.phases or self.phases[-1][1] != phase):
            self.phases.append((offset, phase))

    def start_again(self) -> None:
        """Another launch goes on in the same log."""
        self.progress = Progress()
        self._counter = StepCounter()
        self.learning = LearningLines()
        self._tokens = TokenMeter()
        self._recent.clear()

    def advance(self, progress: Progress, offset: int) -> None:
        """The training has got so far, and has given these numbers."""
        self.advances += 1
        self._count_loss(progress)
        self.progress = self.progress.updated(replace(progress, phase=phases.TRAINING))
        self._add_point(offset)

    def _read(self, piece: str, offset: int) -> None:
        readings, own = self._count_piece(piece)
        text = plain(piece[-4000:])
        if own or has_numbers_without_a_step(text):
            self._take(own, numbers_in(text).updated(self._tokens.read(text, self._counter.step)), offset)
        else:
            is_other_bar = any(reading.form == "bar" and reading.shows_training for reading in readings)
            self._read_phase(text, is_evaluation=is_other_bar or piece.rstrip().endswith("[A"))

    def _take(self, readings: list[Reading], numbers: Progress, offset: int) -> None:
        self.highest_scale = max(self.highest_scale, numbers.loss_scale or 0)
        counted = self._adopt_the_count()
        numbers = replace(numbers, seconds_left=counted.seconds_left)
        count = next((reading.number for reading in readings if reading.number is not None), None)
        loss = next((reading.loss for reading in readings if reading.loss is not None), None)
        key = (numbers.epoch, count, repr(loss), numbers.samples_per_second)
        is_a_batch = any(reading.form == "batch" for reading in readings)
        if self._is_advance(count, key, loss is not None or bool(numbers.samples_per_second) or is_a_batch):
            self._recent.append(key)
            self.advance(replace(numbers, loss=None if loss is None else counted.loss), offset)
        else:
            self.progress = self.progress.updated(numbers)

    def _is_advance(self, count: int | None, key: object, has_numbers: bool) -> bool:
        if count is None:
            return has_numbers
        return key not in self._recent and (count > 0 or has_numbers)

    def _count_loss(self, reading: Progress) -> None:
        if reading.loss is None:
            return
        # The HF Trainer logs a NaN loss as 0, but leaves the gradient norm.
        is_hidden_nan = reading.loss == 0 and not math.isfinite(reading.gradient_norm or 0)
        if is_hidden_nan or not math.isfinite(reading.loss):
            self.bad_losses += 1
            self.good_losses = 0
        else:
            self.good_losses += 1

    def _read_phase(self, text: str, is_evaluation: bool) -> None:
        count = _ANY_BAR.search(text) if "%|" in text else _ANY_COUNTER.search(text)
        phase = self._phase_of(text, counts_evaluation=is_evaluation and count is not None)
        losses = all_losses_in(text)  # a new one shows work, whatever it is the loss of
        if not count and not losses and phase in (None, self.progress.phase):
            return
        key = (count and count[1], losses) if count or losses else text
        if key not in self._recent:
            self._recent.append(key)
            self.other_advances += 1
            self.progress = self.progress.updated(Progress(phase=phase))

    def _phase_of(self, text: str, counts_evaluation: bool) -> phases.Phase | None:
        if self.advances and phases.ends_a_phase(text):
            return phases.TRAINING
        if phase := phases.phase_in(text):
            return phase
        return phases.EVALUATING if counts_evaluation else None

    def _add_point(self, offset: int) -> None:
        self.advanced_at = offset
        first = self.first_points
        if not first or (len(first) < _FIRST_POINTS and first[-1][1].loss != self.progress.loss):
            first.append((offset, self.progress))
        self._passed += 1
        if self._passed >= self._stride:
            self._passed = 0
            self.points.append((offset, self.progress))
        if len(self.points) > _MOST_POINTS:
            self.points = self.points[::2]
            self._stride *= 2


def _last_pieces(block: bytes, end: int) -> list[re.Match[bytes]]:
    pieces = list(_PIECE.finditer(block, max(0, end - _CLOSELY), end))
    if end > _CLOSELY:  # the first may have lost its start
        pieces = pieces[1:]
    return pieces[-_MOST_PIECES:]


def _samples(block: bytes, end: int, count: int) -> Iterator[re.Match[bytes]]:
    """At even distances, it yields the next bar and the next piece with a loss. A record's step follows it."""
    reached = 0
    width = max(end // count, 256)
    for start in range(0, end - 1, width):
        stop = min(end, start + width)
        starts = {block.find(b"\r", start, stop)}
        if (loss := block.find(b"oss", start, stop)) > 0:
            starts.add(max(block.rfind(b"\n", start, loss), block.rfind(b"\r", start, loss)))
        if start == 0:
            starts.add(0)
        for at in sorted(starts - {-1}):
            if at >= reached and (piece := _PIECE.search(block, at, end)):
                reached = piece.end()
                yield piece
                if piece[0].endswith(b"}") and (piece := _PIECE.search(block, reached, end)):
                    reached = piece.end()
                    yield piece
