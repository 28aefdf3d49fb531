"""This module gives a run's state in a few words."""

from dstui.common import words
from dstui.logs.phases import TRAINING
from dstui.records.status import Status
from dstui.views.next_attempt import time_left


def state_word(status: Status) -> str:
    if status.pause:
        return "resuming"
    return "stopped" if _was_stopped(status) else status.outcome


def facts(status: Status) -> list[str]:
    found = [time_left(status.pause)] if status.pause else []
    if status.cause and status.outcome == "failed" and not _was_stopped(status):
        found.append(status.cause)
    if status.ranks:
        found.append(words.ranks(status.ranks))
    found += _progress(status)
    if status.warnings:
        found.append(f"! {words.plural(len(status.warnings), 'warning')}")
    elif status.is_dead:
        found.append("! stopped learning")
    return found


def _was_stopped(status: Status) -> bool:
    return status.cause == "terminated" and not status.ranks


def _progress(status: Status) -> list[str]:
    found = []
    if status.step is not None:
        found.append(f"step {status.step}/{status.total}" if status.total else f"step {status.step}")
    if status.loss and not status.cause:
        found.append(f"loss {status.loss}")
    if status.seconds_left:
        found.append(f"{words.roughly(status.seconds_left)} left")
    if status.phase and status.phase != TRAINING:
        found.append(status.phase)
    return found
