"""This module asks Slurm how a job ended, where the verdict leaves that open."""

import os
import time

from dstui.diagnose.choose.outside import leaves_room_for_slurm
from dstui.diagnose.launches.file_names import job_ids, possible_slurm_job
from dstui.diagnose.verdict import Verdict
from dstui.records.watch import Accounted
from dstui.session.host_session import HostSession

_PAUSE, _MOST_QUESTIONS = 5.0, 30  # a cluster's controller is shared by everybody


class SlurmLookup:
    def __init__(self) -> None:
        self.account: Accounted | None = None
        self._due, self._questions = 0.0, 0

    @property
    def is_due(self) -> bool:
        is_open = self.account and not self.account.ended and self._questions < _MOST_QUESTIONS
        return bool(is_open) and time.monotonic() >= self._due

    def update(self, verdict: Verdict, home: HostSession) -> bool:
        """It returns whether Slurm has said something new."""
        is_first = not self._questions and leaves_room_for_slurm(verdict)
        if not is_first and not self.is_due:
            return False
        before = self.account
        self.account = _ask(home, verdict) or before
        self._due, self._questions = time.monotonic() + _PAUSE, self._questions + 1
        return self.account != before


def _ask(session: HostSession, verdict: Verdict) -> Accounted | None:
    recording = session.recording
    if not recording:
        return _ask_by_file_name(session)
    job = recording.context.variables.get("SLURM_JOB_ID")
    if not job or not recording.trusted:
        return None
    from dstui.probes.slurm import account_of

    moment = verdict.failure.moment if verdict.failure else None
    return account_of(job, moment.timestamp() if moment else recording.last_time)


def _ask_by_file_name(session: HostSession) -> Accounted | None:
    """The number is the job's id only if Slurm ran such a job in the log's folder when the log was written."""
    named = [(ids, reader) for reader in session.readers if (ids := possible_slurm_job(reader.source.name))]
    if not named:
        return None
    from dstui.probes.slurm import account_of

    known = job_ids([reader.parsed() for _, reader in named])
    (job, task), reader = max(named, key=lambda pair: (pair[1].source.name in known, pair[0][0]))
    if any(other == job and its_task != task for (other, its_task), _ in named):
        return None  # the logs are of several tasks of an array, and each has an ending of its own
    account = account_of(str(job) if task is None else f"{job}_{task}", reader.modified)
    if account and account.folder and reader.source.path.resolve().is_relative_to(os.path.realpath(account.folder)):
        return account
    return None
