"""This module says which signal an exit status or a printed line stands for."""

import signal

from dstui.common.clues import Error

CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP, signal.SIGSYS)
FATAL = (*CRASHES, signal.SIGBUS, signal.SIGKILL)
FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)  # no launcher ends a rank by these
# The starts of what shells, Python's fault handler and the kernel print.
_WORDS = {
    "seg": signal.SIGSEGV,
    "egm": signal.SIGSEGV,
    "bus": signal.SIGBUS,
    "ab": signal.SIGABRT,
    "ill": signal.SIGILL,
    "trap i": signal.SIGILL,
    "f": signal.SIGFPE,
    "trap d": signal.SIGFPE,
    "kill": signal.SIGKILL,
}


def signal_in(status: int | None) -> int | None:
    """A shell reports signal N as 128+N, and the deepspeed runner as 256-N."""
    if not status:
        return None
    if status < 0:
        return -status
    for number in (*FATAL, signal.SIGINT, signal.SIGTERM):
        if status in (128 + number, 256 - number):
            return int(number)
    return None


def signal_named(error: Error) -> int | None:
    word = error.fields.get("signal")
    if word is None:
        return None
    if word.isdecimal():
        return int(word)
    return int(next((number for start, number in _WORDS.items() if word.lower().startswith(start)), signal.SIGABRT))


def is_silent(number: int | None) -> bool:
    """A rank that dies of such a signal prints nothing. Before an abort, a library usually says why."""
    return number in FATAL and number != signal.SIGABRT
