"""A run's state in a few words."""

from dstui.common import words
from dstui.logs.phases import TRAINING
from dstui.records.status import Status


def state_word(status: Status) -> str:
    return "stopped" if status.cause == "terminated" and not status.ranks else status.outcome


def facts(status: Status) -> list[str]:
    step = None if status.step is None else f"step {status.step}" + (f"/{status.total}" if status.total else "")
    found = [
        status.cause if status.outcome == "failed" and state_word(status) != "stopped" else None,
        words.ranks(status.ranks) if status.ranks else None,
        step,
        f"loss {status.loss}" if status.loss and not status.cause else None,
        f"{words.roughly(status.seconds_left)} left" if status.seconds_left else None,
        status.phase if status.phase != TRAINING else None,
        f"! {words.plural(len(status.warnings), 'warning')}" if status.warnings else None,
    ]
    return list(filter(None, found))
