"""What libraries print about the job itself: its batch, its size, DeepSpeed's config and its checkpoints."""

import re

from dstui.common.clues import Clue, Location, PrintedConfig, Saving, Stated

_NUMBER = r"(\d[\d,]{0,20}(?:\.\d{1,4})?B?)"
_MICRO, _STEPS = "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"
# A literal, the pattern that follows it, and the names of its numbers.
_STATEMENTS = (
    ("finished initializing model", rf"(?: with | - num_params = \d+, num_elems = ){_NUMBER}", ("parameters",)),
    ("Number of trainable parameters", rf" = {_NUMBER}", ("trainable",)),
    ("trainable params: ", rf"{_NUMBER} \|\| all params: {_NUMBER}", ("trainable", "parameters")),
    ("number of parameters on (tensor", rf"[^:]{{1,80}}\(0, 0\): {_NUMBER}", ("shard",)),
    ("Instantaneous batch size per device", rf" = {_NUMBER}", (_MICRO,)),
    ("Gradient Accumulation steps", rf" = {_NUMBER}", (_STEPS,)),
    ("  train_micro_batch_size_per_gpu  ", _NUMBER, (_MICRO,)),
    ("  gradient_accumulation_steps ..", rf"\.* {_NUMBER}", (_STEPS,)),
    ("  world_size ...", rf"\.* {_NUMBER}", ("world_size",)),
)
_CONFIG = "  json = {"
_SAVING = ("aving model checkpoint", "aving checkpoint", "is about to be saved", "Saving current state")
_SAVED = ("aved checkpoint", "is ready now", "heckpoint saved")
_SAVED_STEP = re.compile(r"(?:checkpoint-|global_step|iteration +|step[ _=-]?)(\d{1,12})\b")
_SAVED_PATH = re.compile(r"(?:\bto|checkpoint:|\bin) (\S{1,500})")
LITERALS = (_CONFIG, *_SAVING, *_SAVED, *(literal for literal, _, _ in _STATEMENTS))
_OF_JSON = re.compile(r'["{}\]]|\[$|[-\d][\d.e+-]*,?$|(?:true|false|null),?$')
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
        twin._config, twin._depth, twin._lines = list(self._config), self._depth, self._lines
        return twin

    def read(self, content: str, at: Location) -> Clue | None:
        if content.endswith(_CONFIG):
            self._config, self._depth, self._lines = ["{"], 1, 0
        elif self.reading:
            self._lines += 1
            if _OF_JSON.match(content):
                self._config.append(content[:1000])
                self._depth += content.rstrip(", ").endswith("{") - content.startswith("}")
                if not self._depth:
                    return PrintedConfig(at, "\n".join(self._config))
            self._depth *= self._lines < _LONGEST_CONFIG
        for literal, pattern, names in _STATEMENTS:
            if literal in content and (found := re.search(re.escape(literal) + pattern, content)):
                numbers = (float(text.replace(",", "").replace("B", "e9")) for text in found.groups())
                return Stated(at, dict(zip(names, map(int, numbers), strict=True)))
        return _saving(content, at)


def _saving(content: str, at: Location) -> Saving | None:
    literal = next((literal for literal in (*_SAVING, *_SAVED) if literal in content), None)
    if not literal or ("ready" in literal and "heckpoint" not in content):
        return None
    if re.search(r"Error|Exception|[Ff]ail|[\"'(]", content[: content.find(literal)][-200:]):
        return None
    step, path = _SAVED_STEP.search(content), _SAVED_PATH.search(content, content.find(literal))
    folder = re.sub(r"/[^/]*_states\.pt$", "", path[1].rstrip(".,")) if path else None
    return Saving(at, folder, int(step[1]) if step else at.step, done=literal in _SAVED)
