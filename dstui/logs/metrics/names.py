"""This module gives a series the one name that it has in every source."""

import re
from functools import lru_cache

from dstui.common.text import one_line
from dstui.logs.losses import UNKNOWN_NAME, place_of
from dstui.logs.metrics.table import Columns
from dstui.records.metrics import EVALUATION_LOSS, GRADIENT_NORM, LEARNING_RATE, LOSS

BY_SAMPLES = "Train/Samples/"  # DeepSpeed's own series, whose steps count samples
_LONGEST = 200
_NO_SERIES = (
    r"(?:train/)?(?:(?:global_|current_|total_|max_)?steps?|percentage|total_flos|hp_metric"
    r"|train_(?:runtime|samples_per_second|steps_per_second))|train/train_loss|.* vs (?:samples|tokens)"
)
_EVALUATION = r"(?:eval(?:uation)?|val(?:id(?:ation)?)?)"
_USUAL = {
    LEARNING_RATE: r"(?:(?:train|actor|optim\w*)[ _/])?(?:lr|learning[ _-]?rate)(?:/learning-rate)?|lr-\w+",
    GRADIENT_NORM: r"(?:(?:train|actor)[ _/])?(?:grad(?:ient)?[ _-]?norm|gnorm)(?:/grad-norm)?",
    EVALUATION_LOSS: rf"{_EVALUATION}[ _/-](?:lm )?loss(?:_epoch| value)?|(?:lm )?loss[ _/-]{_EVALUATION}",
}


def named(columns: Columns) -> Columns:
    """Of two series that would get one name, the second keeps its own."""
    kept = [name for name in columns if _usual_name(name)]
    loss = _loss_among(kept)
    result: Columns = {LOSS: columns[loss]} if loss else {}
    for name in sorted(kept, key=lambda name: (_usual_name(name) != name, -len(columns[name].steps))):
        if name != loss:
            usual = _usual_name(name)
            result.setdefault(_as_text(name) if usual in result else usual, columns[name])
    return result


def _loss_among(names: list[str]) -> str | None:
    places = {name: place for name in names if (place := place_of(name)) is not None}
    best = min(places, key=places.__getitem__, default=None)
    return best if best and (places[best] < UNKNOWN_NAME or len(places) == 1) else None


@lru_cache(maxsize=4096)
def _usual_name(name: str) -> str:
    """It is empty for a counter or a summary."""
    name = _as_text(name)
    if re.fullmatch(_NO_SERIES, name):
        return ""
    for usual, pattern in _USUAL.items():
        if re.fullmatch(pattern, name, re.IGNORECASE):
            return usual
    return re.sub(r"^(eval|test)/", r"\1_", name.removeprefix("train/"))


def _as_text(name: str) -> str:
    return one_line(name[:_LONGEST]).strip()
