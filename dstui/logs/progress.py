"""Step and loss from a line of training output."""

import re
from collections.abc import Iterator

from dstui.common.clues import ParsedLog, Progress
from dstui.common.text import decode, plain
from dstui.logs.phases import TRAINING, phase_in

# Every line in which `progress_in` finds a step holds one of these.
STEP_HINT = re.compile(rb"/s|s/|tep|iter")
_MOST_TRIES = 40

_UNIT = r"(?:it|iter|step|batch)(?:e?s)?"
BAR = re.compile(
    rf"(?:\d%\|[^|]{{0,400}}\| *(?P<count>\d{{1,12}})/(?P<total>\d{{1,12}})|(?<![\w/.])(?P<endless>\d{{1,12}})it)"
    rf" \[[^\],]{{0,40}}, *(?:\?|(?P<rate>[\d.]{{1,12}})) ?(?P<unit>{_UNIT}/s|s/{_UNIT})"
)
_BAR_TITLE = re.compile(r"([^\]|]{0,60}?)[: ]*\d{0,2}$")
_TRAINING_TITLE = re.compile(r"train|epoch|step|iter|loss", re.IGNORECASE)
_PHASE_TITLE = re.compile(r"load|eval|valid|test|split|map|token|sav|predict|sanity", re.IGNORECASE)
_COUNT = r"(\d{1,3}(?:,\d{3}){1,3}\b|\d{1,12})"
_STEP = re.compile(
    r"(?:global_step(?:/max_steps)?|\b(?:[Ss]tep|STEP|steps(?=:)|[Ii]ter(?:ation)?))"
    rf"""['"]?[ :=]{{1,20}}['\[]?{_COUNT}(?: ?/ *{_COUNT})?\b"""
)
_BARE_STEP = re.compile(r"\s{0,20}(?:[Ss]tep|[Ii]ter(?:ation)?) (\d{1,12})/(\d{2,12})\s*$")
_NOT_TRAINING = re.compile(r"\b(?:eval|valid|val\b|test\b)", re.IGNORECASE)
_ENGINE_LINE = re.compile(r"step=\d+, (?:skipped|RunningAvg)|\biteration +\d+/")
NUMBER = (
    r"""['"]?[ :=]{1,20}(?:tensor\(|['\[])?(-?\d{1,30}\.?\d{0,30}(?:[eE][-+]?\d{1,3})?|(?i:-?nan|-?inf(?:inity)?))\b"""
)
_LOSS = re.compile(
    rf"(?:\b|act_|train_"
    rf"|lm_)(?i:(?<!eval[ /])(?<!val[ /])(?<!valid[ /])(?<!validation )(?<!test[ /])(?<!z-)(?<!aux ))[Ll]oss(?:_step)?"
    rf"{NUMBER}"
)
_LONGEST = 2_000


def progress_in(piece: str) -> Progress:
    """`piece` may hold escape sequences: tqdm ends a nested bar, such as an evaluation's, with "cursor up"."""
    text = plain(piece if len(piece) <= 2 * _LONGEST else piece[:_LONGEST] + piece[-_LONGEST:])
    loss_match = _LOSS.search(text) if "oss" in text else None
    loss = float(loss_match[1]) if loss_match and "train_runtime" not in text else None
    if (loss is not None or _ENGINE_LINE.search(text)) and (step := _STEP.search(text)):
        if _NOT_TRAINING.search(text, max(0, step.start() - 20), step.start()):
            return Progress()
        return Progress(int(step[1].replace(",", "")), int(step[2].replace(",", "")) if step[2] else None, loss)
    if " [" in text and (bar := BAR.search(text)):
        title = _title(text[max(0, bar.start() - 60) : bar.start()], is_endless=bool(bar["endless"]))
        is_aside = (piece.rstrip().endswith("[A") or bar["endless"]) and loss is None
        if (_TRAINING_TITLE.search(title) and not _PHASE_TITLE.search(title)) or not (title or is_aside):
            return Progress(int(bar["count"] or bar["endless"]), int(bar["total"]) if bar["total"] else None, loss)
        return Progress()
    if "/" in text and (step := _BARE_STEP.match(text)):
        return Progress(int(step[1]), int(step[2]))
    return Progress(loss=loss)


def last_step_in(data: bytes) -> Progress | None:
    """Of the last pieces that may hold one."""
    data, tries, end = data.replace(b"\r", b"\n"), 0, len(data)
    while end > 0 and tries < _MOST_TRIES:
        start = data.rfind(b"\n", 0, max(0, end - 1024)) + 1
        pieces = data[start:end].split(b"\n")
        for piece in filter(STEP_HINT.search, reversed(pieces)):
            if (found := progress_in(decode(piece))).step is not None:
                return found
            tries += 1
        end = start - 1
    return None


def step_before(log: ParsedLog, offset: int) -> int | None:
    """The last step printed up to that offset, if the log's tail reaches back so far."""
    steps = (progress_in(text).step for text in _pieces_before(log, offset))
    return next((step for step in steps if step is not None), None)


def phase_before(log: ParsedLog, offset: int) -> str | None:
    pieces = _pieces_before(log, offset)
    found = (phase_in(text) or (TRAINING if progress_in(text) != Progress() else None) for text in pieces)
    return next(filter(None, found), None)


def readings_after(log: ParsedLog, offset: int) -> int:
    """How many different steps or losses the log shows after that offset, as far as its tail holds them."""
    pieces = re.split(rb"[\r\n]", log.tail[max(0, len(log.tail) - (log.size - offset)) :], maxsplit=400)[:400]
    found = {progress_in(decode(piece)) for piece in pieces if b"oss" in piece or STEP_HINT.search(piece)}
    return max(len({one.step for one in found} - {None}), len({repr(one.loss) for one in found} - {"None"}))


def last_reading_at(log: ParsedLog) -> int | None:
    """The offset of the end of the last step or loss. For one before the log's tail, that of the tail's start."""
    if log.progress.step is None and log.progress.loss is None:
        return None
    end = log.size
    for piece in reversed(re.split(rb"[\r\n]", log.tail)):
        if (b"oss" in piece or STEP_HINT.search(piece)) and progress_in(decode(piece)) != Progress():
            return end
        end -= len(piece) + 1
    return log.size - len(log.tail)


def is_bar(text: str) -> bool:
    return "%|" in text and bool(re.search(r"\d%\|[^|]{0,400}\|[^\[]{0,40}\[[^\]]{0,300}\]\s*$", text))


def _pieces_before(log: ParsedLog, offset: int) -> Iterator[str]:
    """Latest first."""
    kept = log.tail[: max(0, len(log.tail) - max(0, log.size - offset))]
    return (decode(piece[-4000:]) for piece in reversed(re.split(rb"[\r\n]", kept)[-400:]))


def _title(before: str, is_endless: bool) -> str:
    match = _BAR_TITLE.search(before + ": " * is_endless)
    return match[1].strip(": ") if match else ""
