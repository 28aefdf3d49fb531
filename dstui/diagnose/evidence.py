"""All that has been read about a run. The diagnosis is a function of this, and of the files that the job names."""

from collections.abc import Callable, Collection
from dataclasses import field
from functools import cached_property

from dstui.common.clues import Error, Location, ParsedLog
from dstui.common.frozen import frozen
from dstui.records.recording import Process, RecordedLog, Recording
from dstui.records.watch import Watch


@frozen
class HostEvidence:
    logs: tuple[ParsedLog, ...]
    recording: Recording | None = None
    alive: bool = False  # a process of the job is known to run
    output_disk_full: bool = False
    watch: Watch = field(default_factory=Watch)
    run: str | None = None  # the run directory
    folders: tuple[str, ...] = ()  # where the job's files may lie, when no recording says so
    fix_folder: str | None = None  # where a changed configuration can be written
    busy_ports: Callable[[], Collection[int]] = frozenset
    recorded_elsewhere: dict[str, RecordedLog] = field(default_factory=dict)  # those of `logs` that another host timed
    errors_elsewhere: tuple[Error, ...] = ()  # of the job's other hosts
    step_elsewhere: int | None = None  # often only one host prints it
    runner: Process | None = None  # on another host, which started this one's launcher

    @cached_property
    def _recorded(self) -> dict[str, RecordedLog]:
        known = self.recording.logs if self.recording else {}
        own = {log.name: known[log.log] for log in self.logs if log.log is not None and log.log in known}
        return own | self.recorded_elsewhere

    def recorded_log(self, name: str) -> RecordedLog | None:
        return self._recorded.get(name)

    def time_of(self, at: Location) -> float | None:
        """When the recorder saw this line arrive."""
        log = self._recorded.get(at.file)
        return log.time_at(at.offset) if log else None

    def predates_recording(self, at: Location) -> bool:
        log = self._recorded.get(at.file)
        return log is not None and at.offset <= log.found.earlier
