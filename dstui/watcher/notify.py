"""This module sends a diagnosis to a command or a URL, from a thread of its own."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Queue
from typing import Literal

from dstui.common.frozen import frozen
from dstui.probes import clock
from dstui.records.events import Event
from dstui.records.watch import Notified
from dstui.watcher.thresholds import NOTIFY_PAUSES, NOTIFY_TIMEOUT

Occasion = Literal["failure", "hang", "alert", "finish"]


@frozen
class _Problem:
    text: str  # never shows the URL or the command
    may_pass: bool = False  # so another try is worth it


class Notifier:
    def __init__(self, write: Callable[[Event], None], cwd: str) -> None:
        self._write = write
        self._cwd = cwd
        self._queue: Queue[tuple[str, Occasion, Callable[[], str], dict[str, str] | None]] = Queue()
        threading.Thread(target=self._deliver, daemon=True).start()

    def send(
        self, target: str, about: Occasion, compose: Callable[[], str], environment: dict[str, str] | None
    ) -> None:
        """`compose` gives the body. It runs in the notifier's thread, since the search for secrets can take seconds."""
        self._queue.put((target, about, compose, environment))

    def finish(self) -> None:
        deadline = time.monotonic() + 2 * sum(pause + NOTIFY_TIMEOUT for pause in NOTIFY_PAUSES)
        while self._queue.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.02)

    def _deliver(self) -> None:
        while True:
            target, about, compose, environment = self._queue.get()
            body = f"{compose()}\n".encode()
            problem = self._try_to_send(target, body, environment)
            self._write(Notified(clock.now(), about, problem.text if problem else None))
            self._queue.task_done()

    def _try_to_send(self, target: str, body: bytes, environment: dict[str, str] | None) -> _Problem | None:
        is_url = target.lower().startswith(("http://", "https://"))
        for pause in NOTIFY_PAUSES:
            time.sleep(pause)
            problem = _post(target, body) if is_url else _run(target, body, self._cwd, environment)
            if not problem or not problem.may_pass:
                break
        return problem


def _post(url: str, body: bytes) -> _Problem | None:
    import urllib.error
    import urllib.request

    class NoRedirect(urllib.request.HTTPRedirectHandler):  # it would become a GET without the body
        def redirect_request(self, *_: object, **__: object) -> None:
            return None

    try:
        request = urllib.request.Request(url, body, {"Content-Type": "application/json", "User-Agent": "dstui"})
        urllib.request.build_opener(NoRedirect).open(request, timeout=NOTIFY_TIMEOUT).close()
    except urllib.error.HTTPError as error:
        return _Problem(f"the server answered {error.code}", may_pass=error.code >= 500 or error.code == 429)
    except TimeoutError:  # while waiting for the answer, so it may have arrived
        return _Problem(f"the server did not answer within {NOTIFY_TIMEOUT:.0f} s")
    except Exception as error:
        cause = getattr(error, "reason", error)
        why = getattr(cause, "strerror", None) or type(cause).__name__
        return _Problem(f"the server could not be reached ({why})", may_pass=True)
    return None


def _run(command: str, body: bytes, cwd: str, environment: dict[str, str] | None) -> _Problem | None:
    try:
        child = subprocess.Popen(
            ["/bin/sh", "-c", command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=cwd,
            env=environment or None,
            start_new_session=True,
        )
    except OSError as error:
        return _Problem(f"the command could not be started ({error.strerror})")
    try:
        child.communicate(body, timeout=NOTIFY_TIMEOUT)
    except subprocess.TimeoutExpired:
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        return _Problem(f"the command did not end within {NOTIFY_TIMEOUT:.0f} s")  # it may have done its work
    if child.returncode == 0:
        return None
    cannot_be_run = child.returncode in (126, 127)
    return _Problem(f"the command exited with status {child.returncode}", may_pass=not cannot_be_run)
