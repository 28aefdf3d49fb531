"""This module finds in a log's text what ties it to a checkpoint: its losses, and the one that it goes on from."""

import re

from dstui.common.text import decode, plain
from dstui.logs.step_lines import readings_in

_LOSS = rb"'loss': '?(-?\d{1,30}(?:\.\d{1,30})?(?:e[-+]?\d{1,2})?)"
_LOADS = (
    rb"esuming from",
    rb"esuming training from",
    rb"esumed from",
    rb"ttempting to resume from",
    rb"estoring states from",
    rb"oading checkpoint from",
    rb"oaded checkpoint from",
    rb"uto-resume functionality to resume from",
)
_PATH = r"(?: the)?(?: latest| last)?(?: checkpoint)?(?: path at)?:? ['\"]?([^\s'\"\0]{1,500})"
_MOST_LOADS = 64
_MOST_PIECES = 5_000


def losses_in(data: bytes) -> tuple[float, ...]:
    """These are the losses that are printed in a dictionary, as a checkpoint's state repeats them."""
    return tuple(map(float, re.findall(_LOSS, data)))


def first_step_in(data: bytes, total: int | None) -> int | None:
    """A bar is first drawn at 0, wherever the training goes on from."""
    for piece in data.splitlines()[:_MOST_PIECES]:
        for reading in readings_in(decode(piece[-4000:])):
            if reading.number and reading.shows_training and reading.size in (total, None):
                return reading.number
    return None


def loads_in(data: bytes) -> list[tuple[str, int | None]]:
    """It returns each path that the job says it resumes from, with the iteration if the line names one."""
    found: list[tuple[str, int | None]] = []
    for text in filter(data.__contains__, _LOADS):  # which is several times faster than the regex
        for rest in re.findall(text + rb"([^\r\n]{1,700})", data)[-_MOST_LOADS:]:
            line = plain(decode(rest))
            if path := re.match(_PATH, line):
                step = re.search(r"at iteration +(\d{1,12})", line)
                found.append((path[1].rstrip(".,"), int(step[1]) if step else None))
    return list(dict.fromkeys(found))
