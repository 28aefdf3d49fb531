"""This module holds what a watcher does for the sake of the job's other hosts."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from dstui.common.errors import InputError
from dstui.control.host_sampling import Sampler
from dstui.control.stop import stop_job
from dstui.diagnose.describe.silence import silence_warning
from dstui.diagnose.verdict import Host
from dstui.logs.progress_tracker import ProgressTracker
from dstui.probes import clock
from dstui.probes.dump_pipes import ask_for_dumps
from dstui.probes.stacks import take_stacks
from dstui.records.events import Event
from dstui.records.recording import Recording
from dstui.records.watch import Cleared, CourseFound, StacksTaken, Warned
from dstui.rundir import requests
from dstui.rundir.claims import claim
from dstui.rundir.event_file import read_watch
from dstui.rundir.jobs import JobFinder
from dstui.rundir.run_directory import Attempt, host_folders
from dstui.rundir.status_file import read_status
from dstui.rundir.watch_options import read_watch_options
from dstui.session.host_session import HostSession
from dstui.session.session import Session
from dstui.views.rank_rows import live_ranks
from dstui.watcher.gauge_warnings import GaugeWarnings
from dstui.watcher.notify import Occasion
from dstui.watcher.warning_board import WarningBoard


class OtherHostsWatch:
    def __init__(
        self, session: Session, attempt: Attempt, recording: Recording, write: Callable[[Event], None]
    ) -> None:
        self.trains_elsewhere = False  # often only one rank of a job prints its progress
        self._session = session
        self._attempt = attempt
        self._recording = recording
        self._write = write
        self._jobs = JobFinder([attempt.run])
        self._whole: Session | None = None
        self._board = WarningBoard(write, session.watch.warnings)
        self._gauges: dict[str, GaugeWarnings] = {}  # by host
        self._last_sample_times: dict[str, float] = {}
        self._due = 0.0
        self.sampler = Sampler(partial(requests.answer_with_samples, attempt))

    @property
    def is_shared(self) -> bool:
        return len(host_folders(self._attempt.run)) > 1

    def whole(self) -> Session:
        """This session includes the hosts that watch themselves.

        It is read only when needed, or each of N hosts would follow N.
        """
        if not self.is_shared:
            return self._session
        if self._whole is None:
            self._whole = Session(attempt=self._attempt, tracks_progress=True)
        self._whole.poll(seconds=5)
        return self._whole

    def look(self, now: float) -> None:
        self.answer()
        self._warn_of_linked_hosts()
        if now >= self._due and not self.trains_elsewhere and not self._session.tracker.advances:
            statuses = (read_status(other) for other in self._jobs.of(self._attempt))
            self.trains_elsewhere = any(status and status.step is not None for status in statuses)
            self._due = now + max(2, (clock.now() - self._recording.started.time) / 10)

    def course(self) -> CourseFound | None:
        """It returns what another host has found out about a resumed attempt. Often only one prints the steps."""
        found = [course for other in self._jobs.of(self._attempt) if (course := read_watch(other.watch).course)]
        return max(found, key=lambda one: one.course == "started over", default=None)

    def may_send(self, about: Occasion, kind: str = "") -> bool:
        """It says whether this host is the one to send that notification."""
        if not self.is_shared:
            return True
        others = self.whole().other_hosts.sessions
        if not others:
            return True
        if about == "finish" and any(_will_notify(host) for host in others):
            return False  # the last to end knows how the job did
        launches = sum(process.seen.local_rank == 0 and not process.seen.shell for process in self._recording.processes)
        return claim(self._attempt, f"{about} {kind} {launches or 1}", recurs=about in ("hang", "alert"))

    def answer(self) -> None:
        requested = requests.take(self._attempt)
        if requests.STACKS in requested:
            ask_for_dumps(pid for _, pid in live_ranks(self._recording))  # the host that asks may have found a hang
            host = self._recording.started.host
            stacks = tuple(replace(stack, host=host) for stack in take_stacks(live_ranks(self._recording)))
            requests.answer(self._attempt, StacksTaken(time.time(), stacks, 0))
        if requests.SAMPLES in requested:
            self.sampler.start(self._recording, requested[requests.SAMPLES])
        if stop := requests.stop_among(requested):
            threading.Thread(target=self._stop, args=stop).start()

    def _stop(self, grace: float | None, cancels: bool) -> None:
        with suppress(InputError):
            stop_job(self._attempt, grace, cancels)

    def _warn_of_linked_hosts(self) -> None:
        """They have a recorder, but no watcher."""
        if not self._session.watch.links:
            return
        tracker = self._session.tracker
        for host in self._session.hosts:
            if host.links:
                self._warn_of_silence(host)
                self._warn_of_gauges(host, tracker)

    def _warn_of_silence(self, host: Host) -> None:
        warning = silence_warning(host)
        if host.is_silent:
            self._board.warn(warning.kind, warning.text, warning.evidence, warning.advice)
        else:
            self._board.clear(warning.kind)

    def _warn_of_gauges(self, host: Host, tracker: ProgressTracker) -> None:
        if not host.recording.samples:
            return
        sample = host.recording.samples[-1]
        if sample.time <= self._last_sample_times.get(host.name, 0):
            return
        if host.name not in self._gauges:
            self._gauges[host.name] = GaugeWarnings(WarningBoard(self._writer_for(host.name)))
        gauges = self._gauges[host.name]
        gauges.add(sample, tracker.progress.phase, tracker.advances > 0, host.recording.gpus_in(sample))
        self._last_sample_times[host.name] = sample.time

    def _writer_for(self, host: str) -> Callable[[Event], None]:
        def write(event: Event) -> None:
            if isinstance(event, Warned):
                self._write(replace(event.on(host), kind=f"{event.kind}@{host}"))
            elif isinstance(event, Cleared):
                self._write(replace(event, kind=f"{event.kind}@{host}"))

        return write


def _will_notify(host: HostSession) -> bool:
    if not host.is_alive_here or not host.attempt:
        return False
    return bool(read_watch_options(host.attempt).notify)
