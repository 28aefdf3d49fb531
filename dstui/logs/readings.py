"""A reading is all that one line says about the training: the step and the loss, and the other numbers."""

import re
from dataclasses import replace

from dstui.common.clues import Progress
from dstui.common.text import plain
from dstui.job.framework import NumberName
from dstui.job.frameworks import from_all
from dstui.logs.progress import BAR, NO_PROGRESS, NUMBER, progress_in

_LABELS: dict[NumberName, str] = {
    "epoch": r"\b[Ee]poch",
    "learning_rate": r"\b(?:learning[_ ]rate|lr|LR)",
    "gradient_norm": r"\b(?:grad(?:ient)?[_ ]?norm|gnorm)",
    "loss_scale": r"(?:reducing to|Reducing dynamic loss scale from [\d.]{1,20} to|(?<!Attempted )loss[_ ]scale)",
    "samples_per_second": r"(?:CurrSamplesPerSec|[Ss]amples/s(?:ec)?|(?<!_)samples per second)",
}
# A framework's own label comes later, and so wins.
_PATTERNS = [
    (name, re.compile(f"(?:{label}){NUMBER}"))
    for name, label in (*_LABELS.items(), *from_all(lambda framework: framework.number_patterns.items()))
]
_WITHOUT_A_STEP = re.compile(
    "|".join(["OVERFLOW!", "Overflow detected", *from_all(lambda framework: framework.stepless_patterns)])
)
_RATE = re.compile(r"\d+\.?\d*")
_LEFT = re.compile(r"<(?:(\d{1,6}):)?(\d\d):(\d\d),")


def reading_in(piece: str) -> Progress:
    found = progress_in(piece)
    text = plain(piece[-4000:])
    if found == NO_PROGRESS and not _WITHOUT_A_STEP.search(text):
        return found
    values: dict[str, float] = {name: float(match[1]) for name, pattern in _PATTERNS if (match := pattern.search(text))}
    if milliseconds := values.pop("milliseconds_per_step", None):
        values["steps_per_second"] = 1000 / milliseconds
    if "/micro_step=" in text:  # DeepSpeed's timer counts its own epochs, which stay 0
        values.pop("epoch", None)
    if found.step is not None:
        values |= _pace_of_bar(text)
    return replace(found, **values)  # type: ignore[arg-type]


def _pace_of_bar(text: str) -> dict[str, float]:
    bar = BAR.search(text)
    if not bar or not _RATE.fullmatch(bar["rate"] or ""):
        return {}
    values = {}
    if rate := float(bar["rate"]):
        values["steps_per_second"] = 1 / rate if bar["unit"].startswith("s/") else rate
    if left := _LEFT.search(text):
        values["seconds_left"] = 3600 * int(left[1] or 0) + 60 * int(left[2]) + int(left[3])
    return values
