"""This module reads how fast a job gets through its tokens. It goes only by the job's own counts and figures."""

import re

from dstui.common.clues import Progress
from dstui.common.patterns import lazy_pattern

_DIGITS = r"(\d{1,3}(?:,\d{3}){1,6}(?:\.\d{1,9})?|\d{1,18}(?:\.\d{1,18})?(?:[eE]\+?\d\d?)?)([kKMB]?)(?!\w|[.,]\d)"
_VALUE = rf"['\"]?\s*[:=]\s*['\"]?{_DIGITS}"
_START = r"(?<![\w/])(?:train/)?"
_UNIT = r"tok(?:ens)?(?:/s(?:ec(?:ond)?)?|[_ ]per[_ ]sec(?:ond)?)"
_TOTAL = lazy_pattern(
    rf"{_START}(?:num_input_tokens_seen|num_tokens|total_tokens|tokens[_ ]seen|consumed[_ ]tokens|tokens/total){_VALUE}"
)
_RATE = lazy_pattern(rf"(?i:{_START}{_UNIT}){_VALUE}")
_RATE_BEFORE_ITS_UNIT = lazy_pattern(rf"[|,(] *{_DIGITS} {_UNIT}\b(?![/:=]| +(?:\d|per))")
# "tgs" is Megatron-DeepSpeed's, and "tps" torchtitan's.
_RATE_OF_A_GPU = lazy_pattern(
    rf"(?i:{_START}(?:{_UNIT}(?:/|[_ ]per[_ ])(?:gpu|device)|tokens per gpu per second \(tgs\)|tps(?=.*mfu))){_VALUE}"
)
_MULTIPLES = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9}
_FEWEST_RISES = 2
_LEAST_GROWTH = 0.02  # of a total with four digits, as the Trainer prints floats; the error is then 5% at most
_MOST_SHRINKING = 3  # by which a step's tokens may fall short of the run's mean


class TokenMeter:
    def __init__(self) -> None:
        self._last: tuple[int, float] | None = None  # a step and its total
        self._base: tuple[int, float] | None = None  # from which the growth is measured
        self._rises = 0
        self._has_fallen = False

    def read(self, text: str, step: int | None) -> Progress:
        """It returns what a line of the training adds."""
        if "ok" not in text and "tps" not in text:
            return Progress()
        total = _number(_TOTAL, text)
        return Progress(
            tokens_per_step=self._per_step(step, total) if step and total else None,
            tokens_per_second=_number(_RATE, text) or _number(_RATE_BEFORE_ITS_UNIT, text),
            gpu_tokens_per_second=_number(_RATE_OF_A_GPU, text),
        )

    def _per_step(self, step: int, total: float) -> float | None:
        """Some scripts give one batch's tokens the same name. A total never falls, and grows as it has before."""
        if not self._last or not self._base or step < self._last[0]:
            self._last = self._base = step, total
            return None
        if step == self._last[0]:  # another rank's line
            return None
        self._has_fallen |= total < self._last[1]
        self._rises += total > self._last[1]
        self._last = step, total
        growth = total - self._base[1]
        is_coarse = growth < _LEAST_GROWTH * total and float(f"{total:.4g}") == total
        if self._has_fallen or self._rises < _FEWEST_RISES or is_coarse:
            return None
        per_step, self._base = growth / (step - self._base[0]), self._last
        return per_step if per_step * _MOST_SHRINKING >= total / step else None


def _number(pattern: re.Pattern[str], text: str) -> float | None:
    found = pattern.search(text)
    return float(found[1].replace(",", "")) * _MULTIPLES[found[2]] if found else None
