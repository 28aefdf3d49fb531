"""Follow a log's training progress: its latest numbers, their history, and whether it moves at all."""

import math
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from dstui.common.clues import Progress
from dstui.common.text import decode, plain
from dstui.logs import phases
from dstui.logs.readings import reading_in

_PIECE = re.compile(rb"[^\r\n]+")
_ANY_BAR = re.compile(r"\d%\|[^|]{0,400}\| *([\d.]{1,12}[kMG]?/[\d.]{1,12})")
_CLOSELY, _MOST_PIECES = 1 << 15, 200  # of a large read, so much of the end is read piece by piece
_ANY_COUNTER = re.compile(
    r"(\b(?:step|batch|iter(?:ation)?|episode|sample|shard)[ :=]{1,3}\d{1,12}|\d{1,12}it(?= \[))", re.IGNORECASE
)
_MOST_POINTS, _LONE_LOSSES = 2_000, 3


class ProgressTracker:
    def __init__(self) -> None:
        self.progress = Progress()
        self.points: list[tuple[int, Progress]] = []  # by offset, thinned as they grow
        self.phases: deque[tuple[int, str]] = deque(maxlen=200)  # the offsets at which they began
        self.advances = 0  # of the training. A redrawn bar is none.
        self.advanced_at = 0  # the offset of the last
        self.other_advances = 0  # of the other phases
        self.bad_losses = self.good_losses = 0  # how many were NaN or infinite, and how many were not since
        self.highest_scale = 0.0
        self._recent: deque[object] = deque(maxlen=8)  # ranks that are stuck can redraw different counts in turn
        self._finished, self._lone_losses = False, 0
        self._pending, self._offset, self._stride, self._passed = b"", 0, 1, 0

    def feed(self, data: bytes, hurry: bool = False) -> None:
        """With `hurry`, far more follows, and a few samples for the charts are enough."""
        block, base = self._pending + data, self._offset - len(self._pending)
        self._offset += len(data)
        end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        self._pending = block[end:][-4000:]
        close = (
            [] if hurry else list(_PIECE.finditer(block, max(0, end - _CLOSELY), end))[end > _CLOSELY :][-_MOST_PIECES:]
        )
        for found in [*_samples(block, close[0].start() if close else end, 4 if hurry else 150), *close]:
            self._read(decode(found[0][-4000:]), base + found.end())
            self._note_phase(base + found.end())
        if self._pending.endswith((b"]", b"[A")):  # a bar stays unterminated until its next draw
            self._read(decode(self._pending), self._offset)
            self._note_phase(self._offset)

    def skip_to(self, offset: int) -> None:
        self._pending, self._offset = b"", offset

    def _note_phase(self, offset: int) -> None:
        if (phase := self.progress.phase) and (not self.phases or self.phases[-1][1] != phase):
            self.phases.append((offset, phase))

    def start_again(self) -> None:
        """Another launch goes on in the same log."""
        self.progress, self._finished, self._lone_losses = Progress(), False, 0
        self._recent.clear()

    def _read(self, piece: str, offset: int) -> None:
        if "WORLD INFO DICT" in piece:
            self.start_again()
        self._finished = self._finished or "train_runtime" in piece
        reading, now = reading_in(piece), self.progress
        is_other_bar = reading.total not in (None, now.total) and reading.loss is None and now.total is not None
        if reading == Progress() or (is_other_bar and (self._finished or now.phase == phases.EVALUATING)):
            self._read_phase(plain(piece), is_evaluation=is_other_bar or piece.rstrip().endswith("[A"))
            return
        if reading == Progress(loss=reading.loss) and not self.advances and "{" not in piece:
            self._lone_losses += 1
            if self._lone_losses < _LONE_LOSSES:  # start-up prints settings with that word too
                return
        key = (reading.epoch, reading.step, repr(reading.loss), reading.samples_per_second)
        has_numbers = reading.loss is not None or bool(reading.samples_per_second)
        is_new = (
            has_numbers if reading.step is None else key not in self._recent and (bool(reading.step) or has_numbers)
        )
        if is_new:
            self._recent.append(key)
            self.advances, self._finished = self.advances + 1, False
            reading = replace(reading, phase=phases.TRAINING)
        if is_new and reading.loss is not None:
            # The HF Trainer logs a NaN loss as 0, but leaves the gradient norm.
            is_bad = not math.isfinite(reading.loss) or (
                reading.loss == 0 and not math.isfinite(reading.gradient_norm or 0)
            )
            self.bad_losses, self.good_losses = self.bad_losses + is_bad, 0 if is_bad else self.good_losses + 1
        self.highest_scale = max(self.highest_scale, reading.loss_scale or 0)
        if is_new and reading.step and not reading.total and now.total and now.step == now.total != reading.step:
            now = replace(now, total=None, seconds_left=None, steps_per_second=None)  # of a bar that is done
        self.progress = now.updated(reading)
        if is_new:
            self._add_point(offset)

    def _read_phase(self, text: str, is_evaluation: bool) -> None:
        count = _ANY_BAR.search(text) if "%|" in text else _ANY_COUNTER.search(text)
        phase = phases.phase_in(text) or (phases.EVALUATING if count and is_evaluation else None)
        if phases.ends_a_phase(text) and self.advances:
            phase = phases.TRAINING
        key = count[1] if count else text
        is_repeated = key in self._recent or (not count and phase == self.progress.phase)
        if (count or phase) and not is_repeated:
            self._recent.append(key)
            self.other_advances += 1
            self.progress = self.progress.updated(Progress(phase=phase))

    def _add_point(self, offset: int) -> None:
        self.advanced_at = offset
        self._passed += 1
        if self._passed >= self._stride:
            self._passed = 0
            self.points.append((offset, self.progress))
        if len(self.points) > _MOST_POINTS:
            self.points, self._stride = self.points[::2], 2 * self._stride


def _samples(block: bytes, end: int, count: int) -> Iterator[re.Match[bytes]]:
    """At even distances, the next piece and the next one with a loss."""
    width = max(end // count, 256)
    for start in range(0, end - 1, width):
        line = (
            block.rfind(b"\n", start, loss) if (loss := block.find(b"oss", start, min(end, start + width))) > 0 else -1
        )
        bar = block.find(b"\r", start, min(end, start + width))
        starts = {bar, max(line, block.rfind(b"\r", start, max(0, loss))), 0 if not start else -1} - {-1}
        yield from filter(None, (_PIECE.search(block, at, end) for at in sorted(starts)))
