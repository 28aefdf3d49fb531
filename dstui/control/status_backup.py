"""This is a second way to the command's exit status, for when it ends while its parent, the recorder, is dead."""

from dataclasses import replace

from dstui.probes.exit_status import open_pidfd, read_status
from dstui.records.events import Exited, ProcessId
from dstui.records.recording import Recording
from dstui.rundir.event_file import append_event, read_recording
from dstui.rundir.liveness import now_in
from dstui.rundir.run_directory import Attempt


class StatusBackup:
    """It keeps a pidfd on the command, through which a recent kernel tells anybody how that ended."""

    def __init__(self, recording: Recording | None) -> None:
        self._command: ProcessId | None = recording.job.seen.process if recording and recording.job else None
        self._pidfd = open_pidfd(self._command) if self._command else None

    @property
    def status(self) -> int | None:
        return read_status(self._command, self._pidfd) if self._command else None

    def record(self, attempt: Attempt) -> None:
        """It adds the status to the recording, if the command has ended and the recording lacks it."""
        status = self.status
        if status is None:
            return
        recording = read_recording(attempt.events, processes_only=True)
        if not recording:
            return
        job = recording.job
        if not job or job.seen.process != self._command or job.status is not None:
            return
        death = job.exit or Exited(now_in(recording), job.pid, found_later=True)
        append_event(attempt.events, replace(death, status=status))
