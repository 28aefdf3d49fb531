"""Watch without a screen: pass the output through until the job ends.

Under sbatch or Kubernetes the job ends when dstui does, so nothing here parses the job's output.
"""

import math
import threading
import time
from pathlib import Path

from dstui.cli.output import say
from dstui.cli.passthrough import Passthrough
from dstui.cli.signals import reap_orphans
from dstui.common import words
from dstui.control.reviver import Reviver, resume_watcher
from dstui.diagnose.stack_groups import compare
from dstui.files.discovery import find_logs
from dstui.job.command import quoted
from dstui.records.events import Event
from dstui.records.recording import CONSOLE_NAME, Recording
from dstui.records.watch import Retried, Watch
from dstui.rundir.event_file import EventReader, WatchReader, append_event, read_recording
from dstui.rundir.liveness import has_live_process, is_over, is_watched, liveness, not_worth_waiting_for
from dstui.rundir.moves import moved_attempt, wait_for_move
from dstui.rundir.run_directory import Attempt
from dstui.rundir.status_file import read_status

_START_OF_A_RERUN = 10.0  # seconds that a recorder may take to start the job


class _News:
    """Says on stderr what the watcher finds, as it happens."""

    def __init__(self) -> None:
        self._attempt: Attempt | None = None
        self._reader: WatchReader | None = None
        self._told: set[Event] = set()
        self._status_due, self._failed_looks = 0.0, 0

    def tell(self, attempt: Attempt, output: Passthrough) -> None:
        if attempt != self._attempt or not self._reader:
            self._attempt, self._reader = attempt, WatchReader(attempt.watch)
        self._tell_of_a_failure(attempt, output)
        if not self._reader.poll():
            return
        watch = self._reader.watch
        lines: dict[Event, str] = {one: f"warning: {one.text} {one.evidence}" for one in watch.warnings.values()}
        if watch.hung:
            stacks = f": {compare(watch.stacks.stacks).sentence}" if watch.stacks else ""
            lines[watch.hung] = f"no progress for {words.roughly(watch.hung.time - watch.hung.since)}{stacks}"
        for event in (event for event in lines if event not in self._told):
            output.end_line()
            say(lines[event])
        self._told = set(lines)

    def _tell_of_a_failure(self, attempt: Attempt, output: Passthrough) -> None:
        """The rest of a failed job can wait for half an hour."""
        if time.monotonic() < self._status_due:
            return
        status, self._status_due = read_status(attempt), time.monotonic() + 5
        self._failed_looks = self._failed_looks + 1 if status and status.outcome == "failed" else 0
        if status and self._failed_looks == 4:
            output.end_line()
            say(f"{status.summary} Some of the job still runs; see `dstui diagnose {quoted(str(attempt.run))}`")


def follow(
    attempt: Attempt | None,
    paths: list[Path],
    reviver: Reviver,
    output: Passthrough,
    leave: threading.Event,
    stay: bool,
) -> Attempt | None:
    """Until the job ends, `leave` is set or stdout closes; with `stay`, only the first. Returns the attempt shown."""
    reader = EventReader(attempt.events) if attempt else None
    logs, search_due, news = [], 0.0, _News()
    while True:
        reap_orphans()
        if paths and time.monotonic() >= search_due:
            logs, search_due = find_logs(paths), time.monotonic() + 2
        for log in logs:
            output.add(log)
        if reader:
            reader.poll()
        recording = reader.recording if reader else None
        alive = recording is not None and not is_over(recording)
        # After that look, because a recorder that has ended has also finished any move.
        if (current := reviver.tend(attempt, recording, logs)) != attempt:
            attempt, reader = current, EventReader(current.events) if current else None
            continue
        if attempt and reader and not paths:
            _add_recorded_logs(attempt, reader, output)
        more = output.copy()
        if attempt and not more:
            news.tell(attempt, output)
        if not alive and (recording or not reviver.writers_alive):
            deadline = time.monotonic() + (1 if recording and _is_still_written(recording) else math.inf)
            while output.copy() and time.monotonic() < deadline:
                pass
            return attempt
        if not stay and (leave.is_set() or output.closed):
            return attempt
        if not more:
            time.sleep(0.05)


def _add_recorded_logs(attempt: Attempt, reader: EventReader, output: Passthrough) -> None:
    output.follow_console(attempt, is_trusted=bool(reader.recording and reader.recording.trusted))
    if reader.recording and not reader.recording.started.command:
        for log in reader.recording.logs.values():
            if log.found.path != CONSOLE_NAME:
                output.add(attempt.folder / log.found.path)


def _is_still_written(recording: Recording) -> bool:
    """By what the command has left behind, which may print for ever."""
    return liveness(recording).job and not_worth_waiting_for(recording)


def next_attempt(attempt: Attempt, leave: threading.Event, stay: bool) -> Attempt | None:
    """Waits for the watcher's last deed, since in a batch job it would end with dstui."""
    recording, reader = read_recording(attempt.events, processes_only=True), WatchReader(attempt.watch)
    if not recording or (not is_over(recording) and has_live_process(recording)):
        return None
    reader.poll()
    while is_watched(reader.watch):
        if leave.is_set() and not stay:
            break
        reap_orphans()
        resume_watcher(attempt, recording)
        time.sleep(0.05)
        reader.poll()
    else:
        reader.poll()
        _finish_the_rerun(attempt, reader.watch, recording.job_id)
    reader.poll()
    retried = reader.watch.retried
    return wait_for_move(attempt.sibling(retried.attempt), recording.job_id) if retried else None


def _finish_the_rerun(attempt: Attempt, watch: Watch, job_id: str) -> None:
    """A watcher that is killed while it starts the next attempt cannot say whether that has begun."""
    if not watch.retrying or watch.retried or watch.declined:
        return
    later, deadline = attempt.sibling(watch.retrying.attempt), time.monotonic() + _START_OF_A_RERUN
    while time.monotonic() < deadline:
        recording = read_recording((moved_attempt(later, job_id) or later).events, processes_only=True)
        if recording and recording.job:
            append_event(attempt.watch, Retried(time.time(), later.number, watch.retrying.fix))
            return
        time.sleep(0.05)
