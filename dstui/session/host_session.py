"""Follow one host's recording and logs, live or finished, and keep its verdict current."""

import math
import os
import shutil
import time
from collections.abc import Sequence
from dataclasses import field, replace
from pathlib import Path

from dstui.common.clues import ParsedLog
from dstui.common.errors import InputError
from dstui.common.frozen import frozen
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.verdict import Verdict, diagnose
from dstui.files import discovery
from dstui.files.sources import Source, display_name, recorded_sources, size_of
from dstui.logs.catalog import Catalog
from dstui.logs.user_signatures import load_catalog
from dstui.probes import ports
from dstui.records.events import Sample
from dstui.records.recording import Process, RecordedLog, Recording
from dstui.records.watch import Watch
from dstui.rundir.event_file import Detail, EventReader, WatchReader
from dstui.rundir.liveness import Liveness, is_local, liveness
from dstui.rundir.run_directory import Attempt
from dstui.session.fix_files import fix_folder
from dstui.session.log_reader import LogReader

_PASTED_LOGS, _SMALL_REST = 32, 1 << 18


@frozen
class SharedLogs:
    """Under pdsh a host's output is in the starting host's logs. These are its lines of them."""

    logs: tuple[ParsedLog, ...] = ()
    recorded: dict[str, RecordedLog] = field(default_factory=dict)
    runner: Process | None = None


