"""Evidence is all that has been read about a job. The diagnosis is a function of this alone."""

from collections.abc import Collection
from dataclasses import field
from functools import cached_property
from typing import TYPE_CHECKING

from dstui.common.clues import Location, ParsedLog, Progress
from dstui.common.frozen import frozen
from dstui.common.known_error import KnownErrors
from dstui.fixes.saved import Saved
from dstui.job.config import JobConfig
from dstui.records.checkpoints import Checkpoints
from dstui.records.collectives import Dump
from dstui.records.dead_run import DeadRun
from dstui.records.recording import Process, RecordedLog, Recording
from dstui.records.watch import Accounted, Linked, Watch

if TYPE_CHECKING:
    from dstui.job.differences import Changes


@frozen
class HostEvidence:
    """One host's logs and recording. Logs without a recording count as one host."""

    logs: tuple[ParsedLog, ...]
    recording: Recording | None = None
    alive: bool = False  # a process of the job is known to run
    output_disk_full: bool = False
    watch: Watch = field(default_factory=Watch)
    run: str | None = None  # the run directory
    recorded_elsewhere: dict[str, RecordedLog] = field(default_factory=dict)  # those of `logs` that another host timed
    reported: Progress = field(default_factory=Progress)  # in the job's own files, such as TensorBoard's
    runner: Process | None = None  # on another host, which started this one's launcher

    @cached_property
    def _recorded(self) -> dict[str, RecordedLog]:
        known = self.recording.logs if self.recording else {}
        own = {log.name: known[log.log] for log in self.logs if log.log is not None and log.log in known}
        return own | self.recorded_elsewhere

    def recorded_log(self, name: str) -> RecordedLog | None:
        return self._recorded.get(name)

    def time_of(self, at: Location) -> float | None:
        """It returns when the recorder saw this line arrive."""
        log = self._recorded.get(at.file)
        return log.time_at(at.offset) if log else None

    def predates_recording(self, at: Location) -> bool:
        log = self._recorded.get(at.file)
        return log is not None and at.offset <= log.found.earlier


@frozen
class Contact:
    """How one of several hosts is heard from."""

    quiet: float = 0  # seconds since an unfinished recording last grew
    links: tuple[Linked, ...] = ()  # for one that was recorded over ssh, and so on the starting host's clock
    ssh_options: tuple[str, ...] = ()


@frozen
class Evidence:
    hosts: tuple[HostEvidence, ...]  # the first is the one that the user came through
    contacts: tuple[Contact, ...] = ()  # one for each host, in a job on several
    unrecorded: tuple[Linked, ...] = ()  # the hosts that are known from the log only
    account: Accounted | None = None  # what Slurm says
    dead_run: DeadRun | None = None
    dumps: tuple[Dump, ...] = ()  # the Flight Recorder's that lie on the disk; a watch has those that were stored
    # The rest is only needed for the fixes, and is read for the launch that the verdict is about.
    job: JobConfig | None = None
    saved: Saved | None = None
    known_errors: KnownErrors | None = None
    checkpoints: Checkpoints | None = None  # None where the disk was not looked at
    changes: "Changes | None" = None  # since the last run of the same script that went well
    busy_ports: Collection[int] = ()
    write_problem: str | None = None  # why a changed configuration cannot be written
    reading_notes: tuple[str, ...] = ()  # what the reader has to say about its own work
