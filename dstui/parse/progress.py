"""Step and loss from a line of training output."""

import re
from collections.abc import Iterator

from dstui.model.clues import ParsedLog, Progress
from dstui.parse.phases import TRAINING, phase_in
from dstui.parse.text import decode, plain

# Every line that `progress_in` understands holds one of these.
HINTS = (b"it/s", b"s/it", b"tep", b"loss", b"Loss", b"iter")

_BAR = re.compile(r"\d%\|[^|]{0,400}\| *(\d{1,12})/(\d{1,12}) \[[^\]]{0,40}(?:it/s|s/it)")
_BAR_TITLE = re.compile(r"([^\]|]{0,60}?)[: ]*\d{0,2}$")
_TRAINING_TITLE = re.compile(r"train|epoch|step|iter", re.IGNORECASE)
_PHASE_TITLE = re.compile(r"load|eval|valid|test|split|map|token|sav|predict", re.IGNORECASE)
_STEP = re.compile(
    r"(?:global_step(?:/max_steps)?|\b[Ss]tep|\biter(?:ation)?)['\"]?[ :=]+['\[]?(\d{1,12})(?: ?/ *(\d{1,12}))?\b"
)
_ENGINE_LINE = re.compile(r"step=\d+, (?:skipped|RunningAvg)|\biteration +\d+/")
_LOSS = re.compile(r"(?:\b|act_)[Ll]oss['\"]?[ :=]+(?:tensor\(|')?(-?\d+\.?\d*(?:[eE][-+]?\d+)?|nan|-?inf)\b")


def progress_in(text: str) -> Progress:
    loss_match = _LOSS.search(text)
    loss = float(loss_match[1]) if loss_match else None
    if (loss is not None or _ENGINE_LINE.search(text)) and (step := _STEP.search(text)):
        return Progress(int(step[1]), int(step[2]) if step[2] else None, loss)
    if (bar := _BAR.search(text)) and _is_training(text[max(0, bar.start() - 60) : bar.start()]):
        return Progress(int(bar[1]), int(bar[2]), loss)
    return Progress(loss=loss)


def step_before(log: ParsedLog, offset: int) -> int | None:
    """The last step printed up to that offset, if the log's tail reaches back so far."""
    steps = (progress_in(text).step for text in _pieces_before(log, offset))
    return next((step for step in steps if step is not None), None)


def phase_before(log: ParsedLog, offset: int) -> str | None:
    found = (
        phase_in(text) or (TRAINING if progress_in(text) != Progress() else None)
        for text in _pieces_before(log, offset)
    )
    return next(filter(None, found), None)


def _pieces_before(log: ParsedLog, offset: int) -> Iterator[str]:
    """Latest first."""
    kept = log.tail[: max(0, len(log.tail) - max(0, log.size - offset))]
    return (plain(decode(piece[-4000:])) for piece in reversed(re.split(rb"[\r\n]", kept)[-400:]))


def readings_after(log: ParsedLog, offset: int) -> int:
    """How many different steps or losses the log shows after that offset, as far as its tail holds them."""
    pieces = re.split(rb"[\r\n]", log.tail[max(0, len(log.tail) - (log.size - offset)) :], maxsplit=400)[:400]
    found = {progress_in(plain(decode(piece))) for piece in pieces if any(hint in piece for hint in HINTS)}
    return max(len({one.step for one in found} - {None}), len({repr(one.loss) for one in found} - {"None"}))


def is_bar(text: str) -> bool:
    return "%|" in text and bool(re.search(r"\d%\|[^|]{0,400}\|[^\[]{0,40}\[[^\]]{0,300}\]\s*$", text))


def _is_training(before: str) -> bool:
    match = _BAR_TITLE.search(before)
    title = match[1].strip(": ") if match else ""
    return not title or (bool(_TRAINING_TITLE.search(title)) and not _PHASE_TITLE.search(title))