class HostSession:
    def __init__(
        self,
        paths: Sequence[Path] = (),
        attempt: Attempt | None = None,
        keep_lines: bool = False,
        metered: bool = False,
        detail: Detail = Detail.ALL,
        catalog: Catalog | None = None,
    ) -> None:
        self.paths = list(paths)
        self.attempt = attempt
        self.found: list[Path] = []  # the logs at and below `paths`
        self.names: dict[Path, str] = {}  # for logs whose path means nothing to the user
        self.own_readers: list[LogReader] = []
        self.liveness = Liveness()
        self.writers_alive = False  # set by whoever has looked for the writers of unrecorded logs
        self.prefix = ""  # for the names of its logs, among those of other hosts
        self.loan = SharedLogs()
        self._catalog, self.problems = (catalog, []) if catalog else load_catalog()
        self._keep_lines, self._metered = keep_lines, metered or keep_lines
        self._events = EventReader(attempt.events, detail) if attempt else None
        self._watch = WatchReader(attempt.watch) if attempt else None
        self._search_due = 0.0
        self._judged: tuple[int, ...] = ()
        self._verdict: tuple[HostEvidence, Verdict] | None = None

    @property
    def recording(self) -> Recording | None:
        return self._events.recording if self._events else None

    @property
    def watch(self) -> Watch:
        return self._watch.watch if self._watch else Watch()

    @property
    def is_alive_here(self) -> bool:
        return self.liveness.job or self.writers_alive

    @property
    def disk_is_full(self) -> bool:
        """That of the run directory, which takes the job's output."""
        try:
            space = shutil.disk_usage(self.attempt.folder) if self.attempt else None
        except OSError:
            return False
        return space is not None and space.total > 0 and space.free < 1 << 16

    def require_logs(self) -> None:
        """Call after a first poll."""
        if self.attempt and not self.recording:
            raise InputError(f"the recording in {self.attempt.run} is empty or damaged")
        if not self.attempt and not self.found:
            raise InputError(f"no log files in {', '.join(map(str, self.paths))}")

    def show(self, attempt: Attempt | None) -> None:
        if attempt != self.attempt:
            self.attempt, self._events = attempt, EventReader(attempt.events) if attempt else None
            self._watch, self._verdict = WatchReader(attempt.watch) if attempt else None, None

    def read_in(self, detail: Detail) -> None:
        if self.attempt and self._events and self._events.detail is not detail:
            self._events, self._verdict = EventReader(self.attempt.events, detail), None
            self._poll_events()

    def poll(self, seconds: float = math.inf) -> bool:
        """Read what is new, for about this long at most. Whether anything changed."""
        deadline = time.monotonic() + seconds
        changed = self._poll_events() | self._update_readers()
        # No further than the sizes at the start, or a job that prints fast would never let this return.
        for reader in self.own_readers:
            changed |= (more := reader.read())
            blocks_left = reader.unread // (1 << 20) + 6  # with those of a saved copy's tail
            while more and blocks_left and (time.monotonic() < deadline or 0 < reader.unread < _SMALL_REST):
                more, blocks_left = reader.read(), blocks_left - 1
        if changed and not self._is_routine():
            self._verdict = None
        return changed

    def borrow(self, loan: SharedLogs) -> None:
        if loan != self.loan:
            self.loan = loan
            self._verdict = self._verdict if self._is_routine() else None

    def sample_at(self, moment: float) -> Sample | None:
        return self._events.sample_at(moment) if self._events else None

    def own(self) -> tuple[HostEvidence, Verdict]:
        """What this host alone shows."""
        if not self._verdict or self._verdict[0].alive != self.is_alive_here:
            state = self.own_state()
            self._verdict, self._judged = (state, diagnose(state)), self._news()
        return self._verdict

    def own_state(self) -> HostEvidence:
        recording = self.recording
        return HostEvidence(
            (*self.loan.logs, *(reader.parsed() for reader in self.own_readers)),
            recording,
            self.is_alive_here,
            self.disk_is_full,
            self.watch,
            str(self.attempt.run) if self.attempt else None,
            self._folders(),
            fix_folder(self.attempt.run if self.attempt and recording and recording.trusted else None),
            ports.listening if recording and is_local(recording) else frozenset,
            self.loan.recorded,
            runner=self.loan.runner,
        )

    def _is_routine(self) -> bool:
        """Samples and progress cannot change the verdict on a healthy host, and there may be hundreds of them."""
        is_one_of_many = self._events and self._events.detail is Detail.LATEST
        is_healthy = self._verdict and self._verdict[1].diagnosis.outcome == "running"
        return bool(is_one_of_many and is_healthy and self._judged == self._news())

    def _news(self) -> tuple[int, ...]:
        return (self._events.news if self._events else 0, self._watch.offset if self._watch else 0)

    def _folders(self) -> tuple[str, ...]:
        """A log usually lies in the job's working directory or a little below it."""
        logs = [Path(os.path.abspath(path)) for path in self.found[:1] if path not in self.names]
        return *(str(folder) for log in logs for folder in list(log.parents)[:3]), "."

    def _poll_events(self) -> bool:
        before = self.liveness
        changed = bool(self._watch and self._watch.poll()) | bool(self._events and self._events.poll())
        self.liveness = liveness(self.recording) if self.recording else Liveness()
        if self._events and self.recording and not self.liveness.recorder:
            changed |= self._events.poll()  # it may have written its end just now
        return changed or self.liveness != before

    def _update_readers(self) -> bool:
        began = time.monotonic()
        if self.paths and began >= self._search_due:
            self.found = discovery.find_logs(self.paths)
            self._search_due = time.monotonic() + max(1, 30 * (time.monotonic() - began))
        known = {reader.source.name: reader for reader in self.own_readers}
        before, self.own_readers = self.own_readers, []
        sources = self._sources()
        is_many = len(sources) > _PASTED_LOGS and any(source.name not in known for source in sources)
        bulk = 1 + sum(size_of(source.path) for source in sources) if is_many else 0
        for source in sources:
            reader = known.get(source.name)
            if not reader or reader.source.log != source.log or not reader.continues_as(source):
                reader = LogReader(source, self._catalog, self._keep_lines, self._metered, bulk)
            self.own_readers.append(reader)
        return self.own_readers != before

    def _sources(self) -> list[Source]:
        recording = self.recording
        if self.attempt and recording and self.paths and recording.ended and _outgrown(recording, self.found):
            self.show(None)  # a job that no local process runs has taken over these logs
        elif self.attempt and recording and recording.logs:
            sources = recorded_sources(self.attempt, recording, is_local(recording))
            return [replace(one, name=self.prefix + one.name) for one in sources] if self.prefix else sources
        return [Source(self.names.get(path) or display_name(path, self.paths), path) for path in self.found]


def _outgrown(recording: Recording, logs: list[Path]) -> bool:
    try:
        return any(os.stat(log).st_mtime > recording.last_time + 30 for log in logs)
    except OSError:
        return False
