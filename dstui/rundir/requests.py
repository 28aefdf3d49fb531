"""A request is a file in another host's folder that asks for its stacks or to stop. Its watcher does the rest."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

from dstui.records.watch import Stack, StacksTaken
from dstui.rundir import codec
from dstui.rundir.run_directory import Attempt, write_private

RequestKind = Literal["ask-stacks", "ask-stop", "ask-end", "ask-kill"]  # the names of the files
STACKS: RequestKind = "ask-stacks"
STOP: RequestKind = "ask-stop"
END: RequestKind = "ask-end"  # a stop that is dstui's own, which a resume may follow
KILL: RequestKind = "ask-kill"  # the same, with SIGKILL alone
_ANSWER = "stacks.json"
_PATIENCE = 12.0  # seconds
_STALE = 60.0


def send(attempt: Attempt, kind: RequestKind, seconds: float = 0) -> None:
    """`seconds` is a stop's grace time."""
    with suppress(OSError):
        write_private(attempt.folder / kind, str(seconds).encode())


def kind_of_stop(grace: float | None, cancels: bool) -> RequestKind:
    if cancels:
        return STOP
    return KILL if grace is None else END


def stop_among(requested: Mapping[Any, Any]) -> tuple[float | None, bool] | None:
    """It returns the grace time and whether the stop is the user's."""
    if STOP in requested:
        return requested[STOP], True
    if KILL in requested:
        return None, False
    return (requested[END], False) if END in requested else None


def withdraw(attempt: Attempt, kind: RequestKind) -> None:
    with suppress(OSError):
        (attempt.folder / kind).unlink()


def take(attempt: Attempt) -> dict[RequestKind, float]:
    """Each is given once, and an old one never. Listing the folder gets past NFS's memory of a missing file."""
    found: dict[RequestKind, float] = {}
    with suppress(OSError):
        for kind in {STACKS, STOP, END, KILL}.intersection(os.listdir(attempt.folder)):
            with suppress(OSError, ValueError):
                # Renaming stamps it with the file system's own time of now.
                taken = (attempt.folder / kind).replace(attempt.folder / f".{kind}")
                text = taken.read_text()
                stamps = taken.stat()
                taken.unlink()
                if stamps.st_ctime - stamps.st_mtime < _STALE:
                    found[kind] = float(text)
    return found


def answer(attempt: Attempt, taken: StacksTaken) -> None:
    with suppress(OSError):
        write_private(attempt.folder / _ANSWER, codec.encode_record(taken))


def gather_stacks(attempts: Sequence[Attempt], meanwhile: Callable[[], None]) -> tuple[Stack, ...]:
    """It returns those of the hosts that answer in time. They may be asking too, and `meanwhile` can answer them."""
    waiting = {attempt: _last_answer(attempt) for attempt in attempts}
    for attempt in waiting:
        send(attempt, STACKS)
    stacks: list[Stack] = []
    deadline = time.monotonic() + _PATIENCE
    while waiting and time.monotonic() < deadline:
        time.sleep(0.1)
        meanwhile()
        for attempt, before in list(waiting.items()):
            if (taken := _last_answer(attempt)) and taken != before:
                stacks += taken.stacks
                del waiting[attempt]
    return tuple(stacks)


def _last_answer(attempt: Attempt) -> StacksTaken | None:
    with suppress(OSError):
        if _ANSWER in os.listdir(attempt.folder):
            return codec.read_record(attempt.folder / _ANSWER, StacksTaken)
    return None
