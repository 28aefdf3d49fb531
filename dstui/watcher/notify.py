"""Send a diagnosis to a command or a URL, from a thread of its own."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Queue

from dstui.probes import clock
from dstui.records.events import Event
from dstui.records.watch import Notified

_TIMEOUT = 10.0
_PAUSES = (0, 1, 4)  # before each try


class Notifier:
    def __init__(self, write: Callable[[Event], None], cwd: str) -> None:
        self._write, self._cwd = write, cwd
        self._queue: Queue[tuple[str, str, Callable[[], str], dict[str, str] | None]] = Queue()
        threading.Thread(target=self._deliver, daemon=True).start()

    def send(self, target: str, about: str, compose: Callable[[], str], environment: dict[str, str] | None) -> None:
        """`compose` gives the body. It runs in the notifier's thread, since the search for secrets can take seconds."""
        self._queue.put((target, about, compose, environment))

    def finish(self) -> None:
        deadline = time.monotonic() + 2 * sum(pause + _TIMEOUT for pause in _PAUSES)
        while self._queue.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.02)

    def _deliver(self) -> None:
        while True:
            target, about, compose, environment = self._queue.get()
            body = f"{compose()}\n".encode()
            for pause in _PAUSES:
                time.sleep(pause)
                is_url = target.lower().startswith(("http://", "https://"))
                problem, may_pass = _post(target, body) if is_url else _run(target, body, self._cwd, environment)
                if not may_pass:
                    break
            self._write(Notified(clock.now(), about, problem))
            self._queue.task_done()


def _post(url: str, body: bytes) -> tuple[str | None, bool]:
    """The problem, and whether it may pass. Neither shows the URL."""
    import urllib.error
    import urllib.request

    class NoRedirect(urllib.request.HTTPRedirectHandler):  # it would become a GET without the body
        def redirect_request(self, *_: object, **__: object) -> None:
            return None

    try:
        request = urllib.request.Request(url, body, {"Content-Type": "application/json", "User-Agent": "dstui"})
        urllib.request.build_opener(NoRedirect).open(request, timeout=_TIMEOUT).close()
    except urllib.error.HTTPError as error:
        return f"the server answered {error.code}", error.code >= 500 or error.code == 429
    except TimeoutError:  # while waiting for the answer, so it may have arrived
        return f"the server did not answer within {_TIMEOUT:.0f} s", False
    except Exception as error:
        cause = getattr(error, "reason", error)
        return f"the server could not be reached ({getattr(cause, 'strerror', None) or type(cause).__name__})", True
    return None, False


def _run(command: str, body: bytes, cwd: str, environment: dict[str, str] | None) -> tuple[str | None, bool]:
    try:
        quiet = subprocess.DEVNULL
        child = subprocess.Popen(
            ["/bin/sh", "-c", command],
            stdin=subprocess.PIPE,
            stdout=quiet,
            stderr=quiet,
            cwd=cwd,
            env=environment or None,
            start_new_session=True,
        )
    except OSError as error:
        return f"the command could not be started ({error.strerror})", False
    try:
        child.communicate(body, timeout=_TIMEOUT)
    except subprocess.TimeoutExpired:
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        return f"the command did not end within {_TIMEOUT:.0f} s", False  # it may have done its work
    return (
        (f"the command exited with status {child.returncode}", child.returncode not in (126, 127))
        if child.returncode
        else (None, False)
    )
