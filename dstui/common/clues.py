"""What the parser finds in a log."""

import re
from dataclasses import field
from datetime import datetime
from typing import Final, Literal

from dstui.common.causes import Cause, Confidence, Effect
from dstui.common.conditions import Conditions
from dstui.common.frozen import frozen


@frozen
class Progress:
    step: int | None = None
    total: int | None = None
    loss: float | None = None
    epoch: float | None = None
    learning_rate: float | None = None
    gradient_norm: float | None = None
    loss_scale: float | None = None
    steps_per_second: float | None = None
    samples_per_second: float | None = None
    seconds_left: float | None = None
    phase: str | None = None
    tokens_per_step: float | None = None
    tokens_per_second: float | None = None
    gpu_tokens_per_second: float | None = None  # where the job gives them for one GPU

    def updated(self, new: "Progress") -> "Progress":
        known = {name: value for name, value in vars(new).items() if value is not None}
        return Progress(**vars(self) | known) if known else self


@frozen
class Location:
    file: str
    line: int
    offset: int  # of the line's end
    text: str
    stamp: datetime | None = None  # printed on the line; YEARLESS stands in for a year that is not
    host: str | None = None
    step: int | None = None  # the last training step that this file showed before the line


YEARLESS = 1904  # a leap year, so that 29 February parses


@frozen
class Clue:
    at: Location


@frozen
class Launched(Clue):
    """The deepspeed runner's `cmd = ` line."""

    argv: tuple[str, ...]


@frozen
class Layout(Clue):
    """One of the launcher's lines about hosts and ranks."""

    slots: dict[str, tuple[int, ...]] | None = None  # host -> GPU indices, in node order
    nodes: int | None = None
    node_rank: int | None = None
    local_size: int | None = None


@frozen
class Spawned(Clue):
    pid: int
    argv: tuple[str, ...]


@frozen
class Killing(Clue):
    """The launcher cleans up. deepspeed lists every rank in order, dead ones too; torchrun only the live ones."""

    pid: int
    every_rank: bool


@frozen
class WorkerFailed(Clue):
    """A launcher reports an exit status. deepspeed does not say whose: `argv` is the last rank's that it started."""

    status: int
    launcher: str
    argv: tuple[str, ...] = ()
    pid: int | None = None
    rank: int | None = None
    local_rank: int | None = None
    host: str | None = None
    time: datetime | None = None
    summary: bool = False  # from torchrun's closing table
    script: str | None = None  # which that table names


@frozen
class WorkerSucceeded(Clue):
    pid: int


Role = Literal["harmless", "relay", "cause", "symptom"]  # in the order in which signatures are tried
Counts = Literal["anywhere", "at any level", "in an exception", "as a hint"]
Source = Literal["job", "system", "slurm"]
ANYWHERE: Final = "anywhere"
AT_ANY_LEVEL: Final = "at any level"
IN_AN_EXCEPTION: Final = "in an exception"
AS_A_HINT: Final = "as a hint"
# In a headline or a fix, {name} is a regex's group, {{name}} is the text {name}, and ${name} is the shell's.
PLACEHOLDER = re.compile(r"\{(?P<text>\{\w+\})\}|(?<!\$)\{(?P<group>[a-z_]\w*)\}")


def groups_named_in(*texts: str) -> list[str]:
    return [found["group"] for text in texts for found in PLACEHOLDER.finditer(text) if found["group"]]


@frozen
class SignatureFix:
    """Its texts may name the groups of the signature's regex, as in {path}."""

    title: str
    detail: str = ""
    effect: Effect = "none"
    command: str | None = None
    variables: tuple[tuple[str, str], ...] = ()
    options: tuple[tuple[str, str | bool], ...] = ()
    config: tuple[tuple[str, object], ...] = ()
    install: tuple[str, ...] = ()
    code: tuple[str, ...] = ()
    when: Conditions | None = None

    @property
    def texts(self) -> list[str]:
        values = [str(value) for _, value in (*self.variables, *self.options, *self.config)]
        return [self.title, self.detail, self.command or "", *self.install, *self.code, *values]


@frozen
class Signature:
    """It describes a known message. docs/signatures.md explains the fields."""

    id: str
    role: Role
    literal: tuple[str, ...]
    cause: Cause | None = None
    regex: str | None = None
    means: str = ""
    headline: str | None = None
    advice: str | None = None
    fixes: tuple[SignatureFix, ...] = ()
    confidence: Confidence = "certain"
    counts: Counts = ANYWHERE
    vague: bool = False
    source: Source = "job"
    only_from: tuple[tuple[str, str], ...] = ()  # an exception's class, and a regex that one of its frames must match
    yields_to: tuple[Cause, ...] = ()
    examples: tuple[str, ...] = ()
    counter_examples: tuple[str, ...] = ()
    own: bool = False  # the user's

    @property
    def is_layout(self) -> bool:
        """Its line tells of no failure, only of where the ranks are."""
        return self.role == "relay" and self.counts == AS_A_HINT


_LIBRARIES = ("-packages/", "/lib/python", "/deepspeed/runtime/", "/deepspeed/comm/", "/src/transformers/", "/torch/")
# The packages of frameworks that are often run from a checkout, whose examples and recipes are the user's to edit.
_CHECKOUTS = (
    r"(?:^|/)(?:src/(?:llamafactory|llmtuner|axolotl|accelerate|peft|lightning)"
    r"|megatron/(?:core|training|legacy)|verl/(?:trainer|workers|single_controller|utils|models)"
    r"|openrlhf/(?:cli|trainer|models|datasets|utils)|trl/(?:trainer|scripts|models|extras|cli)"
    r"|swift/(?:cli|llm|trainers|pipelines|plugin|megatron)|torchtitan/(?:components|distributed|models)"
    r"|mmengine/(?:runner|hooks|model|dist))/"
)
_CONSOLE_SCRIPT = r"(?:^|/)bin/[^/.]+$"
# What every framework runs on: Python's own library, and torch.
_PLUMBING = r"^<|/lib/python[\d.]*t?/(?!.*-packages/)|-packages/(?:torch|tqdm)/|/deepspeed/comm/"


