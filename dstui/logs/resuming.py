"""This module finds in a log's text what ties it to a checkpoint: its losses, and the one that it goes on from."""

import re

from dstui.common.text import decode, plain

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


def losses_in(data: bytes) -> tuple[float, ...]:
    """These are the losses that are printed in a dictionary, as a checkpoint's state repeats them."""
    return tuple(map(float, re.findall(_LOSS, data)))


def loads_in(data: bytes) -> list[tuple[str, int | None]]:
    """It returns each path that the job says it resumes from, with the iteration if the line names one."""
    found: list[tuple[str, int | None]] = []
    for text in _LOADS:
        for rest in re.findall(text + rb"([^\r\n]{1,700})", data)[-_MOST_LOADS:]:
            line = plain(decode(rest))
            if path := re.match(_PATH, line):
                step = re.search(r"at iteration +(\d{1,12})", line)
                found.append((path[1].rstrip(".,"), int(step[1]) if step else None))
    return list(dict.fromkeys(found))
