"""The one thread that reads, and hands frozen snapshots to the screen."""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING

from dstui.common import words
from dstui.common.errors import InputError
from dstui.control.reviver import Reviver
from dstui.session.session import Session
from dstui.ui.pager.library import Librarian, Library
from dstui.views.snapshot import Snapshot
from dstui.views.take_snapshot import take_snapshot

if TYPE_CHECKING:
    from dstui.files.waker import Waker

_POLL = 1.0


class Feed(threading.Thread):
    """A daemon, so that a read which blocks on a dead mount cannot hold up leaving."""

    def __init__(
        self,
        session: Session,
        reviver: Reviver,
        deliver: Callable[[Snapshot, Library], object],
        complain: Callable[[str], object],
    ) -> None:
        super().__init__(daemon=True)
        self._session, self._keeper, self._deliver, self._complain = session, reviver, deliver, complain
        self._wake, self._closing = threading.Event(), threading.Event()
        self._requests: SimpleQueue[Callable[[Session], object]] = SimpleQueue()
        self._last: tuple[Snapshot, Library] | None = None
        self._librarian = Librarian()
        self._waker: Waker | None = None
        self._changed = False
        self._cursor: float | None = None
        self._asked = threading.Event()

    def ask(self, request: Callable[[Session], object]) -> None:
        """Have it done in this thread, which owns the session."""
        self._requests.put(request)
        self._asked.set()
        self._wake.set()

    def look_at(self, moment: float | None) -> None:
        self._cursor = moment
        self.ask(lambda _: None)

    def close(self) -> None:
        self._closing.set()
        self._asked.set()
        self._wake.set()
        if self.is_alive():
            self.join(3)

    def run(self) -> None:
        is_first = True
        complaints: set[str] = set()
        while not self._closing.is_set():
            try:
                self._refresh()
                problem = self._keeper.problem
            except Exception as error:  # the screen keeps its last state, and `q` and `s` keep working
                problem = f"dstui could not read this run ({type(error).__name__}: {error}). The job is not affected."
            if problem and problem not in complaints:
                complaints.add(problem)
                self._complain(problem)
            if not self._session.unread or problem:
                # What changes all the time is drawn once a second, and a first line after silence at once.
                is_busy = self._changed or bool(self._session.recording and self._session.alive)
                self._asked.wait(_POLL if is_busy else 0.05)
                self._wake.wait(0 if is_busy else _POLL * (1 + bool(self._last and self._last[0].is_done)))
                self._wake.clear()
            # Lets the first screen be drawn, and later the keys in, while a long log is read.
            self._asked.wait(0.3 if is_first else 0.01)
            is_first = False
        if self._waker:
            self._waker.close()

    def _refresh(self) -> None:
        session = self._session
        was_alive, asked = session.alive, self._asked.is_set()
        self._asked.clear()
        while not self._requests.empty():
            try:
                self._requests.get()(session)
            except InputError as error:
                self._complain(f"{words.capitalised(str(error))}.")
        # The first screen of a large log comes before any more of it is read, and before the search for writers.
        is_large = not self._last and session.unread > 1 << 24
        changed = is_large or session.poll(seconds=0.5 if self._last and not asked else 0)
        attempt = session.attempt if is_large else self._keeper.tend(session.attempt, session.recording, session.found)
        if attempt and attempt == session.attempt and session.watch.retried:
            attempt, session.paths = attempt.sibling(session.watch.retried.attempt), []
        if attempt != session.attempt:
            session.show(attempt)
            changed = session.poll(seconds=0.3)
        session.writers_alive = self._keeper.writers_alive and not session.recording
        self._changed = changed
        if self._last and not session.recording:
            self._listen()
        if changed or asked or was_alive or session.alive or not self._last or not self._last[0].is_done:
            seen = take_snapshot(session, self._cursor), self._librarian.library(session)
            if seen != self._last:
                self._last = seen
                self._deliver(*seen)

    def _listen(self) -> None:
        from dstui.files.waker import Waker

        with suppress(OSError):
            self._waker = self._waker or Waker(self._wake)
            self._waker.watch(reader.source.path.parent for reader in self._session.readers[:64])
