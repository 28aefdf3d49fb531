"""A HostSession follows one host's recording and logs, live or finished, and keeps its verdict current."""

import math
import os
import shutil
import time
from collections.abc import Collection, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from dstui.common.clues import ParsedLog, Progress
from dstui.common.errors import InputError
from dstui.common.frozen import frozen
from dstui.diagnose.choose.on_host import host_verdict
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.verdict import HostVerdict
from dstui.files import discovery
from dstui.files.dump_files import is_dump
from dstui.files.sources import Source, display_name, recorded_sources, size_of
from dstui.job.config import JobConfig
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
from dstui.session.job_reading import read_job
from dstui.session.log_reader import LogReader

if TYPE_CHECKING:
    from dstui.logs.metrics.reported import Reported
    from dstui.session.metric_files import MetricFiles

_MOST_PASTED_LOGS = 32  # more files are no paste, so their lines are not unwrapped
_SMALL_REST = 1 << 18  # bytes that are read even after the deadline
_FULL_DISK = 1 << 16  # bytes free
_OUTGROWN = 30  # seconds from a recording's end to a write that cannot be its job's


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
        tracks_progress: bool = False,
        detail: Detail = Detail.ALL,
        catalog: Catalog | None = None,
    ) -> None:
        self.paths = list(paths)
        self.attempt = attempt
        self.found: list[Path] = []  # the logs at and below `paths`
        self.names: dict[Path, str] = {}  # for logs whose path means nothing to the user
        self.readers: list[LogReader] = []
        self.liveness = Liveness()
        self.writers_alive = False  # set by whoever has looked for the writers of unrecorded logs
        self.prefix = ""  # for the names of its logs, among those of other hosts
        self._shared = SharedLogs()
        self.catalog, self.problems = (catalog, []) if catalog else load_catalog()
        self._keep_lines, self._tracks_progress = keep_lines, tracks_progress or keep_lines
        self._events = EventReader(attempt.events, detail) if attempt else None
        self._watch = WatchReader(attempt.watch) if attempt else None
        self._search_due = 0.0
        self._metric_files: MetricFiles | None = None
        self._output_folders: tuple[int, list[str]] = (-1, [])  # with the number of processes that they were read for
        self._judged: tuple[int, ...] = ()
        self._evidence = HostEvidence(())
        self._verdict: HostVerdict | None = None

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
    def reported(self) -> "Reported | None":
        """It is the progress in the job's own files, which are looked for only while the logs lack some of it."""
        return self._metric_files.reported if self._metric_files else None

    @property
    def disk_is_full(self) -> bool:
        """It is the run directory's disk, which takes the job's output."""
        try:
            space = shutil.disk_usage(self.attempt.folder) if self.attempt else None
        except OSError:
            return False
        return space is not None and space.total > 0 and space.free < _FULL_DISK

    def require_logs(self) -> None:
        """It is meant for after a first poll."""
        if self.attempt and not self.recording:
            raise InputError(f"the recording in {self.attempt.run} is empty or damaged")
        if not self.attempt and not self.found:
            if self.paths and all(map(is_dump, self.paths)):
                raise InputError(
                    "these are Flight Recorder dumps: give the job's log with them, or use `dstui diagnose`"
                )
            raise InputError(f"no log files in {', '.join(map(str, self.paths))}")

    def show(self, attempt: Attempt | None) -> None:
        if attempt != self.attempt:
            self.attempt, self._events = attempt, EventReader(attempt.events) if attempt else None
            self._watch, self._verdict = WatchReader(attempt.watch) if attempt else None, None
            self._metric_files, self._output_folders = None, (-1, [])

    def read_in(self, detail: Detail) -> None:
        if self.attempt and self._events and self._events.detail is not detail:
            self._events, self._verdict = EventReader(self.attempt.events, detail), None
            self._poll_events()

    def poll(self, seconds: float = math.inf) -> bool:
        """It reads what is new, for about this long at most, and returns whether anything has changed."""
        deadline = time.monotonic() + seconds
        changed = self._poll_events() | self._update_readers()
        for reader in self.readers:
            changed |= _read_until(deadline, reader)
        if changed and not self._is_routine():
            self._verdict = None
        if self._poll_metric_files(deadline):
            self._verdict, changed = None, True
        return changed

    def share(self, logs: SharedLogs) -> None:
        if logs != self._shared:
            self._shared = logs
            if not self._is_routine():
                self._verdict = None

    def sample_at(self, moment: float) -> Sample | None:
        return self._events.sample_at(moment) if self._events else None

    def evidence(self) -> HostEvidence:
        return HostEvidence(
            logs=(*self._shared.logs, *(reader.parsed() for reader in self.readers)),
            recording=self.recording,
            alive=self.is_alive_here,
            output_disk_full=self.disk_is_full,
            watch=self.watch,
            run=str(self.attempt.run) if self.attempt else None,
            recorded_elsewhere=self._shared.recorded,
            reported=self.reported.tracker.progress if self.reported else Progress(),
            runner=self._shared.runner,
        )

    def evidence_as_judged(self) -> HostEvidence:
        """Unlike the verdict's own, it has the files of earlier runs too."""
        self.verdict()
        return self._evidence

    def verdict(self) -> HostVerdict:
        """It is what this host alone shows."""
        if not self._verdict or self._verdict.evidence.alive != self.is_alive_here:
            self._evidence, self._judged = self.evidence(), self._news()
            self._verdict = host_verdict(self._evidence)
        return self._verdict

    def read_job(self, verdict: HostVerdict) -> JobConfig:
        is_own_run = self.attempt and self.recording and self.recording.trusted
        folder = fix_folder(self.attempt.run if self.attempt and is_own_run else None)
        return read_job(verdict.launch, verdict.evidence, self.folders_near_logs(), folder)

    def folders_near_logs(self) -> tuple[str, ...]:
        """A log usually lies in the job's working directory or a little below it."""
        if not self.found or self.found[0] in self.names:
            return (".",)
        return *map(str, list(Path(os.path.abspath(self.found[0])).parents)[:3]), "."

    def busy_ports(self) -> Collection[int]:
        return ports.listening() if self.recording and is_local(self.recording) else ()

    def _poll_metric_files(self, deadline: float) -> bool:
        recording = self.recording
        if not recording or not recording.trusted or not self._events or self._events.detail is not Detail.ALL:
            return False
        # Once a file has set the pace, it is read on: the log's lines may come far less often.
        if not self.reported and any(reader.unread or reader.shows_steps_and_losses for reader in self.readers):
            return False
        if not self._metric_files:
            from dstui.session.metric_files import MetricFiles

            self._metric_files = MetricFiles()
        return self._metric_files.poll(recording, self._read_output_folders, deadline)

    def _read_output_folders(self) -> list[str]:
        assert self.recording
        count = len(self.recording.processes)
        if self._output_folders[0] != count:
            verdict = self.verdict()
            job = read_job(verdict.launch, verdict.evidence, (), fix_folder=None)
            directory = (job.command and job.command.directory) or self.recording.started.cwd
            self._output_folders = count, [os.path.join(directory, folder) for folder in job.output_folders]
        return self._output_folders[1]

    def _is_routine(self) -> bool:
        """Samples and progress cannot change the verdict on a healthy host, and there may be hundreds of them."""
        is_one_of_many = self._events and self._events.detail is Detail.LATEST
        is_healthy = self._verdict and self._verdict.outcome == "running"
        return bool(is_one_of_many and is_healthy and self._judged == self._news())

    def _news(self) -> tuple[int, ...]:
        return (self._events.news if self._events else 0, self._watch.offset if self._watch else 0)

    def _poll_events(self) -> bool:
        before = self.liveness
        changed = bool(self._watch and self._watch.poll()) | bool(self._events and self._events.poll())
        self.liveness = liveness(self.recording) if self.recording else Liveness()
        if self._events and self.recording and not self.liveness.recorder:
            changed |= self._events.poll()  # it may have written its end just now
        return changed or self.liveness != before

    def _update_readers(self) -> bool:
        self._search_logs()
        known = {reader.source.name: reader for reader in self.readers}
        before, self.readers = self.readers, []
        sources = self._sources()
        is_many = len(sources) > _MOST_PASTED_LOGS and any(source.name not in known for source in sources)
        bulk = 1 + sum(size_of(source.path) for source in sources) if is_many else 0
        for source in sources:
            reader = known.get(source.name)
            if not reader or not reader.continues_as(source):
                reader = LogReader(source, self.catalog, self._keep_lines, self._tracks_progress, bulk)
            self.readers.append(reader)
        return self.readers != before

    def _search_logs(self) -> None:
        """A slow file system is searched less often."""
        began = time.monotonic()
        if self.paths and began >= self._search_due:
            self.found = discovery.find_logs(self.paths)
            self._search_due = time.monotonic() + max(1, 30 * (time.monotonic() - began))

    def _sources(self) -> list[Source]:
        recording = self.recording
        if recording and self.paths and _is_outgrown(recording, self.found):
            self.show(None)  # a job that no local process runs has taken over these logs
        elif self.attempt and recording and recording.logs:
            return self._prefixed(recorded_sources(self.attempt, recording, is_local(recording)))
        return [Source(self.names.get(path) or display_name(path, self.paths), path) for path in self.found]

    def _prefixed(self, sources: list[Source]) -> list[Source]:
        if not self.prefix:
            return sources
        return [replace(source, name=self.prefix + source.name) for source in sources]


def _read_until(deadline: float, reader: LogReader) -> bool:
    """It reads no further than the size at the start, or a job that prints fast would never let it return."""
    if not reader.read():
        return False
    blocks = reader.unread // (1 << 20) + 6  # with those of a saved copy's tail
    for _ in range(blocks):
        is_late = time.monotonic() >= deadline and not 0 < reader.unread < _SMALL_REST
        if is_late or reader.is_at_the_end or not reader.read():
            break
    return True


def _is_outgrown(recording: Recording, logs: list[Path]) -> bool:
    try:
        return bool(recording.ended) and any(os.stat(log).st_mtime > recording.last_time + _OUTGROWN for log in logs)
    except OSError:
        return False
