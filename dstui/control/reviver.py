"""See to it that a live local job has a recorder and a watcher, for as long as a viewer is open."""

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
from dstui.records.watch import WatchOptions
from dstui.rundir import run_directory
from dstui.rundir.event_file import read_recording, read_unless_ended, read_watch
from dstui.rundir.liveness import is_local, is_watched, liveness
from dstui.rundir.moves import moved_attempt, wait_for_move
from dstui.rundir.run_directory import Attempt, known_runs
from dstui.rundir.watch_options import read_watch_options, write_watch_options

_PAUSE = 2.0


def resume(attempt: Attempt, recording: Recording) -> None:
    """Start another recorder if the last one has died before its job."""
    state = liveness(recording)
    if state.recorder and is_local(recording):
        _continue(recording.recorders[-1].recorder)
    if state.job and not state.recorder and is_local(recording):
        with suppress(OSError):
            start_watching(attempt, recording.started.cwd, recording.started.watched)


def resume_watcher(attempt: Attempt, recording: Recording) -> None:
    watch = read_watch(attempt.watch)
    if is_local(recording) and watch.watching and is_watched(watch):
        _continue(watch.watching.watcher)
    elif is_local(recording) and not watch.ended:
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
        """The orders that were `given` also change those of a job that is being watched already.

        `job_id` is that of a job which this process has started.
        """
        self._job_id = job_id
        self._given, self._defaults = given or WatchOptions(), defaults or WatchOptions()
        self._ordered: Attempt | None = None
        self.problem: str | None = None
        self.writers_alive = False
        self._paths, self._run_dir = paths, run_dir
        self._due = 0.0

    def tend(self, attempt: Attempt | None, recording: Recording | None, logs: Sequence[Path]) -> Attempt | None:
        """The attempt to show from now on."""
        if attempt and recording and is_local(recording) and (moved := moved_attempt(attempt, recording.job_id)):
            return moved
        if attempt and not recording and self._job_id:  # its run directory may be gone before the first look
            return wait_for_move(attempt, self._job_id)
        began = time.monotonic()
        if began < self._due:
            return attempt
        if attempt and recording and liveness(recording).job:
            resume(attempt, recording)
            self._order(attempt, recording)
            resume_watcher(attempt, recording)
        elif self._paths:
            before, attempt = attempt, self._attach(attempt, recording, logs)
            if attempt and attempt != before:
                return attempt  # and its watcher comes at once, with the next call
        self._due = time.monotonic() + max(_PAUSE, min(30, 20 * (time.monotonic() - began)) * (not attempt))
        return attempt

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

    def _order(self, attempt: Attempt, recording: Recording) -> None:
        if self._ordered != attempt and is_local(recording):
            self._ordered = attempt
            is_new = not attempt.orders.exists()
            if is_new or self._given != WatchOptions():
                with suppress(OSError):
                    write_watch_options(
                        attempt,
                        (
                            replace(self._defaults, retries=0, on_hang=None) if is_new else read_watch_options(attempt)
                        ).updated(self._given),
                    )

    def _attach(self, attempt: Attempt | None, recording: Recording | None, logs: Sequence[Path]) -> Attempt | None:
        writers = membership.writing(logs)
        self.writers_alive = bool(writers)
        if not writers:
            return attempt
        if existing := self._live_attempt([writer.pid for writer in writers]):
            return existing
        try:
            if not attempt or (recording and (recording.started.command or read_watch(attempt.watch).ended)):
                is_ours = attempt and recording and not recording.started.command
                attempt = run_directory.new_attempt(attempt.run if attempt and is_ours else self._run_dir)
            start_watching(attempt, os.getcwd(), self._paths)
        except OSError as error:
            self.problem = f"Not recording, so there are no gauges: cannot write a run directory ({reason(error)})."
            return None
        return attempt

    def _live_attempt(self, writers: list[int]) -> Attempt | None:
        """One that already records these processes."""
        folders = {procfs.environment(pid).get(membership.MARKER) for pid in writers}
        candidates = [Attempt(Path(folder)) for folder in folders if folder and len(Path(folder).parts) > 3]
        with suppress(OSError):
            for run in [self._run_dir] if self._run_dir else known_runs()[:50]:
                with suppress(InputError):
                    candidates += run_directory.latest_attempts(run)[:1]
        for attempt in candidates:
            if recording := read_unless_ended(attempt.events):
                known = {process.pid for process in recording.unfinished}
                if is_local(recording) and liveness(recording).job and known.intersection(writers):
                    return attempt
        return None
