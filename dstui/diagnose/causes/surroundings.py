"""Surroundings are what a job's settings, frames and log show of its set-up. A fix asks them whether it can apply."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from dstui.common.clues import Error, Frame, ParsedLog
from dstui.common.frozen import frozen
from dstui.common.text import decode, plain
from dstui.diagnose.launches.launch import Launch
from dstui.job.config import JobConfig
from dstui.job.launchers import launcher_of

_MOST_LOGS = 4


@frozen
class Surroundings:
    job: JobConfig
    launch: Launch
    logs: Sequence[ParsedLog]  # the one that shows the failure comes first
    errors: Sequence[Error] = ()
    frames: Sequence[Frame] = ()
    has_no_gpu: bool = False

    @cached_property
    def text(self) -> str:
        """It holds the ends of the logs, with a line for each drawing of a bar."""
        return "\n".join(_as_lines(log.tail) for log in self.logs[:_MOST_LOGS])

    def text_up_to(self, error: Error | None) -> str:
        """It ends with the error's line, or else with the first log."""
        if not self.logs:
            return ""
        log = self.logs[0]
        after = log.size - error.at.offset if error and error.at.file == log.name else 0
        return _as_lines(log.tail[: max(0, len(log.tail) - max(0, after))])

    def shows(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.text))

    def passes_through(self, pattern: str) -> bool:
        return passes_through(self.frames, pattern)

    @cached_property
    def backend(self) -> Literal["nccl", "gloo", "hccl"] | None:
        """A job can have several. The one that its errors name is the one that failed."""
        said = " ".join(error.at.text for error in self.errors).lower()
        if "nccl" in said:
            return "nccl"
        if "gloo" in said or self.has_no_gpu:
            return "gloo"
        if "hccl" in said or self.shows("torch_npu|HCCL"):
            return "hccl"
        if self.shows(r"NCCL (?:INFO|WARN|version)|backend[ =:]{1,2}nccl"):
            return "nccl"
        return "gloo" if self.shows(r"backend[ =:]{1,2}gloo") else None

    @property
    def may_use_nccl(self) -> bool:
        return self.backend in ("nccl", None)

    @property
    def is_amd(self) -> bool:
        return self.job.on_rocm

    @cached_property
    def uses_deepspeed(self) -> bool:
        """False is also for a job of which that is unknown. Many jobs import DeepSpeed without using it."""
        if self.job.strategy:
            return self.job.strategy == "deepspeed"
        if self.job.command and launcher_of(self.job.command) == "deepspeed":
            return True
        return self.passes_through("deepspeed/") or self.shows(r"DeepSpeed info:|ZeRO stage|deepspeed/(?:runtime|ops)")

    @cached_property
    def zero_stage(self) -> int | None:
        if self.job.zero:
            return self.job.zero.stage
        if self.passes_through(r"zero/(?:stage3|partition|parameter_offload)"):
            return 3
        if found := re.findall(r"ZeRO stage (\d) optimizer|Detected DeepSpeed ZeRO-(3)", self.text):
            return int("".join(found[-1]))
        return None

    @cached_property
    def several_nodes(self) -> bool | None:
        layout = self.launch.layout
        if self.job.nodes > 1 or len(self.launch.slots) > 1 or (layout and (layout.nodes or 1) > 1):
            return True
        if len({error.at.host for error in self.errors} - {None}) > 1:
            return True
        if (layout and layout.nodes == 1) or len(self.launch.slots) == 1 or self.shows(r"\bnNodes 1\b"):
            return False
        return False if self.launch.ranks and self.launch.world_size == len(self.launch.ranks) else None


def passes_through(frames: Sequence[Frame], pattern: str) -> bool:
    """The pattern is looked for in each frame's "path:function". A live stack names the class too."""
    return any(re.search(pattern, f"{frame.path}:{frame.function.rpartition('.')[2]}") for frame in frames)


def _as_lines(data: bytes) -> str:
    return plain(decode(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")))
