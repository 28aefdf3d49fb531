"""These are a job's checkpoints as their files show them, and the way to go on from one."""

from dataclasses import field
from typing import Literal

from dstui.common.frozen import frozen
from dstui.records.diagnosis import Fix

# "intact" is for a kind that dstui does not know: no file is cut short, but one may be missing.
CheckpointState = Literal["whole", "intact", "weights_only", "torn", "unreadable"]


@frozen
class CheckpointOnDisk:
    path: str  # absolute; a folder or a file
    state: CheckpointState
    written: float  # the latest change of a file in it
    size: int
    step: int | None = None
    kind: str | None = None  # what wrote it
    problem: str | None = None  # why it is not whole, as a clause such as "trainer_state.json is missing"
    world_size: int | None = None  # None where its state is not split among the ranks
    micro_batch: int | None = None
    oldest: float | None = None  # the earliest change of a file that it needs
    total_steps: int | None = None  # of the training that wrote it
    losses: tuple[tuple[int, float], ...] = field(default=(), repr=False)  # the last that it has logged, by step
    clock_error: float = 0  # seconds by which its times may be off, on a file server
    is_being_written: bool = False  # it is "torn" only so far: its job still runs


@frozen
class Checkpoints:
    """This is what lies in the folders that a run saves into. Each tuple has the earliest step first."""

    own: tuple[CheckpointOnDisk, ...] = ()  # those that an attempt of this run wrote, or was told to go on from
    others: tuple[CheckpointOnDisk, ...] = ()
    gone: tuple[str, ...] = ()  # the paths of its saves, as the log has them, at which nothing of this run is left

    @property
    def torn(self) -> tuple[CheckpointOnDisk, ...]:
        """These of its own are damaged or cannot be read."""
        return tuple(one for one in self.own if one.state in ("torn", "unreadable") and not one.is_being_written)

    @property
    def last_whole(self) -> CheckpointOnDisk | None:
        return next((one for one in reversed(self.own) if one.state == "whole"), None)

    @property
    def last_usable(self) -> CheckpointOnDisk | None:
        """A job that says how it resumes may get one of an unknown kind."""
        return self.last_whole or next((one for one in reversed(self.own) if one.state == "intact"), None)


@frozen
class Resumption:
    """This is how a job goes on from a checkpoint."""

    checkpoint: CheckpointOnDisk
    fix: Fix  # its `rerun` has the command
    # A framework's own program is "certain" to go on, and so is "likely" a script whose source passes the flag on.
    assurance: Literal["certain", "likely", "possible"]
    counts_on: bool  # the steps that it prints are known to go on from the checkpoint's
