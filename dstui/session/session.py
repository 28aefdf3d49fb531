"""A Session follows a whole job: the host that the user came through, and the others that have recorded it."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from dstui.diagnose import thresholds
from dstui.diagnose.choose.host_rules import Kind, kind_of
from dstui.diagnose.describe.diagnosis import describe
from dstui.diagnose.evidence import Evidence, HostEvidence
from dstui.diagnose.pipeline import decide
from dstui.diagnose.verdict import Host, HostVerdict, Verdict
from dstui.fixes.dead_run import from_before
from dstui.fixes.resume import knows_how
from dstui.job.config import JobConfig
from dstui.logs import known_errors
from dstui.logs.progress_tracker import ProgressTracker
from dstui.records.checkpoints import Checkpoints, Resumption
from dstui.records.collectives import Dump
from dstui.records.dead_run import DEAD_RUN, DeadRun
from dstui.records.diagnosis import Diagnosis, Fix
from dstui.records.recording import RecordedLog, Recording
from dstui.records.watch import Accounted, Warned, Watch
from dstui.rundir import run_names
from dstui.rundir.event_file import Detail
from dstui.rundir.lineage import earlier_attempts
from dstui.rundir.run_directory import Attempt
from dstui.session.dead_runs import dead_run_of, has_left_the_last
from dstui.session.dump_search import DumpFinder, search_for, wants_dumps
from dstui.session.fix_files import write_fix_files
from dstui.session.host_session import HostSession
from dstui.session.log_reader import LogReader
from dstui.session.opening import job_among
from dstui.session.other_hosts import OtherHosts
from dstui.session.resuming import saved_by, written_resumption
from dstui.session.slurm_lookup import SlurmLookup

if TYPE_CHECKING:
    from dstui.job.differences import Changes
    from dstui.session.run_checkpoints import Traces

_SHORT_WAIT = 4.0  # seconds for the other hosts' ends, when the failure is known already
_RECENT = 30.0  # seconds by which the log that shows the progress may be older than the newest


@dataclass
class _Known:
    """This is what has been worked out since the last change."""

    verdict: Verdict | None = None
    was_alive: bool = False
    job: JobConfig | None = None
    diagnosis: Diagnosis | None = None
    merged: HostEvidence | None = None


class Session:
    """`poll` reads what is new, `verdict` decides, and `diagnose` gives what the user is told."""

    def __init__(
        self,
        paths: Sequence[Path] = (),
        attempt: Attempt | None = None,
        keep_lines: bool = False,
        tracks_progress: bool = False,
        searches_hosts: bool = True,
    ) -> None:
        """Without the search it leaves out the hosts that have a watcher of their own."""
        self.home = HostSession(paths, attempt, keep_lines, tracks_progress)

        def another_host(attempt: Attempt) -> HostSession:
            return HostSession((), attempt, keep_lines, tracks_progress, Detail.LATEST, self.home.catalog)

        self.other_hosts = OtherHosts(self.home, another_host, searches_hosts)
        self.slurm = SlurmLookup()
        self.opened: str | None = None  # the host that the user has chosen
        self._evidence = Evidence(())
        self._dump_finder = DumpFinder()
        self._known = _Known()
        self._follows_live = keep_lines or tracks_progress
        self._earlier_traces: dict[Attempt, Traces] = {}
        self._changes: dict[Attempt, Changes | None] = {}
        self._earlier_dead_runs: dict[Attempt, tuple[DeadRun, Recording] | None] = {}

    @classmethod
    def open(cls, paths: Sequence[Path], keep_lines: bool = False) -> "Session":
        """It takes paths that a user gave, and raises InputError for those that cannot be used."""
        if len(paths) == 1 and (named := run_names.job_in(paths[0])):
            return cls(attempt=named, keep_lines=keep_lines)
        paths = list(map(run_names.resolved, paths))
        if not (finder := job_among(paths)):
            return cls(paths, keep_lines=keep_lines)
        first = finder.first()
        session = cls(attempt=run_names.after_any_move(first), keep_lines=keep_lines)
        if session.attempt == first:
            session.other_hosts.finder = finder
        return session

    @property
    def attempt(self) -> Attempt | None:
        return self.home.attempt

    @property
    def recording(self) -> Recording | None:
        return self.home.recording

    @property
    def watch(self) -> Watch:
        return self.home.watch

    @property
    def paths(self) -> list[Path]:
        return self.home.paths

    @property
    def host_sessions(self) -> list[HostSession]:
        return [self.home, *self.other_hosts.sessions]

    @property
    def attempts(self) -> list[Attempt]:
        """There is one for each host."""
        return [host.attempt for host in self.host_sessions if host.attempt]

    @property
    def readers(self) -> list[LogReader]:
        return [reader for host in self.host_sessions for reader in host.readers]

    @property
    def alive(self) -> bool:
        return any(host.is_alive_here for host in self.host_sessions)

    @property
    def may_look_at_disk(self) -> bool:
        """The paths in a stranger's run are only text."""
        return all(host.recording.trusted for host in self.host_sessions if host.recording)

    @property
    def unread(self) -> int:
        return sum(reader.unread for reader in self.readers)

    @property
    def tracker(self) -> ProgressTracker:
        """It is that of the log that has last shown training, unless a file of the job's shows more."""
        readers = self.readers
        training = [reader for reader in readers if reader.tracker.advances]
        reported = self.home.reported
        if reported and all(reader.tracker.advances < reported.tracker.advances for reader in training):
            return reported.tracker
        if not training:
            training = [reader for reader in readers if reader.tracker.other_advances]
        latest = max((reader.modified for reader in training), default=0)
        recent = [reader.tracker for reader in training if reader.modified >= latest - _RECENT]
        return max(recent, key=_completeness, default=ProgressTracker())

    @property
    def hosts(self) -> tuple[Host, ...]:
        """It is empty for a job that one host has recorded."""
        return self.verdict().hosts

    @property
    def source(self) -> HostSession:
        """This host has the verdict's launch and ending."""
        order = self.verdict().order
        return self.session_of(order.first) if order else self.home

    @property
    def shown(self) -> HostSession:
        """This host's gauges matter."""
        return self._shown_for(self.verdict())

    def session_of(self, host: Host) -> HostSession:
        return next(session for session in self.host_sessions if session.recording is host.recording)

    def clock_ahead(self, session: HostSession) -> float:
        """It returns how far a host's clock is ahead of the source's, on which the verdict's times are."""
        by_recording: dict[Recording | None, Host] = {host.recording: host for host in self.hosts}
        host, source = by_recording.get(session.recording), by_recording.get(self.source.recording)
        return host.offset_from(source).seconds if host and source else 0

    def show(self, attempt: Attempt | None) -> None:
        if attempt != self.attempt:
            self.home.show(attempt)
            self.other_hosts.forget()
            self.slurm = SlurmLookup()
            self._forget()

    def open_host(self, name: str | None) -> None:
        self.opened = name
        self._forget()

    def poll(self, seconds: float = math.inf) -> bool:
        """It reads what is new, for about this long at most, and returns whether anything has changed."""
        deadline = time.monotonic() + seconds
        attempt, prefix = self.attempt, self.home.prefix
        changed = self.home.poll(seconds)
        if self.attempt != attempt:  # its logs have outgrown the recording
            self.other_hosts.forget()
            self.slurm, changed = SlurmLookup(), True
        changed |= self.other_hosts.poll(deadline)
        if self.home.prefix != prefix:
            self.home.poll(seconds)
        if changed or self.slurm.is_due or self.other_hosts.are_unfinished:  # then time alone can make one silent
            self._forget()
        return changed

    def settle(self) -> None:
        """After this host's end, it gives the others the time to show theirs, or to be found silent."""
        began = time.monotonic()
        while self.other_hosts.sessions and time.monotonic() - began < self._worth_waiting():
            time.sleep(0.2)
            self.poll(seconds=1)

    def merged_evidence(self) -> HostEvidence:
        """It is the source's, with every host's logs."""
        if not self.other_hosts.sessions:
            return self.home.evidence_as_judged()
        source = self.verdict().source.evidence
        if not self._known.merged:
            logs = tuple(reader.parsed() for reader in self.readers)
            self._known.merged = replace(source, logs=logs, recorded_elsewhere=self._recorded_logs())
        return self._known.merged

    def verdict(self) -> Verdict:
        if self._known.verdict and self._known.was_alive == self.home.is_alive_here:
            return self._known.verdict
        verdict = self._decide()
        # Only the hosts that matter are read with all their samples, which can sharpen their verdicts.
        if verdict.order and self.other_hosts.read_closely(self.session_of(verdict.order.first)):
            verdict = self._decide()
        if verdict.order and self.other_hosts.read_the_unwell():
            verdict = self._decide()
        if verdict.hosts and self.other_hosts.read_closely(self._shown_for(verdict)):
            verdict = self._decide()
        self._forget()
        self._known.verdict, self._known.was_alive = verdict, self.home.is_alive_here
        return verdict

    def dumps(self) -> tuple[Dump, ...]:
        """These are the Flight Recorder's dumps that the verdict has found on the disk."""
        self.verdict()
        return self._evidence.dumps

    def job(self) -> JobConfig:
        """It reads the settings of the launch that the verdict is about."""
        source = self.verdict().source
        self._known.job = self._known.job or self.source.read_job(source)
        return self._known.job

    def checkpoints(self, fresh: bool = False) -> Checkpoints:
        """It looks at the disk each time. With `fresh` it also reads the files again that seem unchanged."""
        if not self.may_look_at_disk:
            return Checkpoints()
        from dstui.checkpoints.folder import forget_files
        from dstui.session.run_checkpoints import checkpoints_of

        if fresh:
            forget_files()
        for attempt in (earlier := earlier_attempts(self.attempt) if self.attempt else []):
            if attempt not in self._earlier_traces:
                session = Session(attempt=attempt)
                session.poll()
                if session.recording and session.may_look_at_disk:
                    self._earlier_traces[attempt] = session._traces()
        return checkpoints_of([*filter(None, map(self._earlier_traces.get, earlier)), self._traces()])

    def diagnose(self, reading_notes: Sequence[str] = ()) -> Diagnosis:
        """It may ask Slurm and read the job's files, and it writes the changed files that the fixes name."""
        verdict = self.verdict()
        if self._known.diagnosis and not reading_notes:
            return self._known.diagnosis
        if not self._stored_account() and self.slurm.update(verdict, self.home):
            self._forget()
            verdict = self.verdict()
        # While the job runs, its watcher's warning stands for the dead run, and spares the looks at the disk.
        is_watched = verdict.outcome == "running" and self._follows_live and self.watch.watching
        diagnosis = self._describe(verdict, tuple(reading_notes), None if is_watched else self.dead_run())
        if not reading_notes:
            self._known.diagnosis = diagnosis
        return diagnosis

    def resumption(self, with_fix: Fix | None = None, as_is: bool = False) -> Resumption | str:
        """It writes the files that the command names. A text is the reason why the job cannot go on, as a clause."""
        return written_resumption(self.job(), self.checkpoints(fresh=True), with_fix, as_is)

    def dead_run(self) -> DeadRun | None:
        """After a failure an earlier attempt counts too, if this one would go on from what that left."""
        verdict = self.verdict()
        own = dead_run_of(verdict, self.host_sessions)
        follows = self.watch.follows
        if not self.attempt or not follows or (own and (own.last_alive or 0) > (follows.step or -1)):
            return own
        if not own and verdict.outcome in ("running", "succeeded"):
            return None
        for dead, recording in self._dead_attempts():
            if (own and not dead.came_after(follows.step)) or has_left_the_last(dead, recording, self.checkpoints()):
                return dead
        return own

    def dead_run_warning(self) -> Warned | None:
        """It looks at the disk, and writes the changed files that its fix names."""
        if not (dead := self.dead_run()):
            return None
        diagnosis = self._describe(self.verdict(), (), dead)
        return next(warning for warning in diagnosis.warnings if warning.kind == DEAD_RUN)

    def _dead_attempts(self) -> list[tuple[DeadRun, Recording]]:
        assert self.attempt
        attempts = earlier_attempts(self.attempt)
        for attempt in attempts:
            if attempt not in self._earlier_dead_runs:
                session = Session(attempt=attempt)
                session.poll()
                dead = dead_run_of(session.verdict(), session.host_sessions)
                self._earlier_dead_runs[attempt] = (dead, session.recording) if dead and session.recording else None
        return list(filter(None, map(self._earlier_dead_runs.get, attempts)))

    def knows_how_to_resume(self) -> bool:
        return knows_how(self.job())

    def _forget(self) -> None:
        self._known = _Known()

    def _traces(self) -> "Traces":
        from dstui.session.run_checkpoints import traces_of

        return traces_of(self.verdict(), self.job(), self.host_sessions)

    def _needs_checkpoints(self, verdict: Verdict) -> bool:
        """Those of a healthy job only check what its log says. Whoever follows it live would look too often."""
        if verdict.outcome == "running" and self._follows_live:
            return False
        return verdict.outcome not in ("running", "succeeded") or verdict.described.saves.last_whole is not None

    def _decide(self) -> Verdict:
        sessions, contacts = [self.home], []
        if self.other_hosts.sessions or self.watch.links:
            sessions = [host for host in self.host_sessions if host.recording and host.attempt] or sessions
            contacts = [self.other_hosts.contact(host) for host in sessions if host.recording]
        verdicts = _host_verdicts(sessions)
        self._evidence = Evidence(
            tuple(verdict.evidence for verdict in verdicts),
            tuple(contacts),
            tuple(self.other_hosts.unrecorded()),
            self._stored_account() or self.slurm.account,
        )
        verdict = decide(self._evidence, verdicts)
        if self.may_look_at_disk and wants_dumps(verdict):
            stored = [dump for host in sessions for dump in host.watch.dumps.values()]
            if dumps := self._dump_finder.find(search_for(verdict, self.host_sessions), stored):
                self._evidence = replace(self._evidence, dumps=dumps)
                return decide(self._evidence, verdicts)
        return verdict

    def _describe(self, verdict: Verdict, reading_notes: tuple[str, ...], dead: DeadRun | None) -> Diagnosis:
        evidence = replace(self._evidence, reading_notes=reading_notes)
        if failure := verdict.source.failure:
            busy_ports = self.source.busy_ports() if failure.cause == "port_in_use" else ()
            evidence = replace(evidence, job=self.job(), known_errors=known_errors.bundled(), busy_ports=busy_ports)
            evidence = replace(evidence, changes=self._changes_since_a_good_run(verdict.source))
        elif verdict.failure:
            evidence = replace(evidence, job=self.job())
        elif verdict.outcome == "incomplete":
            evidence = replace(evidence, known_errors=known_errors.bundled())
        elif verdict.outcome == "running" and self.watch.stuck:
            evidence = replace(evidence, job=self.job())
        if self._needs_checkpoints(verdict):
            evidence = replace(evidence, checkpoints=self.checkpoints())
        if evidence.checkpoints and evidence.checkpoints.own and verdict.outcome not in ("running", "succeeded"):
            evidence = replace(evidence, job=self.job(), saved=saved_by(self.job(), evidence.checkpoints))
        if dead:
            evidence = self._with_a_dead_run(evidence, dead)
        diagnosis = describe(verdict, evidence)
        if problem := write_fix_files(diagnosis.fixes):
            return describe(verdict, replace(evidence, write_problem=problem))
        return diagnosis

    def _changes_since_a_good_run(self, source: HostVerdict) -> "Changes | None":
        attempt = self.source.attempt
        if not attempt or not self.may_look_at_disk:
            return None
        if attempt not in self._changes:
            from dstui.session.last_good_run import changes_since_a_good_run

            self._changes[attempt] = changes_since_a_good_run(attempt, source.launch, source.evidence)
        return self._changes[attempt]

    def _with_a_dead_run(self, evidence: Evidence, dead: DeadRun) -> Evidence:
        """No fix may go on from a checkpoint that the dead run has saved."""
        checkpoints = evidence.checkpoints or self.checkpoints()
        saved = saved_by(self.job(), from_before(dead, checkpoints))
        return replace(evidence, dead_run=dead, job=self.job(), checkpoints=checkpoints, saved=saved)

    def _stored_account(self) -> Accounted | None:
        return next((host.watch.account for host in self.host_sessions if host.watch.account), None)

    def _shown_for(self, verdict: Verdict) -> HostSession:
        host = verdict.host_to_show(self.opened)
        return self.session_of(host) if host else self.home

    def _recorded_logs(self) -> dict[str, RecordedLog]:
        recorded = {}
        for host in self.host_sessions:
            known = host.recording.logs if host.recording else {}
            for reader in host.readers:
                if reader.source.log is not None and reader.source.log in known:
                    recorded[reader.source.name] = known[reader.source.log]
        return recorded

    def _worth_waiting(self) -> float:
        """It returns seconds."""
        silence, order = thresholds.SILENT_AFTER_A_FAILURE, self.verdict().order
        if all(host.recording.ended or host.contact.quiet > silence for host in self.hosts):
            return 0
        is_told = not order or (kind_of(order.first) == Kind.OWN and bool(order.first.ranks))
        return _SHORT_WAIT if is_told else _SHORT_WAIT + silence


def _host_verdicts(sessions: Sequence[HostSession]) -> list[HostVerdict]:
    """A healthy host's verdict is kept while its logs grow. Those matter again once any host is in trouble."""
    verdicts = [session.verdict() for session in sessions]
    if len(verdicts) == 1 or all(verdict.outcome == "running" for verdict in verdicts):
        return verdicts
    return [replace(verdict, evidence=session.evidence()) for verdict, session in zip(verdicts, sessions, strict=True)]


def _completeness(tracker: ProgressTracker) -> tuple[bool, bool]:
    return tracker.progress.loss is not None, tracker.progress.step is not None
