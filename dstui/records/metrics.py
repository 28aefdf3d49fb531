"""These are the numbers that a job has reported, by step."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Final, Literal

from dstui.common.frozen import frozen

# Every source gives these series the same names. Any other keeps the job's own.
LOSS: Final = "loss"
EVALUATION_LOSS: Final = "eval_loss"
GRADIENT_NORM: Final = "grad_norm"
LEARNING_RATE: Final = "learning_rate"

StepMarkKind = Literal["checkpoint", "resume", "failure"]


@frozen
class Series:
    """Its steps rise strictly. A value may be NaN or infinite. Long ones are arrays, and nobody changes them."""

    name: str
    steps: Sequence[int]
    values: Sequence[float]


@frozen
class StepMark:
    kind: StepMarkKind
    step: int
    text: str = ""


@frozen
class Metrics:
    series: Mapping[str, Series] = field(default_factory=dict)  # the four above come first
    marks: tuple[StepMark, ...] = ()
    files: tuple[str, ...] = ()  # that were read
    problems: tuple[str, ...] = ()  # a sentence for each file that is damaged or was left out
