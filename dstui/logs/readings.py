"""All that a line of training output says about the training: the step and loss, and the other numbers."""

import re
from dataclasses import replace

from dstui.common.clues import Progress
from dstui.common.text import plain
from dstui.logs.progress import BAR, NUMBER, progress_in

_NAMES = {
    "epoch": r"\b[Ee]poch",
    "learning_rate": r"\b(?:learning[_ ]rate|lr|LR)",
    "gradient_norm": r"\b(?:grad(?:ient)?[_ ]?norm|gnorm)",
    "loss_scale": r"(?:reducing to|Reducing dynamic loss scale from [\d.]{1,20} to|(?<!Attempted )loss[_ ]scale)",
    "samples_per_second": r"(?:CurrSamplesPerSec|[Ss]amples/s(?:ec)?|(?<!_)samples per second)",
    "milliseconds": r"elapsed time per iteration \(ms\)",
}
_PATTERNS = {name: re.compile(pattern + NUMBER) for name, pattern in _NAMES.items()}
_WITHOUT_A_STEP = re.compile(r"OVERFLOW!|Overflow detected|Samples/sec:|Beginning of Epoch")
_LEFT = re.compile(r"<(?:(\d{1,6}):)?(\d\d):(\d\d),")


def reading_in(piece: str) -> Progress:
    found, text = progress_in(piece), plain(piece[-4000:])
    if found == Progress() and not _WITHOUT_A_STEP.search(text):
        return found
    values = {name: float(match[1]) for name, pattern in _PATTERNS.items() if (match := pattern.search(text))}
    if milliseconds := values.pop("milliseconds", None):
        values["steps_per_second"] = 1000 / milliseconds
    if "/micro_step=" in text:  # DeepSpeed's timer counts its own epochs, which stay 0
        values.pop("epoch", None)
    if found.step is not None and (bar := BAR.search(text)) and re.fullmatch(r"\d+\.?\d*", bar["rate"] or ""):
        if rate := float(bar["rate"]):
            values["steps_per_second"] = 1 / rate if bar["unit"].startswith("s/") else rate
        if left := _LEFT.search(text):
            values["seconds_left"] = 3600 * int(left[1] or 0) + 60 * int(left[2]) + int(left[3])
    return replace(found, **values)  # type: ignore[arg-type]
