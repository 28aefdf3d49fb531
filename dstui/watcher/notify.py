"""This module sends a diagnosis to a command or a URL, from a thread of its own."""

import os
import signal
import subprocess
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Queue
from typing import TYPE_CHECKING, Literal

from dstui.common.errors import InputError
from dstui.common.frozen import frozen
from dstui.probes import clock
from dstui.records.events import Event
from dstui.records.watch import Notified
from dstui.watcher.thresholds import NOTIFY_LONGEST_WAIT, NOTIFY_PAUSES, NOTIFY_TIMEOUT

if TYPE_CHECKING:
    from dstui.report.message import Message

Occasion = Literal["failure", "hang", "alert", "finish"]
_TRY_BY_HAND = "Try it in sh with some JSON on its standard input. A URL begins with https://."


@frozen
class Problem:
    text: str  # never shows the URL or the command
    advice: str
    may_pass: bool = False  # so another try is worth it
    wait: float = 0  # the seconds that the server asks for before it


class Notifier:
    def __init__(self, write: Callable[[Event], None], cwd: str) -> None:
        self._write = write
        self._cwd = cwd
        self._queue: Queue[tuple[str, Occasion, Callable[[], Message], dict[str, str] | None]] = Queue()
        threading.Thread(target=self._deliver, daemon=True).start()

    def send(
        self, target: str, about: Occasion, compose: Callable[[], "Message"], environment: dict[str, str] | None
    ) -> None:
        """`compose` runs in the notifier's thread, since the search for secrets can take seconds."""
        self._queue.put((target, about, compose, environment))

    def finish(self) -> None:
        deadline = time.monotonic() + 2 * (NOTIFY_LONGEST_WAIT + sum(pause + NOTIFY_TIMEOUT for pause in NOTIFY_PAUSES))
        while self._queue.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.02)

    def _deliver(self) -> None:
        while True:
            target, about, compose, environment = self._queue.get()
            try:
                problem = deliver(target, compose(), self._cwd, environment)
            except InputError as error:
                problem = Problem(str(error), "")
            except Exception as error:  # the next notification still needs this thread
                traceback.print_tb(error.__traceback__)  # the error's text may hold the URL
                problem = Problem(f"dstui failed to send it ({type(error).__name__})", "")
            self._write(Notified(clock.now(), about, problem.text if problem else None))
            self._queue.task_done()


def deliver(
    target: str, message: "Message", cwd: str, environment: dict[str, str] | None, shows_errors: bool = False
) -> Problem | None:
    """It tries again while the problem may pass. With `shows_errors`, a command writes to dstui's own stderr."""
    from dstui.watcher.services.choose import service_for
    from dstui.watcher.webhook import post

    if found := service_for(target):
        try_once = partial(post, *found, message)
    else:
        try_once = partial(_run, target, message.as_json(), cwd, environment, shows_errors)
    wait = waited = 0.0
    for pause in NOTIFY_PAUSES:
        time.sleep(max(pause, wait))
        problem = try_once()
        if not problem or not problem.may_pass or waited + problem.wait > NOTIFY_LONGEST_WAIT:
            break
        wait = problem.wait
        waited += wait
    return problem


def _run(command: str, body: bytes, cwd: str, environment: dict[str, str] | None, shows_errors: bool) -> Problem | None:
    try:
        child = subprocess.Popen(
            ["/bin/sh", "-c", command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=None if shows_errors else subprocess.DEVNULL,
            cwd=cwd,
            env=environment or None,
            start_new_session=True,
        )
    except OSError as error:
        return Problem(f"the command could not be started ({error.strerror})", _TRY_BY_HAND)
    try:
        child.communicate(body, timeout=NOTIFY_TIMEOUT)
    except subprocess.TimeoutExpired:
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        # It may have done its work, so it is not run again.
        return Problem(f"the command did not end within {NOTIFY_TIMEOUT:.0f} s", _TRY_BY_HAND)
    if child.returncode == 0:
        return None
    cannot_be_run = child.returncode in (126, 127)
    return Problem(f"the command exited with status {child.returncode}", _TRY_BY_HAND, may_pass=not cannot_be_run)
