"""The watcher process. It is a reader like any viewer, so its bugs cannot lose a recording."""

import json
import os
import sys
from pathlib import Path

from dstui.model.watch import Watching
from dstui.probes import clock, procfs
from dstui.recorder.helper_process import outlast_signals
from dstui.store.event_file import append_event
from dstui.store.liveness import is_local
from dstui.store.orders import read_orders
from dstui.store.run_directory import Attempt, take_lock


def main() -> None:
    request = json.load(sys.stdin)
    attempt = Attempt(Path(request["attempt"]))
    outlast_signals()
    if not take_lock(attempt.watch_lock):
        return
    if pid := os.fork():
        # Written before the caller goes on, so that nobody takes a watcher that is starting for a dead one.
        began = Watching(clock.now(), procfs.machine(), procfs.identify(pid), read_orders(attempt).retries)
        append_event(attempt.watch, began)
        os._exit(0)
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    from dstui.alerts.watcher import Watcher
    from dstui.session.session import Session

    session = Session(attempt=attempt, metered=True, with_fellows=False)
    session.poll()
    if session.recording and is_local(session.recording):
        clock.adopt(session.recording)
        Watcher(session, attempt, session.recording, request["environment"]).run()
