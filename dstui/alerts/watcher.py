"""The watcher's main loop."""

import time

from dstui.alerts import retry
from dstui.model.watch import NotRetried, WatchEnded
from dstui.probes import procfs
from dstui.session.session import Session
from dstui.store.event_file import EventWriter
from dstui.store.liveness import is_over
from dstui.store.orders import read_orders
from dstui.store.run_directory import Attempt

_PAUSE = 0.5


class Watcher:
    def __init__(self, attempt: Attempt, environment: dict[str, str] | None) -> None:
        self._attempt, self._environment = attempt, environment
        self._session = Session(attempt=attempt)
        self._events = EventWriter(attempt.watch)

    def run(self) -> None:
        session = self._session
        session.poll(seconds=0)
        if not self._environment and session.recording and (job := session.recording.job) and not job.exit:
            self._environment = procfs.environment(job.pid)  # this watcher has taken over from another
        while session.recording and not is_over(session.recording):
            time.sleep(_PAUSE)
            session.poll(seconds=1)
        session.poll()
        orders = read_orders(self._attempt)
        may_retry = session.verdict().diagnosis.failed and (orders.retries or orders.tried)
        if may_retry and (why := retry.try_again(session, orders, self._environment)):
            self._events.write(NotRetried(time.time(), why))
        self._attempt.orders.unlink(missing_ok=True)
        self._events.write(WatchEnded(time.time()))
