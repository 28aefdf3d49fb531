"""These are questions about the steps of a log that has been parsed."""

import re
from bisect import bisect_right
from collections.abc import Iterator

from dstui.common.clues import ParsedLog, Progress
from dstui.common.text import decode
from dstui.logs.phases import TRAINING, Phase, phase_in
from dstui.logs.skimming import piece_start
from dstui.logs.step_lines import HINT, Reading, readings_in

_MOST_PIECES = 400


def step_before(log: ParsedLog, offset: int) -> int | None:
    """It returns the last step printed up to that offset, if the steps that were kept reach back so far."""
    index = bisect_right(log.steps, offset, key=lambda step: step[0])
    if index < len(log.steps) and _ends_a_bar(log, offset, log.steps[index]):
        index += 1
    return log.steps[index - 1][1] if index else None


def _ends_a_bar(log: ParsedLog, offset: int, following: tuple[int, int]) -> bool:
    """A bar has no line break, so its step stands at the end of whatever was printed after it, however late."""
    end, step = following
    start = log.size - len(log.tail)
    if offset <= start or re.search(rb"[\r\n]", log.tail[offset - start : end - start]):
        return False
    piece = log.tail[piece_start(log.tail, 0, offset - start) : offset - start]
    return any(reading.form == "bar" and reading.number == step for reading in readings_in(decode(piece)))


def phase_before(log: ParsedLog, offset: int) -> Phase | None:
    for text in _pieces_before(log, offset):
        if phase := phase_in(text):
            return phase
        if _of_the_training(text):
            return TRAINING
    return None


def readings_after(log: ParsedLog, offset: int) -> int:
    """It counts the different steps, losses or epochs after that offset, as far as the log's tail holds them."""
    after = log.tail[max(0, len(log.tail) - (log.size - offset)) :]
    pieces = re.split(rb"[\r\n]", after, maxsplit=_MOST_PIECES)[:_MOST_PIECES]
    readings = [reading for piece in pieces if HINT.search(piece) for reading in readings_in(decode(piece))]
    found = [reading for reading in readings if reading.shows_training]
    epochs = {reading.epoch for reading in readings} - {None}
    steps = {(one.epoch, one.number) for one in found if one.number is not None}
    losses = {repr(one.loss) for one in found if one.loss is not None}  # as text, since NaN differs from itself
    counted = sum(at > offset for at, _ in log.steps)
    return max(len(steps), len(losses), len(epochs), counted)


def last_reading_at(log: ParsedLog) -> int | None:
    """It returns the offset at which the last step or loss ends."""
    return log.progress_at or None


def may_be_preparation(progress: Progress, shown: list[Progress]) -> bool:
    """A bar that has run to its end, with no loss in any log, may have been the data's."""
    return progress.step is not None and progress.step == progress.total and all(one.loss is None for one in shown)


def is_bar(text: str) -> bool:
    return "%|" in text and bool(re.search(r"\d%\|[^|]{0,400}\|[^\[]{0,40}\[[^\]]{0,300}\]\s*$", text))


def _of_the_training(piece: str) -> list[Reading]:
    return [reading for reading in readings_in(piece) if reading.shows_training]


def _pieces_before(log: ParsedLog, offset: int) -> Iterator[str]:
    """The latest comes first."""
    kept = log.tail[: max(0, len(log.tail) - max(0, log.size - offset))]
    return (decode(piece[-4000:]) for piece in reversed(re.split(rb"[\r\n]", kept)[-_MOST_PIECES:]))
