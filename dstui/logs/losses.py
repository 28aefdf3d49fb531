"""This module finds the training's loss in a line. It goes by many names, and an evaluation's is not it."""

import re
from functools import lru_cache

from dstui.common.patterns import lazy_pattern
from dstui.job.frameworks import from_all
from dstui.logs.shapes import SHAPES_KEPT, shape_of

NUMBER = (
    r"""['"]?[ :=]{1,20}(?:(?:tensor|np\.float\d\d|array)\(|['"\[])?"""
    r"(-?\d{1,30}\.?\d{0,30}(?:[eE][-+]?\d{1,3})?|(?i:-?nan|-?inf(?:inity)?))\b"
)
# The word, the rest of its name, a word that qualifies it, and the value.
_LOSS = re.compile(rf"(?:[Ll]oss|LOSS)([\w/.-]{{0,30}})(?: ?\((\w{{1,12}})\)| (train|avg|mean|is|of))?{NUMBER}")
_NAME_BEFORE = re.compile(r"(?:([A-Za-z]{1,20}) )?([\w/.-]{0,40})$")
_BEST_NAMES = (
    *("loss", "train loss", "training loss", "loss train", "train loss step", "loss step", "total loss", "loss total"),
    *(re.sub(r"[\W_]+", " ", name) for name in from_all(lambda framework: framework.loss_names)),
    *("step loss", "batch loss", "running loss", "avg loss", "average loss", "mean loss", "train loss epoch"),
)
_OF_AN_EVALUATION = frozenset("eval evaluation val valid validation test testing dev v best".split())
_OF_A_SIDE_TERM = frozenset("aux auxiliary z moe router balancing kl entropy vf value critic cri reg".split())
_OF_A_SETTING = frozenset("scale scaler scaling weight weights coef coeff wt type fn ratio factor lambda mask".split())
_NOT_THE_TRAININGS = _OF_AN_EVALUATION | _OF_A_SIDE_TERM | _OF_A_SETTING
_QUALIFIERS = _NOT_THE_TRAININGS | {name.split()[0] for name in _BEST_NAMES} - {"loss", "step", "batch"}
UNKNOWN_NAME = len(_BEST_NAMES)

_EVALUATION = lazy_pattern(
    r"(?<![\w/.-])(?:eval(?:uation|uating)?|val(?:id|idate|idation|idating)?|test(?:ing)?)(?![\w/.=-])"
    r"(?! (?:\w+ )?(?:loss|acc|ppl|bpb))",
    re.IGNORECASE,
)
_OTHER_LINES = re.compile("|".join(["wandb: ", *from_all(lambda framework: framework.other_loss_patterns)]))
_SUMMARIES = from_all(lambda framework: framework.summary_texts)
_FLOORS = from_all(lambda framework: framework.unknown_losses_below.items())
_MOST_NAMES = 30


def loss_in(text: str, allows_any_name: bool = False) -> float | None:
    """Beside a step, a loss of any name will do, if it is the only one."""
    where = _where_the_loss_is(shape_of(text), allows_any_name)
    if not where or is_summary(text) or _OTHER_LINES.search(text):
        return None
    value = float(text[where])
    for hint, floor in _FLOORS:
        if value < floor and hint in text:
            return None
    return value


@lru_cache(maxsize=SHAPES_KEPT)
def _where_the_loss_is(shape: str, allows_any_name: bool) -> slice | None:
    named = _named_losses(shape)
    if not named:
        return None
    place, start, value_span = min(named)
    if place == UNKNOWN_NAME and (len(named) > 1 or not allows_any_name):
        return None
    return None if _is_evaluation(shape, start) else slice(*value_span)


def all_losses_in(text: str) -> tuple[str, ...]:
    """It returns them as printed, an evaluation's and a side term's too."""
    return tuple(found[4] for found in _LOSS.finditer(text)) if "oss" in text or "OSS" in text else ()


def _is_evaluation(text: str, end: int) -> bool:
    """The text before `end` announces an evaluation, and no training after it."""
    start = max(0, end - 120)
    near = text[start:end].lower()
    if "val" not in near and "test" not in near:
        return False
    words = list(_EVALUATION.finditer(text, start, end + 12))
    before = [word for word in words if word.end() <= end]
    return bool(before) and "rain" not in text[before[-1].end() : end]


def is_summary(text: str) -> bool:
    """A summary is the line in which a framework sums up the whole training."""
    for summary in _SUMMARIES:  # noqa: SIM110, as any() takes several times as long on every line
        if summary in text:
            return True
    return False


@lru_cache(maxsize=512)
def place_of(name: str) -> int | None:
    """The better a name fits the training's loss, the lower its place. It has none if it is another value's."""
    words = re.findall(r"[a-z]+", name.lower())
    if "loss" not in words or not _NOT_THE_TRAININGS.isdisjoint(words):
        return None
    joined = " ".join(words)
    return _BEST_NAMES.index(joined) if joined in _BEST_NAMES else UNKNOWN_NAME


def _named_losses(text: str) -> list[tuple[int, int, tuple[int, int]]]:
    """It returns the place of each name, where it stands, and the span of its value."""
    named = []
    for found in _LOSS.finditer(text):
        start = found.start()
        place = _place_in_line(text[max(0, start - 24) : start].lstrip("0123456789."), *found.group(1, 2, 3))
        if place is not None:
            named.append((place, start, found.span(4)))
        if len(named) > _MOST_NAMES:
            break
    return named


def _place_in_line(before: str, rest: str, in_brackets: str | None, word_after: str | None) -> int | None:
    if before[-1:] in "'\"|,:" and not rest and not in_brackets and not word_after:
        return 0
    found = _NAME_BEFORE.search(before)
    assert found
    word, start = (found[1] or "").lower(), found[2]
    qualifier = (in_brackets or word_after or "").lower()
    name = f"{start}loss{rest}"
    if word in _QUALIFIERS:
        name = f"{word} {name}"
    if qualifier in _NOT_THE_TRAININGS:
        name = f"{name} {qualifier}"
    return place_of(name)
