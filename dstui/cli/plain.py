"""Plain mode watches without a screen: it passes the output through until the job ends.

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
from dstui.control.reviver import Reviver, revive_watcher
from dstui.diagnose.causes.standstill import sentence
from dstui.diagnose.incidents.stacks import compare
from dstui.files.discovery import find_logs
from dstui.job.command import quoted
from dstui.records.events import Event
from dstui.records.recording import CONSOLE_NAME, Recording
from dstui.records.watch import Retried, Warned, Watch
from dstui.rundir.event_file import EventReader, WatchReader, append_event, read_recording
from dstui.rundir.lineage import later_attempt
from dstui.rundir.liveness import has_live_process, is_over, is_watched, liveness, not_worth_waiting_for
from dstui.rundir.moves import moved_attempt, wait_for_move
from dstui.rundir.run_directory import Attempt
from dstui.rundir.status_file import read_status
from dstui.views.notices import about_the_pause

_MOST_REVIVALS = 3  # of a watcher that dies after its job
_START_OF_A_RERUN = 10.0  # seconds that a recorder may take to start the job


class _News:
    """It says on stderr what the watcher finds, as it happens."""

    def __init__(self) -> None:
        self._attempt: Attempt | None = None
        self._reader: WatchReader | None = None
        self._told: set[Event] = set()
        self._status_due = 0.0
        self._failed_looks = 0

    def tell(self, attempt: Attempt, output: Passthrough) -> None:
        if attempt != self._attempt or not self._reader:
            self._attempt = attempt
            self._reader = WatchReader(attempt.watch)
        self._tell_of_a_failure(attempt, output)
        if not self._reader.poll():
            return
        watch = self._reader.watch
        lines: dict[Event, str] = {one: _warning_line(one) for one in watch.warnings.values()}
        if watch.hung:
            stacks = f": {sentence(compare(watch.stacks.stacks))}" if watch.stacks else ""
            lines[watch.hung] = f"no progress for {words.roughly(watch.hung.time - watch.hung.since)}{stacks}"
        for event, line in lines.items():
            if event not in self._told:
                output.end_line()
                say(line)
        self._told = set(lines)

    def _tell_of_a_failure(self, attempt: Attempt, output: Passthrough) -> None:
        """The rest of a failed job can wait for half an hour."""
        if time.monotonic() < self._status_due:
            return
        status = read_status(attempt)
        self._status_due = time.monotonic() + 5
        self._failed_looks = self._failed_looks + 1 if status and status.outcome == "failed" else 0
        if status and self._failed_looks == 4:
            output.end_line()
            say(f"{status.summary} Some of the job still runs; see `dstui diagnose {quoted(str(attempt.run))}`")


class _Follower:
    """It follows an attempt, or the logs under some paths, and goes along when the recording moves or begins."""

    def __init__(self, attempt: Attempt | None, paths: list[Path], reviver: Reviver, output: Passthrough) -> None:
        self.attempt = attempt
        self._reader = EventReader(attempt.events) if attempt else None
        self._paths = paths
        self._reviver = reviver
        self._output = output
        self._logs: list[Path] = []
        self._search_due = 0.0
        self._news = _News()

    def run(self, leave: threading.Event, stay: bool) -> None:
        while True:
            reap_orphans()
            self._add_found_logs()
            recording = self._poll()
            alive = recording is not None and not is_over(recording)
            # After that look, because a recorder that has ended has also finished any move.
            if self._switch_attempt(recording):
                continue
            more = self._pass_on(recording)
            if self._has_ended(recording, alive):
                self._pass_on_the_rest(recording)
                return
            if not stay and (leave.is_set() or self._output.closed):
                return
            if not more:
                time.sleep(0.05)

    def _add_found_logs(self) -> None:
        if self._paths and time.monotonic() >= self._search_due:
            self._logs = find_logs(self._paths)
            self._search_due = time.monotonic() + 2
        for log in self._logs:
            self._output.add(log)

    def _poll(self) -> Recording | None:
        if not self._reader:
            return None
        self._reader.poll()
        return self._reader.recording

    def _switch_attempt(self, recording: Recording | None) -> bool:
        """It returns whether the reviver has named another attempt."""
        current = self._reviver.tend(self.attempt, recording, self._logs)
        if current == self.attempt:
            return False
        self.attempt = current
        self._reader = EventReader(current.events) if current else None
        return True

    def _pass_on(self, recording: Recording | None) -> bool:
        """It returns whether there is more output. The watcher's news waits until there is none."""
        if self.attempt and not self._paths:
            _add_recorded_logs(self.attempt, recording, self._output)
        more = self._output.copy()
        if self.attempt and not more:
            self._news.tell(self.attempt, self._output)
        return more

    def _has_ended(self, recording: Recording | None, alive: bool) -> bool:
        if recording:
            return not alive
        return not self._reviver.writers_alive

    def _pass_on_the_rest(self, recording: Recording | None) -> None:
        patience = 1 if recording and _is_still_written(recording) else math.inf
        deadline = time.monotonic() + patience
        while self._output.copy() and time.monotonic() < deadline:
            pass


