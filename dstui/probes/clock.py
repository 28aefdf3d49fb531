"""A recording's clock is the time of day at its start, plus the time since, whatever the system's clock does."""

import struct
import time
from contextlib import suppress

from dstui.records.recording import Recording

_BOOT = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_UNSYNCHRONISED = 5
_offset = time.time() - time.clock_gettime(_BOOT)


def now() -> float:
    return _offset + time.clock_gettime(_BOOT)


def offset() -> float:
    return _offset


def adopt(recording: Recording) -> None:
    """A process calls this when it goes on with a recording of this machine."""
    global _offset
    _offset = recording.started.boot_time or _offset


def on(boot_time: float | None) -> float:
    """It returns the present time on the clock of a recording of this machine."""
    return boot_time + time.clock_gettime(_BOOT) if boot_time else time.time()


def error_bound() -> float | None:
    """It returns how far from the true time NTP says that this machine can be, or None if it is not synchronised."""
    import ctypes

    with suppress(OSError, AttributeError):
        state = ctypes.create_string_buffer(512)
        if 0 <= ctypes.CDLL(None).adjtimex(state) < _UNSYNCHRONISED:
            return float(struct.unpack_from("illl", state)[3] / 1e6)
    return None
