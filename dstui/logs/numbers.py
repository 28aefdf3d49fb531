"""This module reads the numbers beside the step and the loss: the learning rate, the pace and so on."""

from functools import lru_cache

from dstui.common.clues import Progress
from dstui.common.patterns import lazy_pattern
from dstui.job.framework import NumberName
from dstui.job.frameworks import from_all
from dstui.logs.losses import NUMBER
from dstui.logs.shapes import SHAPES_KEPT, shape_of
from dstui.logs.step_lines import BAR

_LABELS: dict[NumberName, str] = {
    "epoch": r"\b[Ee]poch",
    "learning_rate": r"\b(?:learning[_ ]rate|lr|LR)",
    "gradient_norm": r"\b(?:grad(?:ient)?[_ ]?norm|gnorm)",
    "loss_scale": r"(?:reducing to|Reducing dynamic loss scale from [\d.]{1,20} to|(?<!Attempted )loss[_ ]scale)",
    "samples_per_second": r"(?:CurrSamplesPerSec|[Ss]amples/s(?:ec)?|(?<!_)samples per second)",
}
# A framework's own label comes later, and so wins.
_PATTERNS = [
    (name, lazy_pattern(f"(?:{label}){NUMBER}"))
    for name, label in (*_LABELS.items(), *from_all(lambda framework: framework.number_patterns.items()))
]
_WITHOUT_A_STEP = lazy_pattern(
    "|".join(["OVERFLOW!", "Overflow detected", *from_all(lambda framework: framework.stepless_patterns)])
)
_RATE = lazy_pattern(r"\d+\.?\d*")


def has_numbers_without_a_step(text: str) -> bool:
    return bool(_WITHOUT_A_STEP.search(text))


def number_in(text: str, wanted: NumberName) -> float | None:
    where = _where_the_numbers_are(shape_of(text), wanted).get(wanted)
    return float(text[where]) if where else None


@lru_cache(maxsize=SHAPES_KEPT)
def _where_the_numbers_are(shape: str, only: NumberName | None = None) -> dict[NumberName, slice]:
    matches = ((name, pattern.search(shape)) for name, pattern in _PATTERNS if only in (None, name))
    return {name: slice(*match.span(1)) for name, match in matches if match}


def numbers_in(text: str) -> Progress:
    places = _where_the_numbers_are(shape_of(text))
    values: dict[str, float] = {name: float(text[where]) for name, where in places.items()}
    if milliseconds := values.pop("milliseconds_per_step", None):
        values["steps_per_second"] = 1000 / milliseconds
    if "/micro_step=" in text:  # DeepSpeed's timer counts its own epochs, which stay 0
        values.pop("epoch", None)
    bar = BAR.search(text) if " [" in text else None
    if bar and _RATE.fullmatch(bar["rate"] or "") and (rate := float(bar["rate"])):
        values["steps_per_second"] = 1 / rate if bar["unit"].startswith("s/") else rate
    return Progress(**values)  # type: ignore[arg-type]
