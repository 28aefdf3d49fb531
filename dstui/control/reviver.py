"""This module sees to it that a live local job has a recorder and a watcher, for as long as a viewer is open."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dstui.common.errors import InputError, reason
from dstui.control.start import start_watcher, start_watching
from dstui.probes import procfs
from dstui.probes.exit_status import send_signal
from dstui.recorder import membership
from dstui.records.events import ProcessId
from dstui.records.recording import Recording
from dstui.records.watch import Resumes, WatchOptions
from dstui.rundir import run_directory
from dstui.rundir.event_file import read_recording, read_unless_ended, read_watch
from dstui.rundir.liveness import is_local, is_watched, liveness
from dstui.rundir.moves import moved_attempt, wait_for_move
from dstui.rundir.run_directory import Attempt, known_runs
from dstui.rundir.watch_options import read_watch_options, write_watch_options

_PAUSE = 2.0  # seconds between two checks
_LONGEST_PAUSE = 30
_PAUSE_PER_SEARCH_TIME = 20  # the search for a log's writers reads all of /proc, which can be slow


def revive_recorder(attempt: Attempt, recording: Recording) -> None:
    """It starts another recorder if the last one has died before its job."""
    if not is_local(recording):
        return
    state = liveness(recording)
    if state.recorder:
        _continue(recording.recorders[-1].recorder)
    elif state.job:
        with suppress(OSError):
            start_watching(attempt, recording.started.cwd, recording.started.watched)


def revive_watcher(attempt: Attempt, recording: Recording) -> None:
    if not is_local(recording):
        return
    watch = read_watch(attempt.watch)
    if watch.watching and is_watched(watch):
        _continue(watch.watching.watcher)
    elif not watch.ended:
        start_watcher(attempt)


def _continue(process: ProcessId) -> None:
    if (found := procfs.stat(process.pid)) and found.state == "T":
        send_signal(process, signal.SIGCONT)


class Reviver:
    def __init__(
        self,
        paths: Sequence[Path],
        run_dir: Path | None,
        given: WatchOptions | None = None,
        defaults: WatchOptions | None = None,
        job_id: str | None = None,
    ) -> None:
        """The watch options that were `given` also change those of a job that is being watched already.

        `job_id` is that of a job which this process has started.
        """
        self._job_id = job_id
        self._given = given or WatchOptions()
        self._defaults = defaults or WatchOptions()
        self._options_written_for: Attempt | None = None
        self.problem: str | None = None
        self.writers_alive = False
        self._paths = paths
        self._run_dir = run_dir
        self._due = 0.0

    def tend(self, attempt: Attempt | None, recording: Recording | None, logs: Sequence[Path]) -> Attempt | None:
        """It returns the attempt to show from now on."""
        if attempt and (moved := self._after_a_move(attempt, recording)):
            return moved
        began = time.monotonic()
        if began < self._due:
            return attempt
        if attempt and recording and liveness(recording).job:
            revive_recorder(attempt, recording)
            self._write_options(attempt, recording)
            revive_watcher(attempt, recording)
        elif self._paths:
            before = attempt
            attempt = self._attach(attempt, recording, logs)
            if attempt and attempt != before:
                return attempt  # and its watcher comes at once, with the next call
        self._due = time.monotonic() + _pause(attempt, took=time.monotonic() - began)
        return attempt

    def _after_a_move(self, attempt: Attempt, recording: Recording | None) -> Attempt | None:
        if recording:
            return moved_attempt(attempt, recording.job_id) if is_local(recording) else None
        if self._job_id:  # its run directory may be gone before the first look
            return wait_for_move(attempt, self._job_id)
        return None

    def attach_to(self, pid: int) -> Attempt:
        root = membership.root_of(pid)
        try:
            if not (attempt := self._live_attempt([pid, root.pid])):
                attempt = run_directory.new_attempt(self._run_dir)
                start_watching(attempt, procfs.link(f"/proc/{root.pid}/cwd") or os.getcwd(), [], root)
        except OSError as error:
            raise InputError(f"cannot write a run directory: {reason(error)}") from error
        self.tend(attempt, read_recording(attempt.events, processes_only=True), [])
        return attempt

    def _write_options(self, attempt: Attempt, recording: Recording) -> None:
        if self._options_written_for == attempt or not is_local(recording):
            return
        self._options_written_for = attempt
        is_new = not attempt.watch_options.exists()
        if not is_new and self._given == WatchOptions():
            return
        with suppress(OSError):
            # A default must not stop or rerun a job that dstui has only attached to.
            options = (
                replace(self._defaults, retries=0, resumes=Resumes(), on_hang=None)
                if is_new
                else read_watch_options(attempt)
            )
            write_watch_options(attempt, options.updated(self._given))

    def _attach(self, attempt: Attempt | None, recording: Recording | None, logs: Sequence[Path]) -> Attempt | None:
        writers = membership.writing(logs)
        self.writers_alive = bool(writers)
        if not writers:
            return attempt
        if existing := self._live_attempt([writer.pid for writer in writers]):
            return existing
        try:
            attempt = self._attempt_to_record_in(attempt, recording)
            start_watching(attempt, os.getcwd(), self._paths)
        except OSError as error:
            self.problem = f"Not recording, so there are no gauges: cannot write a run directory ({reason(error)})."
            return None
        return attempt

    def _attempt_to_record_in(self, shown: Attempt | None, recording: Recording | None) -> Attempt:
        if not shown or (recording and recording.started.command):
            return run_directory.new_attempt(self._run_dir)
        if recording and read_watch(shown.watch).ended:  # the same logs are being written again
            return run_directory.new_attempt(shown.run)
        return shown

    def _live_attempt(self, pids: list[int]) -> Attempt | None:
        """It returns one that already records these processes."""
        for attempt in self._candidates(pids):
            recording = read_unless_ended(attempt.events)
            if not recording or not is_local(recording) or not liveness(recording).job:
                continue
            if any(process.pid in pids for process in recording.unfinished):
                return attempt
        return None

    def _candidates(self, pids: list[int]) -> list[Attempt]:
        """They are the attempts that these processes are marked with, and the latest attempts of recent runs."""
        folders = {procfs.environment(pid).get(membership.MARKER) for pid in pids}
        candidates = [Attempt(Path(folder)) for folder in folders if folder and len(Path(folder).parts) > 3]
        with suppress(OSError):
            runs = [self._run_dir] if self._run_dir else known_runs()[:50]
            for run in runs:
                with suppress(InputError):
                    candidates += run_directory.latest_attempts(run)[:1]
        return candidates


def _pause(attempt: Attempt | None, took: float) -> float:
    if attempt:
        return _PAUSE
    return max(_PAUSE, min(_LONGEST_PAUSE, _PAUSE_PER_SEARCH_TIME * took))
