"""Ranks wait for each other for several reasons. This module tells them apart, for a timeout and for a hang."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from dstui.common.clues import Error, Frame
from dstui.common.frozen import frozen
from dstui.diagnose import thresholds
from dstui.diagnose.causes.surroundings import Surroundings, passes_through
from dstui.logs import phases

Reason = Literal[
    "lock", "slow start", "saving", "evaluating", "different modules", "uneven data", "out of step", "first collective"
]
_BAR = r"(\d{1,3})%\|[^|\n]{0,400}\|[^\[\n]{0,40}\[([\d:]{4,9})<([\d:]{4,9}|\?)[^\]\n]{0,200}\]"
_STARTING = (phases.PREPARING, phases.DOWNLOADING, phases.LOADING)
_PREPARES = r"-packages/datasets/(?:arrow_dataset|builder|load)\.py:(?:map|filter|load_dataset)|file_download\.py"
_SAVES = r":_?save(?:_(?:checkpoint|state|model|pretrained|16bit_model|zero_checkpoint))?$|:_zero3_consolidated"
_EVALUATES = r":(?:_?evaluate|evaluation_loop|_?validate|validation_step|generate)$"
_EXPERTS = r"(?i)mixtral|moe(?-i:(?![a-z]))|deepseek[-_]?v[23]|-A\d{1,2}B\b|gpt[-_]oss"
_IMAGES = r"(?i)llava|[-_\d]vl(?-i:(?![a-z]))|internvl|idefics|paligemma|mllama|[-_]omni|vision_tower|minicpm-?v"


@frozen
class Bar:
    text: str
    percent: int
    seconds: int | None  # that it needs in all


@frozen
class Stall:
    around: Surroundings
    step: int | None
    phase: str | None
    first_error: Error | None = None
    late_frames: Sequence[Frame] = ()  # of the ranks that the others wait for, where their stacks were taken
    lock_has_a_builder: bool = False
    collectives_differ: bool = False  # as the Flight Recorder or NCCL shows

    @cached_property
    def reason(self) -> Reason | None:
        signs: tuple[tuple[Reason, bool], ...] = (
            ("lock", self._waits_for_a_lock),
            ("slow start", self._is_still_starting and not self.is_out_of_step),
            ("saving", self._is_in(phases.SAVING, _SAVES) or self.is_due_to_save),
            ("evaluating", self._is_in(phases.EVALUATING, _EVALUATES)),
            ("different modules", self._may_run_different_modules),
            ("uneven data", self._is_at_the_end),
            ("out of step", self.is_out_of_step),
            ("first collective", self._is_at_the_first_collective),
        )
        return next((reason for reason, holds in signs if holds), None)

    @cached_property
    def calls(self) -> list[Error]:
        """These reports name the collective in which a rank waited."""
        return [error for error in self.around.errors if error.fields.get("sequence", "").isdecimal()]

    @property
    def sequence(self) -> int | None:
        return max((int(call.fields["sequence"][:18]) for call in self.calls), default=None)

    @cached_property
    def is_out_of_step(self) -> bool:
        if self.collectives_differ or self.has("collective-mismatch"):
            return True
        same = [call.fields for call in self.calls if call.fields["sequence"] == self.calls[0].fields["sequence"]]
        # Ranks may send different amounts to each other, but must reduce and gather equal ones.
        equal = [one for one in same if re.search("REDUCE|ALLGATHER", one.get("operation", "")) and "elements" in one]
        return len({one.get("operation") for one in same}) > 1 or len({one["elements"] for one in equal}) > 1

    @property
    def reporters(self) -> set[int]:
        named = {int(call.fields["reporter"][:9]) for call in self.calls if "reporter" in call.fields}
        by_gloo = [error for error in self.around.errors if error.signature and error.signature.id == "gloo-timeout"]
        return named | {error.rank for error in by_gloo if error.rank is not None}

    @property
    def all_arrived(self) -> bool:
        """Every rank waited in the collective, so none was late."""
        size = self.around.launch.world_size
        return bool(size) and len(self.reporters) == size

    @property
    def is_due_to_save(self) -> bool:
        """The framework saves at this step, of which its log need not say anything."""
        job = self.around.job
        interval = job.count(job.framework.save_interval_flag) or 0
        return not self.late_frames and interval > 1 and bool(self.step) and (self.step or 0) % interval == 0

    def has(self, signature: str) -> bool:
        return any(error.signature and error.signature.id == signature for error in self.around.errors)

    @cached_property
    def timeout(self) -> int | None:
        """It is in seconds."""
        said = " ".join(error.at.text for error in self.around.errors)
        found = re.search(r"(?:Timeout\(ms\)=|waiting |timeout after )(\d{4,12})", said)
        return int(found[1]) // 1000 if found else None

    @cached_property
    def bar(self) -> Bar | None:
        """It is the last one that was drawn before the wait was noticed."""
        for line in reversed(self._lines):
            if "%|" in line and (found := re.search(_BAR, line)):
                seconds = None if found[3] == "?" else _seconds(found[2]) + _seconds(found[3])
                text = re.sub(r"\|[^|]*\|", "", line[max(0, found.start() - 60) : found.end()], count=1)
                return Bar(" ".join(text.split()), int(found[1]), seconds)
        return None

    @cached_property
    def model_kind(self) -> Literal["experts", "images"] | None:
        job = self.around.job
        names = [job.framework.model_name(job) or "", *(frame.path for frame in self.around.frames)]
        names += re.findall(r"initializing (\w{1,60})\.|Model config (\w{1,60})|$", self.around.text)[0]
        names += [word for word in job.command.script if "/" in word] if job.command else []
        if re.search(_EXPERTS, " ".join(names)):
            return "experts"
        return "images" if re.search(_IMAGES, " ".join(names)) else None

    @cached_property
    def extensions_root(self) -> str | None:
        """It is the folder of compiled ops, if the log has come to that folder and no further."""
        for line in reversed(self._lines):
            if found := re.search(r"Using (\S{1,300}) as PyTorch extensions root", line):
                return found[1]
            if re.search(r"extension module|Time to load|ninja|%\|", line):
                return None
        return None

    @cached_property
    def _lines(self) -> list[str]:
        return self.around.text_up_to(self.first_error).split("\n")[-thresholds.LINES_BEFORE_A_STALL :]

    @property
    def _waits_for_a_lock(self) -> bool:
        if self.lock_has_a_builder or self.around.passes_through("_run_ninja_build"):
            return False
        if self.around.passes_through(r"file_baton\.py:wait"):
            return True
        has_stacks = self.late_frames or (self.around.frames and not self.first_error)
        return not self.step and not has_stacks and self.extensions_root is not None

    @property
    def _is_still_starting(self) -> bool:
        if self.late_frames:
            return passes_through(self.late_frames, _PREPARES)
        return self.phase in _STARTING and not self.all_arrived and bool(self.bar and self.bar.percent < 100)

    def _is_in(self, phase: str, functions: str) -> bool:
        if self.late_frames:  # then either the late ranks or the waiting ones must be there alone
            late = sum(passes_through([frame], functions) for frame in self.late_frames)
            everywhere = sum(passes_through([frame], functions) for frame in self.around.frames)
            return everywhere > 0 and late in (0, everywhere)
        return self.phase == phase or self.around.passes_through(functions)

    @property
    def _may_run_different_modules(self) -> bool:
        if self.late_frames and not passes_through(self.late_frames, "deepspeed/runtime/zero/|torch/autograd/"):
            return False
        if self._is_at_the_first_collective or self.around.zero_stage not in (3, None):
            return False
        if self.around.zero_stage == 3:
            return bool(self.model_kind) or self.is_out_of_step
        gathers = any("ALLGATHER_BASE" in call.fields.get("operation", "") for call in self.calls)
        return gathers and self.around.uses_deepspeed and (bool(self.model_kind) or self.is_out_of_step)

    @property
    def _is_at_the_end(self) -> bool:
        if self.late_frames or not self.step or self.phase != phases.TRAINING:
            return False
        return bool(self.bar and self.bar.percent >= thresholds.BAR_NEARLY_DONE)

    @property
    def _is_at_the_first_collective(self) -> bool:
        """Each process group counts for itself, so a low number means nothing once training runs."""
        if self.step or self.late_frames:
            return False
        return self.sequence is not None and self.sequence <= thresholds.FIRST_COLLECTIVES


def _seconds(clock: str) -> int:
    return sum(int(part or 0) * 60**place for place, part in enumerate(reversed(clock.split(":"))))
