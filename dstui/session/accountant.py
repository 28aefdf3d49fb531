"""Ask Slurm how a job ended, where the diagnosis leaves that open."""

import os
import re
import time
from collections.abc import Sequence

from dstui.diagnose.accounting import leaves_room, with_account
from dstui.diagnose.verdict import Verdict
from dstui.model.findings import Diagnosis
from dstui.model.watch import Accounted
from dstui.session.host_session import HostSession

_PAUSE, _MOST_QUESTIONS = 5.0, 30  # a cluster's controller is shared by everybody
_OUTPUT = re.compile(r"[-_.](\d{1,12})\.(?:out|err)$")


class Accountant:
    def __init__(self) -> None:
        self.account: Accounted | None = None
        self._due, self._questions = 0.0, 0

    @property
    def is_due(self) -> bool:
        is_open = self.account and not self.account.ended and self._questions < _MOST_QUESTIONS
        return bool(is_open) and time.monotonic() >= self._due

    def settled(self, verdict: Verdict, members: Sequence[HostSession]) -> Diagnosis:
        stop = verdict.case.fault.stop if verdict.case else None
        if not leaves_room(verdict.diagnosis) or (stop and not stop.forwarded):
            return verdict.diagnosis
        stored = next((one.watch.account for one in members if one.watch.account), None)
        if not stored and (not self._questions or self.is_due):
            self.account = _ask(members[0], verdict.diagnosis) or self.account
            self._due, self._questions = time.monotonic() + _PAUSE, self._questions + 1
        return with_account(verdict.diagnosis, stored or self.account)


def _ask(session: HostSession, diagnosis: Diagnosis) -> Accounted | None:
    recording = session.recording
    job = recording.context.variables.get("SLURM_JOB_ID") if recording and recording.trusted else None
    named = [(int(found[1]), reader) for reader in session.own_readers if (found := _OUTPUT.search(reader.source.name))]
    if not job and (recording or not named):
        return None
    from dstui.probes.slurm import account_of

    if recording and job:
        return account_of(job, diagnosis.moment.timestamp() if diagnosis.moment else recording.last_time)
    # A log from another cluster can bear the id of a job on this one.
    number, reader = max(named, key=lambda pair: pair[0])
    account, path = account_of(str(number), reader.modified), reader.source.path.resolve()
    return account if account and account.folder and path.is_relative_to(os.path.realpath(account.folder)) else None