def follow(
    attempt: Attempt | None,
    paths: list[Path],
    reviver: Reviver,
    output: Passthrough,
    leave: threading.Event,
    stay: bool,
) -> Attempt | None:
    """It returns the attempt shown when the job ends. Without `stay`, a set `leave` or a closed stdout ends it too."""
    follower = _Follower(attempt, paths, reviver, output)
    follower.run(leave, stay)
    return follower.attempt


def _add_recorded_logs(attempt: Attempt, recording: Recording | None, output: Passthrough) -> None:
    output.follow_console(attempt, is_trusted=bool(recording and recording.trusted))
    if recording and not recording.started.command:
        for log in recording.logs.values():
            if log.found.path != CONSOLE_NAME:
                output.add(attempt.folder / log.found.path)


def _is_still_written(recording: Recording) -> bool:
    """What the command has left behind may print for ever."""
    return liveness(recording).job and not_worth_waiting_for(recording)


def next_attempt(attempt: Attempt, leave: threading.Event, stay: bool, revivals: int = 0) -> Attempt | None:
    """It returns the rerun, if any. It waits for the watcher to finish, which in a batch job would end with dstui."""
    recording = read_recording(attempt.events, processes_only=True)
    reader = WatchReader(attempt.watch)
    if not recording or (not is_over(recording) and has_live_process(recording)):
        return None
    reader.poll()
    if reader.watch.pausing and not revivals:
        say(about_the_pause(reader.watch.pausing, recording))
    while is_watched(reader.watch):
        if leave.is_set() and not stay:
            break
        reap_orphans()
        revive_watcher(attempt, recording)
        time.sleep(0.05)
        told = reader.watch.pausing
        reader.poll()
        if reader.watch.pausing and reader.watch.pausing != told:
            say(about_the_pause(reader.watch.pausing, recording))
    else:
        reader.poll()
        _finish_the_rerun(attempt, reader.watch, recording.job_id)
        reader.poll()
        if revivals < _MOST_REVIVALS and _has_left_a_resume_open(reader.watch):
            revive_watcher(attempt, recording)  # it says why the job is not resumed
            return next_attempt(attempt, leave, stay, revivals + 1)
    reader.poll()
    retried = reader.watch.retried
    return wait_for_move(later_attempt(attempt, retried), recording.job_id) if retried else None


def _has_left_a_resume_open(watch: Watch) -> bool:
    return bool(watch.watching and watch.watching.resumes) and not (watch.ended or watch.retried or watch.declined)


def _finish_the_rerun(attempt: Attempt, watch: Watch, job_id: str) -> None:
    """A watcher that is killed while it starts the next attempt cannot say whether that has begun."""
    if not watch.retrying or watch.retried or watch.declined:
        return
    later = attempt.sibling(watch.retrying.attempt)
    deadline = time.monotonic() + _START_OF_A_RERUN
    while time.monotonic() < deadline:
        recording = read_recording((moved_attempt(later, job_id) or later).events, processes_only=True)
        if recording and recording.job:
            append_event(attempt.watch, Retried(time.time(), later.number, watch.retrying.fix))
            return
        time.sleep(0.05)


def _warning_line(warning: Warned) -> str:
    command = warning.command and f"Run: {warning.command}"
    return " ".join(filter(None, ["warning:", warning.text, warning.evidence, warning.advice, command]))