@frozen
class Frame:
    path: str
    line: int
    function: str
    source: str = ""

    @property
    def is_compiled(self) -> bool:
        """It is Cython's, whose path is that of the package's own build."""
        return self.path.endswith((".pyx", ".pxi"))

    @property
    def in_library(self) -> bool:
        """It is not the user's own code. Nor is a console script, which an installer has written."""
        if self.path.startswith("<") or self.is_compiled or any(part in self.path for part in _LIBRARIES):
            return True
        return bool(re.search(_CHECKOUTS, self.path) or re.search(_CONSOLE_SCRIPT, self.path))

    @property
    def is_plumbing(self) -> bool:
        """It says little about what a job is doing, unlike a frame of its framework."""
        return bool(re.search(_PLUMBING, self.path) or re.search(_CONSOLE_SCRIPT, self.path))


@frozen
class Error(Clue):
    """A Python exception, or a line that a signature matched, or both."""

    rank: int | None = None
    local_rank: int | None = None
    exception: str | None = None
    message: str = ""
    frames: tuple[Frame, ...] = ()
    began: Location | None = None  # the traceback's first line
    chain: tuple["Error", ...] = ()  # the errors that led to it, first one first
    continues: Location | None = None  # the exception whose message this line belongs to
    signature: Signature | None = None
    fields: dict[str, str] = field(default_factory=dict)
    handled: bool = False  # the log itself says that it was ignored or retried
    uncaught: bool = False  # printed by torch's excepthook, so it ended the rank
    relayed: bool = False  # a messenger gave it as the reason why the job failed
    pid: int | None = None  # from the line's prefix
    mpi_rank: int | None = None  # from the line's prefix; it is a node's number where MPI starts a launcher
    repeated: bool = False  # a log collector printed this line in place of several processes' like ones

    @property
    def role(self) -> Role:
        """An unknown exception is its rank's own."""
        return self.signature.role if self.signature else "cause"

    @property
    def cause(self) -> Cause | None:
        return self.signature.cause if self.signature else None

    @property
    def is_vague(self) -> bool:
        return self.signature is not None and self.signature.vague

    @property
    def is_a_guess(self) -> bool:
        """It says only that a process vanished, of which a kill for host memory is the usual reason."""
        return self.cause == "host_oom" and "vanished" in self.fields

    @property
    def is_hint(self) -> bool:
        """It can explain a failure, but shows none."""
        return not self.exception and self.signature is not None and self.signature.counts == AS_A_HINT

    @property
    def is_explained_kill(self) -> bool:
        """The scheduler says why it ended the job."""
        return self.cause == "scheduler_kill" and not self.is_vague

    @property
    def is_from_the_system(self) -> bool:
        return self.signature is not None and self.signature.source == "system"

    @property
    def ended_its_process(self) -> bool:
        """A traceback that was caught and printed starts at the `except`, not at the top of the script."""
        if not self.frames:
            return self.uncaught
        return self.uncaught or self.relayed or self.frames[0].function in ("<module>", "_run_module_as_main")

    @property
    def first_line(self) -> Location:
        """It is where the error's text starts, with the whole chain that led to it."""
        first = self.chain[0] if self.chain else self
        return first.began or first.at


@frozen
class Notice(Clue):
    """A line that says how things stand."""

    kind: Literal[
        "launch",  # a launcher begins
        "start",  # a rank begins
        "trained",  # a trainer has reached its end
        "said done",  # a script or its wrapper says so, in words of its own
        "seems trained",  # by such words or by its last step; this clears no error
        "finished",  # a wrapper has gone on
        "report",  # LSF's
    ]


RestartSign = Literal["launch", "start", "bar"]


@frozen
class Restarted(Clue):
    """Another run or stage seems to begin in the same log."""

    sign: RestartSign
    before: Progress  # of the one that it follows
    before_at: int  # the offset of that one's last step or loss


@frozen
class Stated(Clue):
    """Numbers that a library printed about the job, such as its batch or its parameter count."""

    values: dict[str, int]


@frozen
class Saving(Clue):
    """A line about a checkpoint that is being written, or is `done`."""

    path: str | None
    step: int | None
    done: bool


@frozen
class PrintedConfig(Clue):
    """DeepSpeed's `json = {` block."""

    text: str


@frozen
class ParsedLog:
    name: str
    clues: tuple[Clue, ...]
    progress: Progress  # of its last run
    last_line: Location | None
    unterminated: bool = False  # no line feed after `last_line`, as after a prompt
    tail: bytes = b""  # its last bytes, which end at `size`
    size: int = 0
    progress_at: int = 0  # the offset of the last step or loss, of whichever run
    steps: tuple[tuple[int, int], ...] = ()  # the latest, each after its offset
    wrapped: dict[int, tuple[str, ...]] = field(default_factory=dict)  # by line number, the lines joined into it
    modified: float | None = None
    log: int | None = None  # its number in the recording
    is_preview: bool = False  # of its start and its end, while the rest is being read; line numbers mean nothing
