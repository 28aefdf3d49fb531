"""This module reads what libraries print about the job: its batch, size, config, checkpoints and end."""

import re
from functools import lru_cache

from dstui.common.clues import Clue, Location, Notice, PrintedConfig, Saving, Stated
from dstui.common.patterns import lazy_pattern
from dstui.job.config import MICRO, STEPS
from dstui.job.framework import STATED_NUMBER, Statement
from dstui.job.frameworks import from_all

_STATEMENTS = (
    Statement(
        "finished initializing model", rf"(?: with | - num_params = \d+, num_elems = ){STATED_NUMBER}", ("parameters",)
    ),
    Statement("trainable params: ", rf"{STATED_NUMBER} \|\| all params: {STATED_NUMBER}", ("trainable", "parameters")),
    *from_all(lambda framework: framework.statements),
    Statement("  train_micro_batch_size_per_gpu  ", STATED_NUMBER, (MICRO,)),
    Statement("  gradient_accumulation_steps ..", rf"\.* {STATED_NUMBER}", (STEPS,)),
    Statement("  world_size ...", rf"\.* {STATED_NUMBER}", ("world_size",)),
)
_CONFIG = "  json = {"
_FINISHED = (
    *((text, "") for text in from_all(lambda framework: framework.finished_texts)),
    *from_all(lambda framework: framework.finished_patterns.items()),
)
_LAUNCHES = tuple((text, "") for text in from_all(lambda framework: framework.launch_texts))
_STARTS = from_all(lambda framework: framework.start_patterns.items())
_DONE_TEXTS = (
    *("raining complete", "raining Complete", "RAINING COMPLETE", "raining finished", "raining Finished"),
    *("raining done", "raining is done", "inished training", "inished Training", "Training time", "otal training time"),
    *("End training", "wandb: Find logs at"),
)
_DONE = lazy_pattern(
    r"(?i)training (?:complete|finished|(?:is )?done|time:? \d)|(?:finished|end) training|wandb: find logs"
)
_OF_A_PART = lazy_pattern(r"(?i)(?:epoch|fold|stage|round|step)\W{0,3}\d")
_SAVING = (
    "aving model checkpoint",
    "aving checkpoint",
    "is about to be saved",
    "Saving current state",
    *from_all(lambda framework: framework.saving_texts),
)
_READY = "is ready now"
_SAVED = ("aved checkpoint", _READY, "heckpoint saved", *from_all(lambda framework: framework.saved_texts))
_SAVING_OR_SAVED = (*_SAVING, *_SAVED)
_STEP_LABELS = ("checkpoint-", "global_step", "step[ _=-]?", *from_all(lambda framework: framework.saved_step_patterns))
_SAVED_STEP = lazy_pattern(rf"(?:{'|'.join(_STEP_LABELS)})(\d{{1,12}})\b")
_SAVED_PATH = lazy_pattern(r"(?:\bto|checkpoint:|\bin) (?![\d.]+ ?(?:s|sec|seconds|ms)\b)(\S{1,500})")
END_LITERALS = (*(text for text, _ in _FINISHED), *from_all(lambda framework: framework.summary_texts))
_NOTICE_TEXTS = (*(text for text, _ in (*_FINISHED, *_LAUNCHES, *_STARTS)), *_DONE_TEXTS)
_HAS_A_NOTICE = lazy_pattern("|".join(map(re.escape, _NOTICE_TEXTS)))
LITERALS = (_CONFIG, *END_LITERALS, *_NOTICE_TEXTS, *_SAVING_OR_SAVED, *(one.literal for one in _STATEMENTS))
_OF_JSON = lazy_pattern(r'["{}\]]|\[$|[-\d][\d.e+-]*,?$|(?:true|false|null),?$')
_LONGEST_CONFIG = 600  # lines, with other ranks' lines between them


class JobLines:
    def __init__(self) -> None:
        self._config: list[str] = []
        self._depth = self._lines = 0

    @property
    def reading(self) -> bool:
        return self._depth > 0

    def fork(self) -> "JobLines":
        twin = JobLines()
        twin._config = list(self._config)
        twin._depth = self._depth
        twin._lines = self._lines
        return twin

    def read(self, content: str, at: Location) -> Clue | None:
        if not self.reading and not _has_a_literal(content):
            return None
        if _HAS_A_NOTICE.search(content) and (notice := _notice(content, at)):
            return notice
        if content.endswith(_CONFIG):
            self._config = ["{"]
            self._depth = 1
            self._lines = 0
        elif self.reading and (config := self._read_config_line(content, at)):
            return config
        return _stated(content, at) or _saving(content, at)

    def _read_config_line(self, content: str, at: Location) -> PrintedConfig | None:
        """It returns the config at its last line."""
        self._lines += 1
        if _OF_JSON.match(content):
            self._config.append(content[:1000])
            if content.rstrip(", ").endswith("{"):
                self._depth += 1
            if content.startswith("}"):
                self._depth -= 1
            if not self._depth:
                return PrintedConfig(at, "\n".join(self._config))
        if self._lines >= _LONGEST_CONFIG:
            self._depth = 0
        return None


@lru_cache(maxsize=32)  # every rank prints the same traceback
def _has_a_literal(content: str) -> bool:
    return any(map(content.__contains__, LITERALS))


def _notice(content: str, at: Location) -> Notice | None:
    if _is_one_of(_FINISHED, content):
        return Notice(at, "trained")
    if _is_one_of(_LAUNCHES, content):
        return Notice(at, "launch")
    if _is_one_of(_STARTS, content):
        return Notice(at, "start")
    if _DONE.search(content) and not _OF_A_PART.search(content):
        return Notice(at, "said done")
    return None


def _is_one_of(lines: tuple[tuple[str, str], ...], content: str) -> bool:
    """Each line is given by a text and a pattern."""
    return any(text in content and re.search(pattern, content) for text, pattern in lines)


def _first_in(content: str, literals: tuple[str, ...]) -> str | None:
    for literal in literals:
        if literal in content:
            return literal
    return None


def _stated(content: str, at: Location) -> Stated | None:
    for statement in _STATEMENTS:
        if statement.literal not in content:
            continue
        if found := re.search(re.escape(statement.literal) + statement.pattern, content):
            numbers = [int(float(text.replace(",", "").replace("B", "e9"))) for text in found.groups()]
            return Stated(at, dict(zip(statement.names, numbers, strict=True)) | dict(statement.implies))
    return None


def _saving(content: str, at: Location) -> Saving | None:
    literal = _first_in(content, _SAVING_OR_SAVED)
    if not literal or (literal == _READY and "heckpoint" not in content):
        return None
    if re.search(r"Error|Exception|[Ff]ail|[\"'(]", content[: content.find(literal)][-200:]):
        return None
    step = _SAVED_STEP.search(content)
    path = _SAVED_PATH.search(content, content.find(literal))
    folder = re.sub(r"/[^/]*_states\.pt$", "", path[1].rstrip(".,")) if path else None
    return Saving(at, folder, int(step[1]) if step else at.step, done=literal in _SAVED)
