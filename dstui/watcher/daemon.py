"""This is the watcher's process. It is a reader like any viewer, so its bugs cannot lose a recording."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from dstui.probes import clock, procfs
from dstui.recorder.helper_process import outlast_signals
from dstui.records.watch import Watching
from dstui.rundir.event_file import append_event, read_start
from dstui.rundir.liveness import is_local
from dstui.rundir.moves import wait_for_move
from dstui.rundir.run_directory import Attempt, take_lock
from dstui.rundir.watch_options import read_watch_options


def main() -> None:
    try:
        request = json.load(sys.stdin)
    except ValueError:  # its starter was killed just now, and a viewer starts another
        return
    attempt = Attempt(Path(request["attempt"]))
    outlast_signals()
    recording = read_start(attempt.events)
    if not recording or not take_lock(attempt.watch_lock):
        return
    if pid := os.fork():
        # Written before the caller goes on, so that nobody takes a watcher that is starting for a dead one.
        append_event(attempt.watch, _began(attempt, pid))
        os._exit(0)
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    environment = request["environment"]
    stdin = request.get("stdin")
    if stdin is not None:
        os.set_inheritable(stdin, False)  # or a rerun would get it twice
    while moved := _watch(attempt, recording.job_id, environment, stdin):
        if not take_lock(moved.watch_lock):
            return
        attempt = moved
        append_event(attempt.watch, _began(attempt, os.getpid()))


def _began(attempt: Attempt, pid: int) -> Watching:
    options = read_watch_options(attempt)
    return Watching(clock.now(), procfs.machine(), procfs.identify(pid), options.retries, options.resumes.limit)


def _watch(attempt: Attempt, job_id: str, environment: dict[str, str] | None, stdin: int | None) -> Attempt | None:
    """It watches until the job's end, or until its recording moves. Then it returns the new place."""
    from dstui.session.session import Session
    from dstui.watcher.watcher import Watcher

    session = Session(attempt=attempt, tracks_progress=True, searches_hosts=False)
    session.poll()
    if session.recording and is_local(session.recording):
        clock.adopt(session.recording)
        with suppress(FileNotFoundError):  # it is being deleted just now
            return Watcher(session, attempt, session.recording, environment, stdin).run()
    moved = wait_for_move(attempt, job_id)
    return moved if moved != attempt else None
