"""Follow a whole job: the host that the user came through, and the others that have recorded it."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dstui.common.errors import InputError
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.first_host import FINE, OWN, first_to_fail, kind_of
from dstui.diagnose.hosts import Host, offset
from dstui.diagnose.joint import Joint, joint_verdict
from dstui.diagnose.silence import AFTER_A_FAILURE
from dstui.diagnose.verdict import Verdict
from dstui.files import discovery
from dstui.logs.progress_tracker import ProgressTracker
from dstui.rundir import run_directory, run_names
from dstui.rundir.event_file import Detail
from dstui.rundir.jobs import JobFinder
from dstui.rundir.run_directory import Attempt
from dstui.session.fix_files import with_files_written
from dstui.session.host_session import HostSession
from dstui.session.log_reader import LogReader
from dstui.session.other_hosts import OtherHosts
from dstui.session.slurm_lookup import SlurmLookup


class Session(HostSession):
    def __init__(
        self,
        paths: Sequence[Path] = (),
        attempt: Attempt | None = None,
        keep_lines: bool = False,
        metered: bool = False,
        with_fellows: bool = True,
    ) -> None:
        """Without fellows it leaves out the hosts that have a watcher of their own."""
        super().__init__(paths, attempt, keep_lines, metered)
        self.peers = OtherHosts(
            self, lambda one: HostSession((), one, keep_lines, metered, Detail.LATEST, self._catalog), with_fellows
        )
        self.opened: str | None = None  # the host that the user has chosen
        self.accountant = SlurmLookup()
        self._whole: tuple[Verdict, Joint | None, list[Host]] | None = None
        self._state: HostEvidence | None = None

    @classmethod
    def open(cls, paths: Sequence[Path], keep_lines: bool = False) -> "Session":
        """For paths that a user gave. Raises InputError for those that cannot be used."""
        if len(paths) == 1 and (named := run_names.job_in(paths[0])):
            return cls(attempt=named, keep_lines=keep_lines)
        paths = list(map(run_names.resolved, paths))
        for path in paths:
            discovery.check_readable(path)
        runs = list({path.resolve(): path for path in paths if run_directory.is_run_directory(path)}.values())
        if runs and not all(map(run_directory.is_run_directory, paths)):
            raise InputError(f"{runs[0]} is a run directory: give it alone, or with those of the job's other hosts")
        fellows = JobFinder(runs or (run_directory.runs_in(paths[0]) if len(paths) == 1 else []))
        if not runs and not fellows.are_one_job():
            return cls(paths, keep_lines=keep_lines)
        if len(runs) > 1 and not fellows.are_one_job():
            raise InputError("these run directories are not those of one job's hosts: give one alone")
        first = fellows.first()
        session = cls(attempt=run_names.after_any_move(first), keep_lines=keep_lines)
        if session.attempt == first:
            session.peers.fellows = fellows
        return session

    @property
    def members(self) -> list[HostSession]:
        return [self, *self.peers.sessions]

    @property
    def readers(self) -> list[LogReader]:
        return [reader for member in self.members for reader in member.own_readers]

    @property
    def alive(self) -> bool:
        return any(member.is_alive_here for member in self.members)

    @property
    def unread(self) -> int:
        return sum(reader.unread for reader in self.readers)

    @property
    def meter(self) -> ProgressTracker:
        """Of the log that has last shown training, and of the ranks' own logs rank 0's."""
        readers = self.readers
        training = [one for one in readers if one.meter.advances] or [
            one for one in readers if one.meter.other_advances
        ]
        latest = max((reader.modified for reader in training), default=0)
        recent = [reader.meter for reader in training if reader.modified >= latest - 30]
        return max(
            recent,
            key=lambda meter: (meter.progress.loss is not None, meter.progress.step is not None),
            default=ProgressTracker(),
        )

    @property
    def hosts(self) -> list[Host]:
        """Empty for a job that one host has recorded."""
        return self._judge()[2]

    @property
    def source(self) -> HostSession:
        """The host whose launch and case the verdict has."""
        joint = self._judge()[1]
        return self.member(joint.source) if joint else self

    @property
    def shown(self) -> HostSession:
        """The host whose gauges matter: the chosen one, the one that failed, or else the first with ranks."""
        _, joint, hosts = self._judge()
        if not joint:
            return self
        with_ranks = [host for host in (joint.source, *hosts) if host.ranks]
        chosen = [host for host in (*with_ranks, *hosts) if host.label == self.opened]
        return self.member(next(filter(None, (*chosen, joint.culprit, *with_ranks)), joint.source))

    def member(self, host: Host) -> HostSession:
        return next(member for member in self.members if member.recording is host.recording)

    def clock_ahead(self, member: HostSession) -> float:
        """Of the source's clock, on which the verdict's times are."""
        by_recording = {host.recording: host for host in self.hosts}
        if member.recording not in by_recording or not (source := self.source.recording) or not member.recording:
            return 0
        return offset(by_recording[member.recording], by_recording[source]).seconds

    def show(self, attempt: Attempt | None) -> None:
        if attempt != self.attempt:
            super().show(attempt)
            self.peers.forget()
            self.accountant, self._whole, self._state = SlurmLookup(), None, None

    def open_host(self, name: str | None) -> None:
        self.opened, self._whole, self._state = name, None, None

    def poll(self, seconds: float = math.inf) -> bool:
        deadline = time.monotonic() + seconds
        prefix = self.prefix
        changed = super().poll(seconds) | self.peers.poll(deadline)
        if self.prefix != prefix:
            super().poll(seconds)
        if changed or self.accountant.is_due or self.peers.are_unfinished:  # then time alone can make one silent
            self._whole = self._state = None
        return changed

    def settle(self) -> None:
        """After this host's end: give the others the time to show theirs, or to be found silent."""
        deadline = time.monotonic() + AFTER_A_FAILURE + 4
        while self.peers.sessions and time.monotonic() < deadline:
            joint = self._judge()[1]
            is_told = joint and kind_of(joint.source) == OWN and joint.source.verdict.case and joint.source.ranks
            awaited = [host for host in self.hosts if not host.recording.ended and host.quiet <= AFTER_A_FAILURE]
            is_fine = not joint or kind_of(joint.source) == FINE
            if not awaited or ((is_told or is_fine) and deadline - time.monotonic() < AFTER_A_FAILURE):
                return
            time.sleep(0.2)
            self.poll(seconds=1)

    def state(self) -> HostEvidence:
        """The source's, with every host's logs."""
        if not self.peers.sessions:
            return self.own()[0]
        if not self._state:
            pairs = [(member, reader) for member in self.members for reader in member.own_readers]
            recorded = {
                reader.source.name: member.recording.logs[reader.source.log]
                for member, reader in pairs
                if member.recording and reader.source.log in member.recording.logs and reader.source.log is not None
            }
            logs = tuple(reader.parsed() for _, reader in pairs)
            self._state = replace(self.source.own()[0], logs=logs, recorded_elsewhere=recorded)
        return self._state

    def verdict(self) -> Verdict:
        return self._judge()[0]

    def _judge(self) -> tuple[Verdict, Joint | None, list[Host]]:
        if self._whole and self._verdict and self._verdict[0].alive == self.is_alive_here:
            return self._whole
        verdict, joint, hosts = self.own()[1], None, self.peers.hosts()
        if hosts:
            # Only the hosts that matter are read with all their samples, which can sharpen their verdicts.
            first = first_to_fail(hosts)
            hosts = self.peers.hosts() if first and self.peers.read_closely(self.member(first)) else hosts
            joint = joint_verdict(hosts, self.peers.unrecorded())
            self._whole = joint.verdict, joint, hosts
            if self.peers.read_closely(self.shown):
                joint = joint_verdict(hosts := self.peers.hosts(), self.peers.unrecorded())
            verdict = joint.verdict
        diagnosis = self.accountant.settled(verdict, self.members)
        verdict = replace(verdict, diagnosis=replace(diagnosis, fixes=with_files_written(diagnosis.fixes)))
        self._whole = verdict, joint, hosts
        return self._whole
