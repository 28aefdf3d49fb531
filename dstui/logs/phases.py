"""What a job says that it is busy with, apart from training."""

import re

DOWNLOADING, LOADING, PREPARING, COMPILING = "downloading", "loading the model", "preparing data", "compiling ops"
SETTING_UP, RESUMING, TRAINING = "setting up the optimizer", "loading a checkpoint", "training"
EVALUATING, SAVING = "evaluating", "saving a checkpoint"

_ANNOUNCEMENTS = (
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
        r"\b(?:Map|Filter)(?: \(num_proc=\d+\))?: |Running tokenizer|Tokenizing|Generating \w+ split|Grouping texts"
        r"|Converting format",
    ),
    (COMPILING, r"Building extension module|Emitting ninja build file"),
    (
        SETTING_UP,
        r"Before initializing optimizer states|Creating \S+ ZeRO stage|Adam Optimizer #\d+ is created"
        r"|Stage 3 initialize beginning",
    ),
)
_ENDING = re.compile(
    r"'eval_(?:loss|runtime)':|\bppl: |validation loss at|is ready now|successfully saved|[Cc]heckpoint (?:\S+ )?saved"
    r"|\b[Ss]aved (?:the )?(?:checkpoint|model|state)|(?:[Dd]one|[Ff]inished) (?:saving|eval)"
)
_PATTERNS = [(phase, re.compile(pattern)) for phase, pattern in _ANNOUNCEMENTS]


def phase_in(text: str) -> str | None:
    return next((phase for phase, pattern in _PATTERNS if pattern.search(text)), None)


def ends_a_phase(text: str) -> bool:
    return bool(_ENDING.search(text))
