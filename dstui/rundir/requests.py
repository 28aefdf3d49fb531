"""Ask another host of the job for its stacks or to stop, through a file in its folder. Its watcher does the rest."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from dstui.records.watch import Stack, StacksTaken
from dstui.rundir import codec
from dstui.rundir.run_directory import Attempt, write_private

STACKS, STOP = "ask-stacks", "ask-stop"
_ANSWER = "stacks.json"
_PATIENCE, _STALE = 12.0, 60.0


def ask(attempt: Attempt, what: str, seconds: float = 0) -> None:
    """`seconds` is a stop's grace time."""
    with suppress(OSError):
        write_private(attempt.folder / what, str(seconds).encode())


def withdraw(attempt: Attempt, what: str) -> None:
    with suppress(OSError):
        (attempt.folder / what).unlink()


def take_asks(attempt: Attempt) -> dict[str, float]:
    """Each is given once, and an old one never. Listing the folder gets past NFS's memory of a missing file."""
    found: dict[str, float] = {}
    with suppress(OSError):
        for what in {STACKS, STOP}.intersection(os.listdir(attempt.folder)):
            with suppress(OSError, ValueError):
                # Renaming stamps it with the file system's own time of now.
                taken = (attempt.folder / what).replace(attempt.folder / f".{what}")
                text, stamps = taken.read_text(), taken.stat()
                taken.unlink()
                found |= {what: float(text)} if stamps.st_ctime - stamps.st_mtime < _STALE else {}
    return found


def answer(attempt: Attempt, taken: StacksTaken) -> None:
    with suppress(OSError):
        write_private(attempt.folder / _ANSWER, codec.encode_record(taken))


def gather_stacks(attempts: Sequence[Attempt], meanwhile: Callable[[], None]) -> tuple[Stack, ...]:
    """Of the hosts that answer in time. They may be asking too, so `meanwhile` is the place to answer them."""
    waiting = {attempt: _last_answer(attempt) for attempt in attempts}
    for attempt in waiting:
        ask(attempt, STACKS)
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
