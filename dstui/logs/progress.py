"""This module reads the step and the loss from a line of training output."""

import re
from collections.abc import Iterator
from contextlib import suppress

from dstui.common.clues import ParsedLog, Progress
from dstui.common.text import decode, plain
from dstui.job.flags import as_count
from dstui.job.frameworks import FRAMEWORKS, from_all
from dstui.logs.phases import TRAINING, Phase, phase_in

# These are the frameworks' own progress lines, each under a text that it holds.
_STEP_LINES = tuple(
    dict.fromkeys((one.step_text or "", re.compile(one.step_pattern)) for one in FRAMEWORKS if one.step_pattern)
)
_SUMMARIES = from_all(lambda framework: framework.summary_texts)
_USUAL_HINTS = ("/s", "s/", "tep", "iter")
_OTHER_HINTS = [text for text, _ in _STEP_LINES if not any(hint in text for hint in _USUAL_HINTS)]
# Every line in which `progress_in` finds a step holds one of these.
STEP_HINT = re.compile("|".join(map(re.escape, [*_USUAL_HINTS, *_OTHER_HINTS])).encode())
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
_ENGINE_LINE = re.compile(r"step=\d+, (?:skipped|RunningAvg)")
NUMBER = (
    r"""['"]?[ :=]{1,20}(?:tensor\(|['\[])?(-?\d{1,30}\.?\d{0,30}(?:[eE][-+]?\d{1,3})?|(?i:-?nan|-?inf(?:inity)?))\b"""
)
_LOSS_PREFIX = "|".join(map(re.escape, ("train_", *from_all(lambda framework: framework.loss_prefix_texts))))
_LOSS = re.compile(
    rf"(?:\b|{_LOSS_PREFIX})"
    r"(?i:(?<!eval[ /])(?<!val[ /])(?<!valid[ /])(?<!validation )(?<!test[ /])(?<!z-)(?<!aux ))[Ll]oss(?:_step)?"
    rf"{NUMBER}"
)
_LONGEST = 2_000
NO_PROGRESS = Progress()


def progress_in(piece: str) -> Progress:
    """`piece` may hold escape sequences: tqdm ends a nested bar, such as an evaluation's, with "cursor up"."""
    text = plain(piece if len(piece) <= 2 * _LONGEST else piece[:_LONGEST] + piece[-_LONGEST:])
    loss = _loss_in(text) if "oss" in text else None
    if found := _step_line(text, loss):
        return found
    if " [" in text and (bar := BAR.search(text)):
        return _bar_progress(bar, loss, is_nested=piece.rstrip().endswith("[A"))
    if "/" in text and (step := _BARE_STEP.match(text)):
        return Progress(int(step[1]), int(step[2]))
    return NO_PROGRESS if loss is None else Progress(loss=loss)


def is_summary(text: str) -> bool:
    """A summary is the line in which a framework sums up the whole training."""
    for summary in _SUMMARIES:  # noqa: SIM110, as any() takes several times as long on every line
        if summary in text:
            return True
    return False


def _loss_in(text: str) -> float | None:
    found = _LOSS.search(text)
    return float(found[1]) if found and not is_summary(text) else None


def _step_line(text: str, loss: float | None) -> Progress | None:
    """The word "step" counts only beside a loss, or in a line that DeepSpeed or a framework is known to print."""
    for hint, pattern in _STEP_LINES:
        if hint in text and (line := pattern.search(text)):
            return _from_groups(line, loss) or _named_step(text, loss)
    if loss is not None or _ENGINE_LINE.search(text):
        return _named_step(text, loss)
    return None


def _from_groups(line: re.Match[str], loss: float | None) -> Progress | None:
    groups = line.groupdict()
    step = as_count(groups.get("step"))
    if step is None:
        return None
    if groups.get("loss"):
        with suppress(ValueError):
            loss = float(groups["loss"])
    return Progress(step, as_count(groups.get("total")), loss)


def _named_step(text: str, loss: float | None) -> Progress | None:
    step = _STEP.search(text)
    if not step:
        return None
    if _NOT_TRAINING.search(text, max(0, step.start() - 20), step.start()):
        return NO_PROGRESS
    total = int(step[2].replace(",", "")) if step[2] else None
    return Progress(int(step[1].replace(",", "")), total, loss)


def _bar_progress(bar: re.Match[str], loss: float | None, is_nested: bool) -> Progress:
    if title := _title(bar):
        is_training = _TRAINING_TITLE.search(title) is not None and not _PHASE_TITLE.search(title)
    else:
        is_training = loss is not None or not (is_nested or bar["endless"])
    if not is_training:
        return NO_PROGRESS
    return Progress(int(bar["count"] or bar["endless"]), int(bar["total"]) if bar["total"] else None, loss)


def last_step_in(data: bytes) -> Progress | None:
    """It tries only the last few pieces that may hold a step."""
    data = data.replace(b"\r", b"\n")
    end = len(data)
    tries = 0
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
    """It returns the last step printed up to that offset, if the log's tail reaches back so far."""
    steps = (progress_in(text).step for text in _pieces_before(log, offset))
    return next((step for step in steps if step is not None), None)


def phase_before(log: ParsedLog, offset: int) -> Phase | None:
    for text in _pieces_before(log, offset):
        if phase := phase_in(text):
            return phase
        if progress_in(text) != NO_PROGRESS:
            return TRAINING
    return None


def readings_after(log: ParsedLog, offset: int) -> int:
    """It counts the different steps or losses after that offset, as far as the log's tail holds them."""
    pieces = re.split(rb"[\r\n]", log.tail[max(0, len(log.tail) - (log.size - offset)) :], maxsplit=400)[:400]
    found = {progress_in(decode(piece)) for piece in pieces if b"oss" in piece or STEP_HINT.search(piece)}
    steps = {one.step for one in found if one.step is not None}
    losses = {repr(one.loss) for one in found if one.loss is not None}  # as text, since NaN differs from itself
    return max(len(steps), len(losses))


def last_reading_at(log: ParsedLog) -> int | None:
    """It returns the offset at which the last step or loss ends, or the tail's start if that lies before it."""
    if log.progress.step is None and log.progress.loss is None:
        return None
    end = log.size
    for piece in reversed(re.split(rb"[\r\n]", log.tail)):
        if (b"oss" in piece or STEP_HINT.search(piece)) and progress_in(decode(piece)) != NO_PROGRESS:
            return end
        end -= len(piece) + 1
    return log.size - len(log.tail)


def is_bar(text: str) -> bool:
    return "%|" in text and bool(re.search(r"\d%\|[^|]{0,400}\|[^\[]{0,40}\[[^\]]{0,300}\]\s*$", text))


def _pieces_before(log: ParsedLog, offset: int) -> Iterator[str]:
    """The latest comes first."""
    kept = log.tail[: max(0, len(log.tail) - max(0, log.size - offset))]
    return (decode(piece[-4000:]) for piece in reversed(re.split(rb"[\r\n]", kept)[-400:]))


def _title(bar: re.Match[str]) -> str:
    before = bar.string[max(0, bar.start() - 60) : bar.start()]
    if bar["endless"]:
        before += ": "
    match = _BAR_TITLE.search(before)
    return match[1].strip(": ") if match else ""
