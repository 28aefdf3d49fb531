"""What a watcher does for the sake of the job's other hosts."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from dstui.common.errors import InputError
from dstui.control.stop import stop_job
from dstui.diagnose.silence import is_silent, silence_warning
from dstui.probes import clock
from dstui.probes.stacks import take_stacks
from dstui.records.events import Event
from dstui.records.recording import Recording
from dstui.records.watch import Cleared, StacksTaken, Warned
from dstui.rundir import requests
from dstui.rundir.claims import claim
from dstui.rundir.jobs import JobFinder
from dstui.rundir.run_directory import Attempt, host_folders
from dstui.rundir.status_file import read_status
from dstui.rundir.watch_options import read_watch_options
from dstui.session.session import Session
from dstui.views.rank_rows import live_ranks
from dstui.watcher.gauge_warnings import GaugeWarnings
from dstui.watcher.warning_board import WarningBoard


class OtherHostsWatch:
    def __init__(
        self, session: Session, attempt: Attempt, recording: Recording, write: Callable[[Event], None]
    ) -> None:
        self.trains_elsewhere = False  # often only one rank of a job prints its progress
        self._session, self._attempt, self._recording, self._write = session, attempt, recording, write
        self._fellows = JobFinder([attempt.run])
        self._whole: Session | None = None
        self._board = WarningBoard(write, session.watch.warnings)
        self._gauges: dict[str, tuple[GaugeWarnings, float]] = {}
        self._due = 0.0

    @property
    def is_shared(self) -> bool:
        return len(host_folders(self._attempt.run)) > 1

    def whole(self) -> Session:
        """With the hosts that watch themselves. It is read only when needed, or each of N hosts would follow N."""
        if not self.is_shared:
            return self._session
        self._whole = self._whole or Session(attempt=self._attempt, metered=True)
        self._whole.poll(seconds=5)
        return self._whole

    def look(self, now: float) -> None:
        self.answer()
        self._warn_of_the_linked()
        if now >= self._due and not self.trains_elsewhere and not self._session.meter.advances:
            statuses = (read_status(other) for other in self._fellows.of(self._attempt))
            self.trains_elsewhere = any(status and status.step is not None for status in statuses)
            self._due = now + max(2, (clock.now() - self._recording.started.time) / 10)

    def may_send(self, about: str, kind: str = "") -> bool:
        """Whether this host is the one to send that notification."""
        if not self.is_shared or not (whole := self.whole()).peers.sessions:
            return True
        if about == "finish":  # the last to end knows how the job did
            running = [one.attempt for one in whole.peers.sessions if one.is_alive_here and one.attempt]
            if any(read_watch_options(attempt).notify for attempt in running):
                return False
        launches = sum(process.seen.local_rank == 0 and not process.seen.shell for process in self._recording.processes)
        return claim(self._attempt, f"{about} {kind} {launches or 1}", recurs=about in ("hang", "alert"))

    def answer(self) -> None:
        asked = requests.take_asks(self._attempt)
        if requests.STACKS in asked:
            host = self._recording.started.host
            stacks = tuple(replace(stack, host=host) for stack in take_stacks(live_ranks(self._recording)))
            requests.answer(self._attempt, StacksTaken(time.time(), stacks, 0))
        if requests.STOP in asked:
            threading.Thread(target=self._stop, args=(asked[requests.STOP],)).start()

    def _stop(self, grace: float) -> None:
        with suppress(InputError):
            stop_job(self._attempt, grace)

    def _warn_of_the_linked(self) -> None:
        """They have a recorder, but no watcher."""
        if not self._session.watch.links:
            return
        meter = self._session.meter
        for host in (host for host in self._session.hosts if host.links):
            warning = silence_warning(host)
            if is_silent(host):
                self._board.warn(warning.kind, warning.text, warning.evidence, warning.advice)
            else:
                self._board.clear(warning.kind)
            gauges, last = self._gauges.get(host.name) or (GaugeWarnings(WarningBoard(self._writer_for(host.name))), 0)
            for sample in (sample for sample in host.recording.samples[-1:] if sample.time > last):
                gauges.add(sample, meter.progress.phase, meter.advances > 0, host.recording.gpus_in(sample))
                self._gauges[host.name] = gauges, sample.time

    def _writer_for(self, host: str) -> Callable[[Event], None]:
        def write(event: Event) -> None:
            if isinstance(event, Warned | Cleared):
                self._write(
                    replace(event.on(host) if isinstance(event, Warned) else event, kind=f"{event.kind}@{host}")
                )

        return write
