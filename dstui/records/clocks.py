"""This module tells how far two hosts' clocks are apart, and how well that is known."""

import math

from dstui.common.frozen import frozen
from dstui.records.events import Started

_EVIDENT = 2.0  # seconds: a smaller difference from the file server's clock may only be its slow answer


@frozen
class Offset:
    seconds: float  # how far the first clock is ahead
    error: float
    known_from: str = ""


def drift_of(started: Started) -> float:
    """It returns how far a recording's clock was ahead of the file system's, which stamped its seal."""
    if not started.seal or started.relayed:
        return 0
    drift = started.time - started.seal / 1e9
    return drift if abs(drift) > _EVIDENT else 0


def offset_between(one: Started, other: Started) -> Offset:
    """It is for hosts that each recorded on their own clock."""
    boots = {started.machine.partition(" ")[0] for started in (one, other)}
    if len(boots) == 1 and all(boots) and one.boot_time and other.boot_time:
        return Offset(one.boot_time - other.boot_time, 0.001, "they share a kernel")
    if one.clock_error is not None and other.clock_error is not None:
        return Offset(0, one.clock_error + other.clock_error, "by NTP's own bound")
    if abs(drift := drift_of(one) - drift_of(other)) > _EVIDENT:
        return Offset(drift, 2 * _EVIDENT, "by the shared file system's clock")
    return Offset(0, math.inf)
