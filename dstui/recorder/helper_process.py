"""This module runs one of dstui's own modules in a new interpreter, and sets up its signals and limits."""

import resource
import signal
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

_PACKAGE_PARENT = str(Path(__file__).resolve().parents[2])


def python_command(module: str) -> list[str]:
    """It avoids `-m`: the working directory must not shadow a module, and dstui may not be on the default path."""
    code = (
        f"import sys; sys.path = [p for p in sys.path if p] + [{_PACKAGE_PARENT!r}]; from {module} import main; main()"
    )
    return [sys.executable, "-c", code]


def ignored_signals() -> tuple[int, ...]:
    """It returns the signals that were ignored at the start. Python itself ignores two, so those are unknown."""
    candidates = signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}
    return tuple(sorted(int(number) for number in candidates if signal.getsignal(number) == signal.SIG_IGN))


def ignore_only(numbers: Collection[int]) -> None:
    """A process calls this when it is about to become the job."""
    for number in ignored_signals():
        signal.signal(number, signal.SIG_DFL)
    for number in numbers:
        signal.signal(number, signal.SIG_IGN)


def outlast_signals() -> None:
    """A scheduler signals every process, and the job's end is still to be recorded."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)  # a handler, because children would inherit SIG_IGN
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def use_all_descriptors() -> None:
    """This must wait until the job has started, since the job would inherit the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 14)), hard))
