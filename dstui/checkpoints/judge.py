"""This module gives the verdict on one checkpoint."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Protocol

from dstui.checkpoints.folder import MOST_ENTRIES, Facts, Flaw, Folder, Writers
from dstui.checkpoints.kinds import accelerate, deepspeed, distributed, lightning, megatron, trainer, unknown
from dstui.checkpoints.names import step_of_checkpoint
from dstui.common.text import one_line
from dstui.records.checkpoints import CheckpointOnDisk, CheckpointState


class Kind(Protocol):
    NAME: str

    def recognises(self, folder: Folder) -> bool: ...

    def check(self, folder: Folder) -> None: ...


# Each stands before those that it is built on.
KINDS: tuple[Kind, ...] = (trainer, accelerate, lightning, megatron, deepspeed, distributed)


def kind_of(folder: Folder) -> Kind | None:
    """It raises OSError."""
    return next((kind for kind in KINDS if kind.recognises(folder)), None)


def judge(path: str, writers: Writers | None = None) -> CheckpointOnDisk | None:
    """It returns None if nothing is there. Give `writers` only if these ranks are known to have written it."""
    if not os.path.lexists(path):
        return None
    path = os.path.abspath(path)
    facts = Facts(step_of_checkpoint(path))
    state: CheckpointState
    try:
        _check(path, writers, facts)
        state, problem = "whole" if facts.kind else "intact", None
    except Flaw as flaw:
        state, problem = flaw.state, one_line(flaw.problem)
    except OSError as error:
        state, problem = "unreadable", f"it cannot be read ({error.strerror})"
    files = list(islice(_files_in(path), MOST_ENTRIES))
    times = [file.st_mtime for file in files] or [_time_of(path)]
    # A file that was added to a finished checkpoint, such as converted weights, does not make it a later one.
    needed = facts.times if facts.times and state in ("whole", "weights_only") else times
    return CheckpointOnDisk(
        path,
        state,
        written=max(needed),
        size=sum(file.st_size for file in files),
        step=facts.step,
        kind=facts.kind,
        problem=problem,
        world_size=facts.world_size,
        micro_batch=facts.micro_batch,
        oldest=min(needed),
        total_steps=facts.total_steps,
        losses=facts.losses,
    )


def _check(path: str, writers: Writers | None, facts: Facts) -> None:
    if not os.path.isdir(path):
        _check_file(Folder(os.path.dirname(path), writers, facts), os.path.basename(path))
        return
    folder = Folder(path, writers, facts)
    if kind := kind_of(folder):
        facts.kind = kind.NAME
        kind.check(folder)
    else:
        unknown.check(folder)


def _check_file(folder: Folder, name: str) -> None:
    folder.flaw_in(name)  # whatever its name, it must be readable
    state = folder.pickle(name)
    if lightning.wrote(state):
        folder.facts.kind = lightning.NAME
    unknown.need_file(folder, name)
    if lightning.wrote(state):
        lightning.check_file(folder, state)


def _files_in(path: str) -> Iterator[os.stat_result]:
    below = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    for file in below if os.path.isdir(path) else [path]:
        with suppress(OSError):
            yield os.stat(file)


def _time_of(path: str) -> float:
    with suppress(OSError):
        return os.lstat(path).st_mtime
    return 0
