"""A Failure is the chosen incident with its cause, its culprits and its doubts. It holds no sentences."""

from dataclasses import field
from datetime import datetime
from typing import Literal

from dstui.common.causes import Cause, Confidence
from dstui.common.clues import Error
from dstui.common.frozen import frozen
from dstui.diagnose.ending import Ending
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.incidents.collectives import Stuck
from dstui.diagnose.incidents.incident import Incident
from dstui.diagnose.incidents.stacks import Comparison
from dstui.diagnose.launches.launch import Launch
from dstui.records.collectives import Dump
from dstui.records.watch import StacksTaken

# How ranks were found that no error, death or report names.
Inference = Literal["master port", "every rank", "barrier", "behind", "elimination"]
# Why a rank is only a suspect.
Sign = Literal[
    "exited first",
    "its local rank",
    "torchrun's local rank",
    "alone silent",
    "kill timing",
    "odd stack",
    "first here",
    "collectives",
    "other collective",
    "no dump",
    "the log",
]


@frozen
class KillTiming:
    """The launcher was done with one rank much sooner than with any other."""

    pid: int
    seconds: float
    others_least: float
    is_local_rank: bool


@frozen
class Suspicion:
    rank: int
    sign: Sign
    highest_rank: int = 0  # of those that "alone silent" was chosen among
    timing: KillTiming | None = None


@frozen
class Blame:
    ranks: tuple[int, ...] = ()
    suspicions: tuple[Suspicion, ...] = ()
    inference: Inference | None = None
    collectives: int = 0  # that the ranks which were "behind" had started


@frozen
class Standstill:
    """The ranks' stacks were taken while the job made no progress."""

    taken: StacksTaken
    comparison: Comparison
    explains: bool = True  # or else the job failed meanwhile for another reason


@frozen
class Collectives:
    """This is what the Flight Recorder and NCCL show, and how that stands to the stacks and the log."""

    stuck: tuple[Stuck, ...] = ()  # at most one from each, the more telling first
    dumps: tuple[Dump, ...] = ()
    is_confirmed: bool = False  # something else names the same rank
    is_disputed: bool = False
    disputed: tuple[int, ...] = ()  # the ranks that the stacks or the log had named
    is_overruled: bool = False  # by a rank that is stopped or blocked


@frozen
class Failure:
    incident: Incident | None  # None where only the launcher's clean-up, or a dump, shows that something failed
    host: HostEvidence
    launch: Launch
    cause: Cause
    confidence: Confidence
    ranks: tuple[int, ...] = ()
    suspicions: tuple[Suspicion, ...] = ()
    hosts: tuple[str, ...] = ()
    time: float | None = None  # on the clock of `host`
    moment: datetime | None = None
    step: int | None = None
    exit_code: int | None = None
    is_hang: bool = False
    # What the launch alone shows. A hang has no ending.
    ending: Ending | None = None
    blame: Blame = field(default_factory=Blame)
    is_proven: bool = False  # its own signs make the cause certain, whatever its rivals do to the confidence
    rival_errors: tuple[Error, ...] = ()
    standstill: Standstill | None = None
    collectives: Collectives | None = None
    # A silent host, a lost link, a GPU's fault and Slurm's account explain the failure through which they were noticed.
    noticed: "Failure | None" = None

    @property
    def chain(self) -> "list[Failure]":
        """It holds this failure, and then those through which it was noticed."""
        return [self, *self.noticed.chain] if self.noticed else [self]
