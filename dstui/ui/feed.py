"""The feed is the one thread that reads. It hands frozen snapshots to the screen."""

import gc
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING

from dstui.common import words
from dstui.common.errors import InputError
from dstui.control.reviver import Reviver
from dstui.rundir.lineage import later_attempt
from dstui.session.earlier_attempts import EarlierAttempts
from dstui.session.session import Session
from dstui.ui.pager.annotated import AnnotatedLogs, LogAnnotator
from dstui.views.all_series import AllSeries
from dstui.views.curves import RunningCurves
from dstui.views.snapshot import Snapshot
from dstui.views.take_snapshot import take_snapshot
from dstui.views.whole_run import attempt_at, past_attempt

if TYPE_CHECKING:
    from dstui.files.waker import Waker

_POLL = 1.0
_LARGE_LOG = 1 << 24


class Feed(threading.Thread):
    """It is a daemon, so that a read which blocks on a dead mount cannot hold up leaving."""

    def __init__(
        self,
        session: Session,
        reviver: Reviver,
        deliver: Callable[[Snapshot, AnnotatedLogs], object],
        complain: Callable[[str], object],
    ) -> None:
        super().__init__(daemon=True)
        self._session = session
        self._reviver = reviver
        self._deliver = deliver
        self._complain = complain
        self._wake = threading.Event()
        self._closing = threading.Event()
        self._requests: SimpleQueue[Callable[[Session], object]] = SimpleQueue()
        self._last: tuple[Snapshot, AnnotatedLogs] | None = None
        self._annotator = LogAnnotator()
        self._waker: Waker | None = None
        self._changed = False
        self._cursor: float | None = None
        self._requested = threading.Event()
        self._earlier = EarlierAttempts(past_attempt)
        self._cursor_step: int | None = None
        self._curves = RunningCurves()
        self._series = AllSeries()
        self.starts_an_attempt = False

    def request(self, task: Callable[[Session], object]) -> None:
        """The task is done in this thread, which owns the session."""
        self._requests.put(task)
        self._requested.set()
        self._wake.set()

    def start_attempt(self, task: Callable[[Session], object]) -> None:
        """Unlike other tasks it is finished before the feed closes, and the session is then on the new attempt."""

        def start(session: Session) -> None:
            try:
                task(session)
                self._read(in_a_hurry=True)
                self._show()
            finally:
                self.starts_an_attempt = False

        self.starts_an_attempt = True
        self.request(start)

    def look_at(self, moment: float | None, step: int | None = None) -> None:
        self._cursor, self._cursor_step = moment, step
        self.request(lambda _: None)

    def show_curves(self, are_shown: bool) -> None:
        self.request(lambda _: self._series.want(are_shown))

    def find_step(self, step: int, found: Callable[[float | None, str | None, int | None], object]) -> None:
        """It hands over the time, the file and the offset of that step's line, as far as they are known."""

        def find(session: Session) -> None:
            name, offset = self._series.log_name(session), self._series.offset_of(session, step)
            place = self._last[1].place(name, offset) if self._last else None
            found(place[0].time_at(place[1]) or None if place else None, name, offset and offset - 1)

        self.request(find)

    def close(self) -> None:
        while self.starts_an_attempt and self.is_alive():
            self.join(0.05)
        self._closing.set()
        self._requested.set()
        self._wake.set()
        if self.is_alive():
            self.join(3)

    def run(self) -> None:
        is_first = True
        complaints: set[str] = set()
        while not self._closing.is_set():
            try:
                self._refresh()
                problem = self._reviver.problem
            except Exception as error:  # the screen keeps its last state, and `q` and `s` keep working
                problem = f"dstui could not read this run ({type(error).__name__}: {error}). The job is not affected."
            if problem and problem not in complaints:
                complaints.add(problem)
                self._complain(problem)
            if not (self._session.unread or self._earlier.unread or self._series.is_behind) or problem:
                self._wait_for_news()
            # Lets the first screen be drawn, and later the keys in, while a long log is read.
            self._requested.wait(0.3 if is_first else 0.01)
            if is_first and not gc.isenabled():
                _collect_garbage_seldom()
            is_first = False
        if self._waker:
            self._waker.close()

    @property
    def _shows_finished_job(self) -> bool:
        return self._last is not None and self._last[0].is_done

    def _wait_for_news(self) -> None:
        """What changes all the time is drawn once a second, and a first line after silence at once."""
        if self._changed or (self._session.recording and self._session.alive):
            self._requested.wait(_POLL)
        else:
            self._requested.wait(0.05)
            self._wake.wait(2 * _POLL if self._shows_finished_job else _POLL)
        self._wake.clear()

    def _refresh(self) -> None:
        session = self._session
        was_alive = session.alive
        was_requested = self._requested.is_set()
        self._requested.clear()
        self._serve_requests()
        self._changed = self._read(in_a_hurry=was_requested or not self._last)
        if self._last and not was_requested and not session.unread:  # the screen and the keys come first
            self._changed |= self._earlier.poll(seconds=0.3)
            self._changed |= self._series.poll(session)
        if self._last and not session.recording:
            self._listen()
        if self._changed or was_requested or was_alive or session.alive or not self._shows_finished_job:
            self._show()

    def _show(self) -> None:
        session = self._session
        earlier = self._earlier.summaries
        snapshot = take_snapshot(session, self._cursor, earlier, self._curves)
        annotated = self._annotator.annotate(session)
        is_past = attempt_at(session, earlier, self._cursor) is not None
        step = snapshot.progress.step if is_past else self._step_at_the_cursor(annotated)
        seen = self._series.added_to(snapshot, step, is_past), annotated
        if seen != self._last:
            self._last = seen
            self._deliver(*seen)

    def _step_at_the_cursor(self, annotated: AnnotatedLogs) -> int | None:
        if self._cursor_step is not None or self._cursor is None:
            return self._cursor_step
        if not (place := annotated.place(self._series.log_name(self._session), 1)):
            return None
        log = place[0]
        return self._series.step_before(self._session, log.pages.in_log(log.offset_at(self._cursor, lambda _: None)))

    def _serve_requests(self) -> None:
        while not self._requests.empty():
            task = self._requests.get()
            try:
                task(self._session)
            except InputError as error:
                self._complain(f"{words.capitalised(str(error))}.")

    def _read(self, in_a_hurry: bool) -> bool:
        """It reads on, follows the job to its next attempt, and returns whether anything has changed."""
        session = self._session
        # The first screen of a large log comes before any more of it is read, and before the search for writers.
        if not self._last and session.unread > _LARGE_LOG:
            changed = True
            attempt = session.attempt
        else:
            changed = session.poll(seconds=0 if in_a_hurry else 0.5)
            attempt = self._reviver.tend(session.attempt, session.recording, session.home.found)
        if attempt and attempt == session.attempt and session.watch.retried:
            attempt = later_attempt(attempt, session.watch.retried)
            self._earlier.keep(session)
            session.home.paths = []
        if attempt != session.attempt:
            session.show(attempt)
            changed = session.poll(seconds=0.3)
        self._earlier.look_back_from(session.attempt)
        session.home.writers_alive = self._reviver.writers_alive and not session.recording
        return changed

    def _listen(self) -> None:
        from dstui.files.waker import Waker

        with suppress(OSError):
            self._waker = self._waker or Waker(self._wake)
            self._waker.watch(reader.source.path.parent for reader in self._session.readers[:64])


def _collect_garbage_seldom() -> None:
    """The entry point has turned that off. A frame makes thousands of objects, and the modules' own are never freed."""
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
