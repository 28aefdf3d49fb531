"""Follow a log's training progress: its latest numbers, their history, and whether it moves at all."""

import math
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from dstui.model.clues import Progress
from dstui.parse import phases
from dstui.parse.readings import reading_in
from dstui.parse.text import decode, plain

_PIECE = re.compile(rb"[^\r\n]+")
_ANY_BAR = re.compile(r"\d%\|[^|]{0,400}\| *([\d.]{1,12}[kMG]?/[\d.]{1,12})")
_CLOSELY, _MOST_PIECES = 1 << 15, 200  # of a large read, so much of the end is read piece by piece
_MOST_POINTS = 2_000


class Meter:
    def __init__(self) -> None:
        self.progress = Progress()
        self.points: list[tuple[int, Progress]] = []  # by offset, thinned as they grow
        self.advances = 0  # of the training. A redrawn bar is none.
        self.stirrings = 0  # of the other phases
        self.bad_losses = self.good_losses = 0  # how many were NaN or infinite, and how many were not since
        self.highest_scale = 0.0
        self._recent: deque[object] = deque(maxlen=8)  # ranks that are stuck can redraw different counts in turn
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
        if self._pending.endswith((b"]", b"[A")):  # a bar stays unterminated until its next draw
            self._read(decode(self._pending), self._offset)

    def _read(self, piece: str, offset: int) -> None:
        reading, now = reading_in(piece), self.progress
        is_aside = now.phase == phases.EVALUATING and reading.total not in (None, now.total) and reading.loss is None
        if reading == Progress() or is_aside:
            self._read_phase(plain(piece), nested=piece.rstrip().endswith("[A"))
            return
        key = (reading.epoch, reading.step, repr(reading.loss), reading.samples_per_second)
        is_new = key not in self._recent and (bool(reading.step) or reading.loss is not None or bool(key[-1]))
        if is_new:
            self._recent.append(key)
            self.advances += 1
            reading = replace(reading, phase=phases.TRAINING)
        if is_new and reading.loss is not None:
            # The HF Trainer logs a NaN loss as 0, but leaves the gradient norm.
            is_bad = not math.isfinite(reading.loss) or (
                reading.loss == 0 and not math.isfinite(reading.gradient_norm or 0)
            )
            self.bad_losses, self.good_losses = self.bad_losses + is_bad, 0 if is_bad else self.good_losses + 1
        self.highest_scale = max(self.highest_scale, reading.loss_scale or 0)
        self.progress = now.updated(reading)
        if is_new:
            self._add_point(offset)

    def _read_phase(self, text: str, nested: bool) -> None:
        bar = _ANY_BAR.search(text) if "%|" in text else None
        phase = phases.phase_in(text) or (phases.EVALUATING if bar and nested else None)
        if phases.ends_a_phase(text) and self.advances:
            phase = phases.TRAINING
        key = bar[1] if bar else text
        if (bar or phase) and key not in self._recent:
            self._recent.append(key)
            self.stirrings += 1
            self.progress = self.progress.updated(Progress(phase=phase))

    def _add_point(self, offset: int) -> None:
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
