"""These records say how a job goes on from a checkpoint. `Framework.resuming` gives them."""

from typing import Final, Literal

from dstui.common.frozen import frozen
from dstui.records.diagnosis import Fix

VARIABLE: Final = "DSTUI_CHECKPOINT"  # it holds the checkpoint's path in an attempt that resumes
LATEST: Final = "latest"  # the file in which DeepSpeed names its newest checkpoint

# A setting gets one part of the checkpoint's path, or its step, or a value that is always the same.
Part = Literal["path", "folder", "name", "step"]
Assurance = Literal["certain", "likely", "possible"]


@frozen
class Pick:
    """A pick is the checkpoint that a command would load. Its paths are as the job gives them."""

    how: Literal["path", "newest", "pointer", "unknown"]
    path: str | None = None  # the checkpoint, or else the folder that is searched, where that is known
    pointer: str = LATEST  # the file in that folder that holds the checkpoint's name or step
    names: str = "checkpoint-*"  # of those among which the newest is taken


@frozen
class Way:
    """A way is the settings that make a job go on from a checkpoint. It has none if the job does so by itself."""

    parts: tuple[tuple[str, Part], ...] = ()
    fixed: tuple[tuple[str, object], ...] = ()  # None drops the setting
    assurance: Assurance = "certain"
    counts_on: bool = False  # the steps that the job prints go on from the checkpoint's
    keeps_place: bool = False  # it finds its place in the data under another micro batch
    restores_batch: tuple[str, str] | None = None  # the checkpoint's JSON file and key that override the micro batch
    only_reads_folder: bool = False  # it never saves into the folder that it is told to load from
    override_form: str | None = "{flag} {value}"  # of a setting at the end of the command; None if it takes none


@frozen
class Resuming:
    way: Way | None = None
    why_not: str = "dstui knows no way to make this job go on from a checkpoint"  # a clause
    edit: Fix | None = None  # the change to the script that gives it a way
    pick: Pick | None = None  # of the command as it is; None means that it starts from the beginning
    counts_on: bool = False  # as for a way, if the user gives it one
    overwrites: bool = True  # its saves replace those of the same step in its output folder
    keeps: int | None = None  # it deletes all but so many checkpoints there


def path_in(flag: str) -> tuple[tuple[str, Part], ...]:
    return ((flag, "path"),)


def named(path: str | None) -> Pick | None:
    return Pick("path", path) if path else None
