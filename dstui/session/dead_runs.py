"""This module finds out whether a run was dead, from its logs, its metric files and its earlier attempts."""

from collections.abc import Sequence

from dstui.diagnose.verdict import Verdict
from dstui.records.checkpoints import Checkpoints
from dstui.records.dead_run import DeadRun
from dstui.records.recording import Recording
from dstui.session.host_session import HostSession

_MOST_LOGS = 3  # every rank may have one, with the same steps
_CLOCK_ERROR = 2.0  # seconds between a file's times and the recording's


def dead_run_of(verdict: Verdict, hosts: Sequence[HostSession]) -> DeadRun | None:
    """A folder may hold the logs of earlier runs too. A finding with a step is the better one."""
    launches = [verdict.launch, *(host.verdict.launch for host in verdict.hosts)]
    names = {log.name for launch in launches for log in launch.logs}
    readers = [reader for host in hosts for reader in host.readers if reader.shows_training]
    if names and not verdict.source.evidence.recording:
        readers = [reader for reader in readers if reader.source.name in names]
    readers.sort(key=lambda reader: not reader.shows_steps_and_losses)
    found = [reader.dead_run for reader in readers[:_MOST_LOGS]]
    found += [host.reported.tracker.dead_run for host in hosts if host.reported]
    return min(filter(None, found), key=lambda dead: dead.step is None, default=None)


def has_left_the_last(dead: DeadRun, recording: Recording, checkpoints: Checkpoints) -> bool:
    """The attempt of this recording was dead when it saved the checkpoint that a resume would take."""
    last = checkpoints.last_usable
    if not last or dead.came_after(last.step):
        return False
    return recording.started.time <= last.written <= recording.last_time + _CLOCK_ERROR + last.clock_error
