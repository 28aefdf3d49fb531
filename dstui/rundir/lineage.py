"""This module finds the attempts before and after an attempt."""

import re

from dstui.records.watch import Retried, Watch
from dstui.rundir.event_file import read_watch
from dstui.rundir.run_directory import Attempt

_NAME = re.compile(r"^[\w+-][\w.+-]*/[1-9][0-9]{0,8}")
_MOST_ATTEMPTS = 1000


def name_in_run(attempt: Attempt) -> str:
    return f"{attempt.host}/{attempt.number}"


def earlier_attempts(attempt: Attempt) -> list[Attempt]:
    """It returns the first one first. After a requeue they may be other hosts'."""
    found = [attempt]
    while len(found) <= _MOST_ATTEMPTS:
        previous = _previous(found[-1], read_watch(found[-1].watch))
        if not previous or previous in found or not previous.events.exists():
            break
        found.append(previous)
    return found[:0:-1]


def later_attempt(attempt: Attempt, retried: Retried) -> Attempt:
    name = f"{retried.host}/{retried.attempt}"
    if retried.host and _NAME.fullmatch(name):
        return Attempt(attempt.run / "hosts" / name)
    return attempt.sibling(retried.attempt)


def _previous(attempt: Attempt, watch: Watch) -> Attempt | None:
    follows = watch.follows
    if not follows:
        return None
    if follows.previous is None:  # the first release named none
        return attempt.sibling(attempt.number - 1)
    return Attempt(attempt.run / "hosts" / follows.previous) if _NAME.fullmatch(follows.previous) else None
