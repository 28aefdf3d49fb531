"""What the parser finds in a log."""

from dataclasses import field
from datetime import datetime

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


@frozen
class WorkerSucceeded(Clue):
    pid: int


ROLES = ("harmless", "relay", "cause", "symptom")
CONFIDENCES = ("certain", "likely", "possible")
COUNTS = ANYWHERE, AT_ANY_LEVEL, IN_AN_EXCEPTION, AS_A_HINT = "anywhere", "at any level", "in an exception", "as a hint"


@frozen
class Signature:
    """A known message. docs/signatures.md describes the fields."""

    id: str
    role: str
    literal: tuple[str, ...]
    cause: str | None = None
    regex: str | None = None
    means: str = ""
    advice: str | None = None
    confidence: str = "certain"
    counts: str = ANYWHERE
    vague: bool = False
    examples: tuple[str, ...] = ()
    counter_examples: tuple[str, ...] = ()
    own: bool = False  # the user's


_LIBRARIES = ("-packages/", "/lib/python", "/deepspeed/runtime/", "/deepspeed/comm/", "/src/transformers/", "/torch/")


@frozen
class Frame:
    path: str
    line: int
    function: str
    source: str = ""

    @property
    def in_library(self) -> bool:
        return self.path.startswith("<") or any(part in self.path for part in _LIBRARIES)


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


@frozen
class Notice(Clue):
    """A line that says how things went: "finished" from a wrapper, "trained" from a trainer, "report" from LSF."""

    kind: str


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
    progress: Progress
    last_line: Location | None
    unterminated: bool = False  # no line feed after `last_line`, as after a prompt
    tail: bytes = b""  # its last bytes, which end at `size`
    size: int = 0
    wrapped: dict[int, tuple[str, ...]] = field(default_factory=dict)  # by line number, the lines joined into it
    modified: float | None = None
    log: int | None = None  # its number in the recording
    is_preview: bool = False  # of its start and its end, while the rest is being read; line numbers mean nothing
