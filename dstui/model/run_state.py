"""All that has been read about a run. The diagnosis is a pure function of this."""

from dataclasses import dataclass
from functools import cached_property

from dstui.model.clues import Location, ParsedLog
from dstui.model.recording import RecordedLog, Recording


@dataclass(frozen=True)
class RunState:
    logs: tuple[ParsedLog, ...]
    recording: Recording | None = None
    alive: bool = False  # a process of the job is known to run
    output_disk_full: bool = False

    @cached_property
    def _recorded(self) -> dict[str, RecordedLog]:
        known = self.recording.logs if self.recording else {}
        return {log.name: known[log.log] for log in self.logs if log.log is not None and log.log in known}

    def recorded_log(self, name: str) -> RecordedLog | None:
        return self._recorded.get(name)

    def time_of(self, at: Location) -> float | None:
        """When the recorder saw this line arrive."""
        log = self._recorded.get(at.file)
        return log.time_at(at.offset) if log else None

    def predates_recording(self, at: Location) -> bool:
        log = self._recorded.get(at.file)
        return log is not None and at.offset <= log.found.earlier
