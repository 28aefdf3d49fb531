"""A request is a file in another host's folder that asks for stacks, samples or a stop. Its watcher does the rest."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

from dstui.records.profile import HostSamples
from dstui.records.watch import Stack, StacksTaken
from dstui.rundir import codec
from dstui.rundir.run_directory import Attempt, write_private

RequestKind = Literal["ask-stacks", "ask-samples", "ask-stop", "ask-end", "ask-kill"]  # the names of the files
STACKS: RequestKind = "ask-stacks"
SAMPLES: RequestKind = "ask-samples"  # for a profile
STOP: RequestKind = "ask-stop"
END: RequestKind = "ask-end"  # a stop that is dstui's own, which a resume may follow
KILL: RequestKind = "ask-kill"  # the same, with SIGKILL alone
_ANSWER = "stacks.json"
_SAMPLED = "samples.json"
_PATIENCE = 12.0  # seconds
_STALE = 60.0


def send(attempt: Attempt, kind: RequestKind, seconds: float = 0) -> None:
    """`seconds` is a stop's grace time, or how long to sample."""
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
        for kind in {STACKS, SAMPLES, STOP, END, KILL}.intersection(os.listdir(attempt.folder)):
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


def answer_with_samples(attempt: Attempt, samples: HostSamples) -> None:
    with suppress(OSError):
        write_private(attempt.folder / _SAMPLED, codec.encode_record(samples))


class SampleRequests:
    """They are withdrawn on leaving, since an older dstui never takes them."""

    def __init__(self, attempts: Sequence[Attempt], seconds: float) -> None:
        self._earlier = {attempt: _last_sampled(attempt) for attempt in attempts}
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds + _PATIENCE

    def __enter__(self) -> "SampleRequests":
        for attempt in self._earlier:
            send(attempt, SAMPLES, self._seconds)
        return self

    def __exit__(self, *_: object) -> None:
        for attempt in self._earlier:
            withdraw(attempt, SAMPLES)

    def wait(self, goes_on: Callable[[], bool]) -> dict[Attempt, HostSamples]:
        """It returns the samples of the hosts that answer in time, and in a form that can be used."""
        answers: dict[Attempt, bytes] = {}
        while True:
            for attempt, before in self._earlier.items():
                if attempt not in answers and (text := _last_sampled(attempt)) and text != before:
                    answers[attempt] = text
            if len(answers) == len(self._earlier) or time.monotonic() >= self._deadline or not goes_on():
                break
            time.sleep(0.25)
        decoded = {one: codec.decode_record(answers[one], HostSamples) for one in self._earlier if one in answers}
        return {attempt: samples for attempt, samples in decoded.items() if samples and _is_whole(samples)}


def _last_sampled(attempt: Attempt) -> bytes | None:
    path = attempt.folder / _SAMPLED
    with suppress(OSError):
        if _SAMPLED in os.listdir(attempt.folder) and path.is_file():
            return path.read_bytes()
    return None


def _is_whole(samples: HostSamples) -> bool:
    """Every index must lead somewhere."""
    all_stacks = [stacks for rank in samples.ranks for stacks in (rank.stacks, *rank.worker_stacks)]
    frames = {index for stacks in all_stacks for stack in stacks.distinct for index in stack}
    are_ordered = all(0 <= index < len(stacks.distinct) for stacks in all_stacks for index in stacks.order)
    marked = (*samples.generators, *samples.without_gradients)
    return are_ordered and all(0 <= index < len(samples.frames) for index in (*frames, *marked))
