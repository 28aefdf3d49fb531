"""A phase is what a job says that it is busy with."""

import re
from typing import Final, Literal

from dstui.common.patterns import lazy_pattern
from dstui.job.frameworks import from_all

Phase = Literal[
    "downloading",
    "loading the model",
    "preparing data",
    "compiling ops",
    "setting up the optimizer",
    "loading a checkpoint",
    "training",
    "evaluating",
    "saving a checkpoint",
]
DOWNLOADING: Final = "downloading"
LOADING: Final = "loading the model"
PREPARING: Final = "preparing data"
COMPILING: Final = "compiling ops"
SETTING_UP: Final = "setting up the optimizer"
RESUMING: Final = "loading a checkpoint"
TRAINING: Final = "training"
EVALUATING: Final = "evaluating"
SAVING: Final = "saving a checkpoint"

_ANNOUNCEMENTS: tuple[tuple[Phase, str], ...] = (
    (SAVING, r"\b[Ss]aving\b|is about to be saved|\bWriting (?:model|checkpoint)|^\W{0,9}[Cc]heckpointing\b"),
    (
        EVALUATING,
        r"(?i:\b(?:running|starting|beginning|begin|start) (?:the )?(?:eval|valid|predict|test))"
        r"|(?i:\b(?:evaluating|validating)\b|^\W{0,9}(?:eval(?:uation)?|valid(?:ation)?|val)\b(?![ /_]loss))",
    ),
    (RESUMING, r"Loading checkpoint from|Attempting to resume|[Ll]oading checkpoint (?:at|from)|Resuming from"),
    (LOADING, r"Loading (?:checkpoint shards|weights|safetensors|model)|loading weights file"),
    (DOWNLOADING, r"\bDownloading\b|Fetching \d+ files|\d%\|.{0,200}B/s\]"),
    (
        PREPARING,
        r"\b(?:Map|Filter)(?: \(num_proc=\d+\))?: |Running tokenizer|Tokenizing|Generating \w+ split|Grouping texts",
    ),
    (COMPILING, r"Building extension module|Emitting ninja build file"),
    (
        SETTING_UP,
        r"Before initializing optimizer states|Creating \S+ ZeRO stage|Adam Optimizer #\d+ is created"
        r"|Stage 3 initialize beginning",
    ),
)
_FRAMEWORKS_ANNOUNCEMENTS = {
    SAVING: [re.escape(text) for text in from_all(lambda framework: framework.saving_texts)],
    PREPARING: list(from_all(lambda framework: framework.preparing_patterns)),
}
_ENDINGS = (
    r"is ready now|[Cc]heckpoint (?:\S+ )?saved",
    r"\b[Ss]aved (?:the )?(?:checkpoint|model|state)|(?:[Dd]one|[Ff]inished) (?:saving|eval)",
    *from_all(lambda framework: framework.phase_end_patterns),
    *map(re.escape, from_all(lambda framework: framework.saved_texts)),
)
_ENDING = lazy_pattern("|".join(_ENDINGS))
_PATTERNS = [
    (phase, lazy_pattern("|".join([pattern, *_FRAMEWORKS_ANNOUNCEMENTS.get(phase, [])])))
    for phase, pattern in _ANNOUNCEMENTS
]


def phase_in(text: str) -> Phase | None:
    for phase, pattern in _PATTERNS:
        if pattern.search(text):
            return phase
    return None


def ends_a_phase(text: str) -> bool:
    return bool(_ENDING.search(text))
