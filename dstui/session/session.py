"""Follow a run's files, live or finished, and keep its verdict current."""

import math
import os
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dstui.diagnose.verdict import Verdict, diagnose
from dstui.model.errors import InputError
from dstui.model.events import Sample
from dstui.model.recording import Recording
from dstui.model.run_state import RunState
from dstui.model.watch import Watch
from dstui.parse.meter import Meter
from dstui.probes import ports
from dstui.session.log_reader import LogReader
from dstui.store import discovery, run_directory
from dstui.store.event_file import EventReader, WatchReader
from dstui.store.fix_files import fix_folder, with_files_written
from dstui.store.liveness import Liveness, is_local, liveness
from dstui.store.run_directory import Attempt
from dstui.store.sources import Source, display_name, recorded_sources, size_of
from dstui.store.user_signatures import load_catalog

_PASTED_LOGS, _SMALL_REST = 32, 1 << 18


class Session:
    def __init__(
        self,
        paths: Sequence[Path] = (),
        attempt: Attempt | None = None,
        keep_lines: bool = False,
        metered: bool = False,
    ) -> None:
        self.paths = list(paths)
        self.attempt = attempt
        self.found: list[Path] = []  # the logs at and below `paths`
        self.names: dict[Path, str] = {}  # for logs whose path means nothing to the user
        self.readers: list[LogReader] = []
        self.liveness = Liveness()
        self.writers_alive = False  # set by whoever has looked for the writers of unrecorded logs
        self.other_hosts: list[str] = []
        self._catalog, self.problems = load_catalog()
        self._keep_lines, self._metered = keep_lines, metered or keep_lines
        self._events = EventReader(attempt.events) if attempt else None
        self._watch = WatchReader(attempt.watch) if attempt else None
        self._search_due = 0.0
        self._verdict: tuple[RunState, Verdict] | None = None

    @classmethod
    def open(cls, paths: Sequence[Path], keep_lines: bool = False) -> "Session":
        """For paths that a user gave. Raises InputError for those that cannot be used."""
        paths = list(map(run_directory.resolved, paths))
        for path in paths:
            discovery.check_readable(path)
        runs = [path for path in paths if run_directory.is_run_directory(path)]
        if not runs:
            return cls(paths, keep_lines=keep_lines)
        if len(paths) > 1:
            raise InputError(f"{runs[0]} is a run directory: give it alone")
        first, *others = run_directory.latest_attempts(runs[0])
        session = cls(attempt=first, keep_lines=keep_lines)
        session.other_hosts = [attempt.folder.parent.name for attempt in others]
        return session

    @property
    def recording(self) -> Recording | None:
        return self._events.recording if self._events else None

    @property
    def watch(self) -> Watch:
        return self._watch.watch if self._watch else Watch()

    @property
    def alive(self) -> bool:
        return self.liveness.job or self.writers_alive

    @property
    def meter(self) -> Meter:
        """Of the log that has last shown training, and of the ranks' own logs rank 0's."""
        training = [reader for reader in self.readers if reader.meter.advances] or [
            reader for reader in self.readers if reader.meter.stirrings
        ]
        latest = max((reader.modified for reader in training), default=0)
        recent = [reader.meter for reader in training if reader.modified >= latest - 30]
        return max(
            recent,
            key=lambda meter: (meter.progress.loss is not None, meter.progress.step is not None),
            default=Meter(),
        )

    @property
    def unread(self) -> int:
        return sum(reader.unread for reader in self.readers)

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

    def poll(self, seconds: float = math.inf) -> bool:
        """Read what is new, for about this long at most. Whether anything changed."""
        deadline = time.monotonic() + seconds
        changed = self._poll_events() | self._update_readers()
        # No further than the sizes at the start, or a job that prints fast would never let this return.
        for reader in self.readers:
            changed |= (more := reader.read())
            blocks_left = reader.unread // (1 << 20) + 3
            while more and blocks_left and (time.monotonic() < deadline or 0 < reader.unread < _SMALL_REST):
                more, blocks_left = reader.read(), blocks_left - 1
        if changed:
            self._verdict = None
        return changed

    def sample_at(self, moment: float) -> Sample | None:
        return self._events.sample_at(moment) if self._events else None

    def state(self) -> RunState:
        return self._current()[0]

    def verdict(self) -> Verdict:
        return self._current()[1]

    def _current(self) -> tuple[RunState, Verdict]:
        if not self._verdict or self._verdict[0].alive != self.alive:
            state = RunState(
                tuple(reader.parsed() for reader in self.readers),
                self.recording,
                self.alive,
                self.disk_is_full,
                self.watch,
                str(self.attempt.run) if self.attempt else None,
                self._folders(),
                fix_folder(self.attempt.run if self.attempt and self.recording and self.recording.trusted else None),
                ports.listening if self.recording and is_local(self.recording) else frozenset,
            )
            verdict = diagnose(state)
            diagnosis = replace(verdict.diagnosis, fixes=with_files_written(verdict.diagnosis.fixes))
            self._verdict = state, replace(verdict, diagnosis=diagnosis)
        return self._verdict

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
        known = {reader.source.name: reader for reader in self.readers}
        before, self.readers = self.readers, []
        sources = self._sources()
        is_many = len(sources) > _PASTED_LOGS and any(source.name not in known for source in sources)
        bulk = 1 + sum(size_of(source.path) for source in sources) if is_many else 0
        for source in sources:
            reader = known.get(source.name)
            if not reader or reader.source.log != source.log or not reader.continues_as(source):
                reader = LogReader(source, self._catalog, self._keep_lines, self._metered, bulk)
            self.readers.append(reader)
        return self.readers != before

    def _sources(self) -> list[Source]:
        recording = self.recording
        if self.attempt and recording and self.paths and recording.ended and _outgrown(recording, self.found):
            self.show(None)  # a job that no local process runs has taken over these logs
        elif self.attempt and recording and recording.logs:
            return recorded_sources(self.attempt, recording, is_local(recording))
        return [Source(self.names.get(path) or display_name(path, self.paths), path) for path in self.found]


def _outgrown(recording: Recording, logs: list[Path]) -> bool:
    try:
        return any(os.stat(log).st_mtime > recording.last_time + 30 for log in logs)
    except OSError:
        return False
