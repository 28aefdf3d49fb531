"""This module reads what one line says about the step and the loss. step_counter.py puts the lines together."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple

from dstui.common.patterns import lazy_pattern
from dstui.common.text import plain
from dstui.job.flags import as_count
from dstui.job.frameworks import from_all
from dstui.logs.losses import loss_in
from dstui.logs.shapes import SHAPES_KEPT, shape_of

# An "engine" line is DeepSpeed's own, a "batch" line stands for one batch, and a "notice" tells what is to come.
Form = Literal["bar", "line", "engine", "batch", "loss", "notice"]
Scope = Literal["run", "probably run", "probably epoch", "epoch"]


class Reading(NamedTuple):
    form: Form
    number: int | None = None  # as printed, so perhaps within an epoch
    size: int | None = None
    loss: float | None = None
    scope: Scope = "probably run"  # of the number and the size
    epoch: int | None = None
    epochs: int | None = None
    first_epoch: int | None = None
    # Of a bar.
    is_titled: bool = False  # as a training
    is_nested: bool = False
    seconds: int | None = None  # that the whole bar takes, by its own estimate
    seconds_left: int | None = None
    # Of the other forms.
    is_record: bool = False  # a loss in a dictionary, as trainers log it
    counts_batches: bool = False  # DeepSpeed makes a step for each batch
    begins_epoch: bool = False
    done_epochs: int | None = None
    resumed: int | None = None

    @property
    def shows_training(self) -> bool:
        if self.form == "bar":
            return self.is_titled or self.loss is not None or not (self.is_nested or self.size is None)
        return self.form != "notice" or self.number is not None


class _CountInALine(NamedTuple):
    scope: Scope
    number: slice
    size: slice
    epoch: slice | None = None
    epochs: slice = slice(0)


_OWN_LINES = from_all(lambda framework: framework.progress_lines)
_FIRST_EPOCHS = from_all(lambda framework: framework.first_epochs.items())
_OTHER_BARS = from_all(lambda framework: framework.other_bar_texts)
BATCH_TEXTS = from_all(lambda framework: framework.batch_texts)
_USUAL_HINTS = ("/s", "s/", "tep", "TEP", "iter", "Iter", "oss", "OSS", "poch")
_OTHER_HINTS = [line.text for line in _OWN_LINES if not any(hint in line.text for hint in _USUAL_HINTS)]
# Every line that has a reading holds one of these.
HINT = lazy_pattern("|".join(map(re.escape, [*_USUAL_HINTS, *_OTHER_HINTS, *BATCH_TEXTS])).encode())
_OWN_TEXTS = lazy_pattern("|".join(re.escape(line.text) for line in _OWN_LINES))

_UNIT = r"(?:it|iter|step|batch)(?:e?s)?"
_TIME = r"(?:\d{1,6}:)?\d\d:\d\d"
BAR = lazy_pattern(
    r"(?:\|[^|]{0,400}\| *(?P<count>\d{1,12})/(?:(?P<size>\d{1,12})|\?)|(?<![\w/.])(?P<endless>\d{1,12})it)"
    rf" \[(?:(?P<spent>{_TIME})(?:<(?P<left>{_TIME}))?)?[^\],]{{0,40}}, *(?:\?|(?P<rate>[\d.]{{1,12}})) ?"
    rf"(?P<unit>{_UNIT}/s|s/{_UNIT})(?:[^\[\]]|\[[^\[\]]{{0,200}}\]){{0,600}}\]?"
)
_BEFORE_THE_TITLE = lazy_pattern(r"^.*(?:\||\[(?:rank|default)\d+\]:|pid=\d+[^()]{0,40}\)|it/s\]|s/it\])")
_TRAINING_TITLE = lazy_pattern(r"train|epoch|episode|step|iter|loss", re.IGNORECASE)
_PHASE_TITLE = lazy_pattern(
    r"load|eval|valid|\bval\b|test|split|\bmap\b|tokeniz|sav|predict|sanity|dataset|generat|infer", re.IGNORECASE
)
_EPOCHS_TITLE = lazy_pattern(r"(?:train(?:ing)? |total )?epoch(?:s|es)?", re.IGNORECASE)

_COUNT = r"(\d{1,3}(?:,\d{3}){1,3}\b|\d{1,12})"
_COUNTED = rf"""['"]?[ :=]{{1,20}}['"\[(]? {{0,12}}{_COUNT}(?: ?(?:/|of) *{_COUNT})?\b(?!\.\d)"""
_GLOBAL_STEP = lazy_pattern(rf"(?:[Gg]lobal[_ ]?[Ss]tep(?:/max_steps)?|Acc_iter|num_updates){_COUNTED}")
_STEP = lazy_pattern(rf"\b(?:([Bb]atch(?:_idx)?)|[Ss]tep|STEP|[Ss]teps(?=:)|[Ii]ter(?:ation)?){_COUNTED}")
_BARE_STEP = lazy_pattern(r"\s{0,20}(?:[Ss]tep|[Ii]ter(?:ation)?):? ?(\d{1,12})/(\d{2,12})(?:\s*$| val_)")
_UNNAMED_STEP = lazy_pattern(r"\[?(\d{1,12})/(\d{2,12})\]?[ :,|]{1,3}[\w/ ]{0,9}[Ll]oss")
_EPOCH = lazy_pattern(
    r"(?:\b(?:[Ee]poch|EPOCH|Episode)(?:\(train\))?|\bTrain:)['\"]?[ :=\[#]{0,8}"
    r"(\d{1,6})(?:\]? ?/ ?(\d{1,6}))?\b(?!\.\d)"
)
_AFTER_THE_EPOCH = lazy_pattern(r"[\]:, ]{0,9}[\[(] {0,12}(\d{1,12})/ {0,12}(\d{1,12})")
_ENGINE = lazy_pattern(r"(?:micro_step=(\d{1,12})/global_)?step=(\d{1,12}), (?:skipped|RunningAvg)")
_RECORD = lazy_pattern(r"""\{['"]\w""")
_LONGEST = 3_000


def readings_in(piece: str) -> list[Reading]:
    """A line can be glued to a bar. `piece` may hold escape sequences: tqdm ends a nested bar with "cursor up"."""
    text = plain(piece if len(piece) <= 2 * _LONGEST else piece[:_LONGEST] + piece[-_LONGEST:])
    bar = BAR.search(text) if " [" in text and ("/s" in text or "s/" in text) else None
    if not bar:
        return [line] if (line := _line(text)) else []
    rest = text[bar.end() :]
    found = [_bar(bar, is_nested="]\x1b[A" in piece or rest.startswith("[A")), _line(rest) if rest else None]
    return [reading for reading in found if reading]


def _line(text: str) -> Reading | None:
    if _OWN_TEXTS.search(text) and (own := _own_line(text)):
        return own
    if "step=" in text and (engine := _ENGINE.search(text)):
        return Reading("engine", int(engine[2]), counts_batches=engine[1] == engine[2])
    if "oss" in text or "OSS" in text:
        loss = loss_in(text, allows_any_name=True)
        if loss is not None:
            return _counted(text, loss) or _lone_loss(text)
    return _without_a_loss(text)


def _without_a_loss(text: str) -> Reading | None:
    if step := _BARE_STEP.match(text):
        return Reading("line", int(step[1]), int(step[2]))
    if any(batch_text in text for batch_text in BATCH_TEXTS):
        return Reading("batch")
    if "poch" in text and (epoch := _EPOCH.search(text)):
        return Reading("notice", epoch=int(epoch[1]), epochs=_number(epoch[2]))
    return None


def _lone_loss(text: str) -> Reading | None:
    loss = loss_in(text)
    if loss is None:
        return None
    if _RECORD.search(text):
        return Reading("loss", loss=loss, is_record=True)
    epoch = _EPOCH.search(text)
    return Reading("loss", loss=loss, epoch=int(epoch[1]) if epoch else None, epochs=_number(epoch and epoch[2]))


def _counted(text: str, loss: float) -> Reading | None:
    """The word "step" counts only beside a loss."""
    if not (where := _where_the_count_is(shape_of(text))):
        return None
    number, size = _number(text[where.number]), _number(text[where.size])
    if not where.epoch:
        return Reading("line", number, size, loss, where.scope)
    epoch, epochs = int(text[where.epoch]), _number(text[where.epochs])
    return Reading("line", number, size, loss, where.scope, epoch, epochs, _first_epoch(text))


@lru_cache(maxsize=SHAPES_KEPT)
def _where_the_count_is(shape: str) -> _CountInALine | None:
    if step := _GLOBAL_STEP.search(shape):
        return _CountInALine("run", *_last_two_groups(step))
    epoch = _EPOCH.search(shape)
    numbers = _AFTER_THE_EPOCH.match(shape, epoch.end()) if epoch else None
    scope: Scope = "probably run"
    if numbers and "Train Epoch: " not in shape:  # PyTorch's examples count samples there
        step, scope = numbers, "probably epoch"
    elif step := _step_word(shape):
        scope = "probably epoch" if step[1] and epoch else "probably run"
    elif epoch or not (step := _UNNAMED_STEP.match(shape)):
        return None
    count = _last_two_groups(step)
    return _CountInALine(scope, *count, *_last_two_groups(epoch)) if epoch else _CountInALine(scope, *count)


def _last_two_groups(found: re.Match[str]) -> tuple[slice, slice]:
    """They are a number and its total. The slice of a missing one is empty."""
    return slice(*found.span(found.re.groups - 1)), slice(*found.span(found.re.groups))


def _step_word(text: str) -> re.Match[str] | None:
    """A bare "batch: 32" is as often the batch's size."""
    found = list(_STEP.finditer(text))
    steps = [step for step in found if not step[1]]
    batches = [step for step in found if step[3] or "poch" in text]
    return next(iter(steps or batches), None)


def _in_epoch(reading: Reading, epoch: re.Match[str] | None, text: str) -> Reading:
    if not epoch:
        return reading
    return reading._replace(epoch=int(epoch[1]), epochs=_number(epoch[2]), first_epoch=_first_epoch(text))


def _own_line(text: str) -> Reading | None:
    for line in _OWN_LINES:
        if line.text in text and (found := re.search(line.pattern, text)):
            return _from_groups(found.groupdict(), text)
    return None


def _from_groups(groups: dict[str, str | None], text: str) -> Reading:
    number = {name: _number(value) for name, value in groups.items()}.get
    last_epoch = number("last_epoch")
    epochs = number("epochs") if last_epoch is None else last_epoch + 1
    if number("step") is not None:
        return Reading("line", number("step"), number("total"), _own_loss(groups, text), "run")
    if number("batch") is not None:
        loss, epoch = _own_loss(groups, text), number("epoch")
        return Reading("line", number("batch"), number("batches"), loss, "epoch", epoch, epochs, _first_epoch(text))
    if next_epoch := number("next_epoch"):
        return Reading("notice", size=number("batches"), epoch=next_epoch, epochs=epochs, begins_epoch=True)
    return Reading(
        "notice", size=number("total"), epochs=epochs, done_epochs=number("done_epochs"), resumed=number("resumed")
    )


def _own_loss(groups: dict[str, str | None], text: str) -> float | None:
    with suppress(ValueError):
        return float(groups.get("loss") or "")
    return loss_in(text)


def _bar(bar: re.Match[str], is_nested: bool) -> Reading | None:
    text = bar.string[: bar.end()]
    title = _title(bar)
    loss = loss_in(text, allows_any_name=True) if "oss" in text else None
    is_titled = _TRAINING_TITLE.search(title) is not None
    if title and (_is_another_phase(title) or (not is_titled and loss is None)):
        return None
    count, size = int(bar["count"] or bar["endless"]), _number(bar["size"])
    if _EPOCHS_TITLE.fullmatch(title):
        return Reading("notice", count, loss=loss, epoch=count, epochs=size)
    if loss is not None and (step := _GLOBAL_STEP.search(text)):
        return Reading("line", _number(step[1]), _number(step[2]), loss, "run")
    spent, left = _seconds(bar["spent"]), _seconds(bar["left"])
    seconds = None if spent is None or left is None else spent + left
    epoch = _EPOCH.search(title) if title else None
    scope: Scope = "probably epoch" if epoch else "probably run"
    reading = Reading("bar", count, size, loss, scope, None, None, None, is_titled, is_nested, seconds, left)
    return _in_epoch(reading, epoch, text)


def _is_another_phase(title: str) -> bool:
    """A title can show the last evaluation's loss, so only its words before any loss count."""
    words = re.split(r"[\w/]*\W?[Ll]oss", title, maxsplit=1)[0]
    return bool(_PHASE_TITLE.search(words)) or any(other in title for other in _OTHER_BARS)


def _title(bar: re.Match[str]) -> str:
    before = bar.string[max(0, bar.start() - 100) : bar.start()].rstrip("0123456789% ")
    if not before.endswith(":"):
        return ""
    prefix = _BEFORE_THE_TITLE.match(before)
    return before[prefix.end() if prefix else 0 :].strip(": ")


def _first_epoch(text: str) -> int | None:
    return next((first for hint, first in _FIRST_EPOCHS if hint in text), None)


def _seconds(time: str | None) -> int | None:
    if not time:
        return None
    return 3600 * int(time[:-6] or 0) + 60 * int(time[-5:-3]) + int(time[-2:])


def _number(text: str | None) -> int | None:
    return as_count(text.replace(",", "")) if text else None
