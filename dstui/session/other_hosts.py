"""A job's other hosts record into the same directory, or are recorded by this one over ssh."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from dstui.common.clues import Clue, Launched, ParsedLog
from dstui.diagnose.choose.host_rules import labels_of
from dstui.diagnose.evidence import Contact
from dstui.records.gpu_signs import may_show_a_fault
from dstui.records.watch import Linked
from dstui.rundir.event_file import Detail
from dstui.rundir.jobs import JobFinder
from dstui.rundir.liveness import is_local, quiet_for
from dstui.rundir.run_directory import Attempt
from dstui.session.host_session import HostSession, SharedLogs

_MOST_UNWELL = 16
_MOST_READ_CLOSELY = 4  # hosts, which are kept in memory with all their samples
_CluesByHost = dict[tuple[str, str], list[Clue]]  # by the log's name and pdsh's label


class OtherHosts:
    def __init__(self, home: HostSession, new_session: Callable[[Attempt], HostSession], searches: bool) -> None:
        self.sessions: list[HostSession] = []
        self.finder: JobFinder | None = None
        self._home, self._new_session, self._searches = home, new_session, searches
        self._found: list[Attempt] = []
        self._over_ssh: dict[Attempt, str] = {}  # with their hosts
        self._read_closely: list[HostSession] = []
        self._unwell: set[HostSession] = set()
        self._search_due = 0.0

    @property
    def are_unfinished(self) -> bool:
        return any(session.recording and not session.recording.ended for session in self.sessions)

    def forget(self) -> None:
        self.sessions, self._found, self._over_ssh = [], [], {}
        self.finder, self._search_due = None, 0

    def poll(self, deadline: float) -> bool:
        changed = self._find()
        for session in self.sessions:
            changed |= session.poll(max(0, deadline - time.monotonic()))
        if self._over_ssh:
            self._share_the_logs()
        return changed

    def contact(self, session: HostSession) -> Contact:
        assert session.recording and session.attempt
        watch = self._home.watch
        is_seen_alive = is_local(session.recording) and session.is_alive_here  # by /proc
        return Contact(
            quiet=0 if is_seen_alive else quiet_for(session.recording),
            links=watch.links.get(self._over_ssh.get(session.attempt, ""), ()),
            ssh_options=watch.spread.ssh_options if watch.spread else (),
        )

    def unrecorded(self) -> list[Linked]:
        recorded = {self._over_ssh.get(one.attempt) for one in self.sessions if one.attempt and one.recording}
        return [states[-1] for host, states in self._home.watch.links.items() if host not in recorded]

    def read_closely(self, session: HostSession) -> bool:
        """It reads all of a host's samples, and returns whether that is news."""
        if session is self._home or session in self._read_closely or session in self._unwell:
            return False
        self._read_closely.append(session)
        session.read_in(Detail.ALL)
        if len(self._read_closely) > _MOST_READ_CLOSELY:
            self._read_closely.pop(0).read_in(Detail.LATEST)
        return True

    def read_the_unwell(self) -> bool:
        """Only all of a host's samples show when its GPU's fault began. It returns whether there is news."""
        unwell = [session for session in self.sessions if _has_an_unwell_gpu(session) and session not in self._unwell]
        unwell = unwell[: _MOST_UNWELL - len(self._unwell)]
        for session in unwell:
            if session in self._read_closely:
                self._read_closely.remove(session)
            session.read_in(Detail.ALL)
        self._unwell.update(unwell)
        return bool(unwell)

    def _find(self) -> bool:
        home = self._home
        if not home.attempt:
            return False
        if self._searches:
            self._search(home.attempt)
        if len(self._over_ssh) != len(home.watch.links):
            self._over_ssh = {home.attempt.remote_host(host): host for host in home.watch.links}
        known = {session.attempt: session for session in self.sessions}
        wanted = [*self._over_ssh, *self._found]
        if list(known) == wanted:
            return False
        self.sessions = [known.get(attempt) or self._new_session(attempt) for attempt in wanted]
        self._name_the_logs()
        return True

    def _search(self, attempt: Attempt) -> None:
        """A slow file system is searched less often."""
        began = time.monotonic()
        if began < self._search_due and (self._home.is_alive_here or self.sessions):
            return
        self.finder = self.finder or JobFinder([attempt.run])
        self._found = self.finder.of(attempt)
        self._search_due = time.monotonic() + min(10, max(1, 200 * (time.monotonic() - began)))

    def _name_the_logs(self) -> None:
        for session in (self._home, *self.sessions):
            assert session.attempt
            session.prefix = f"hosts/{session.attempt.host}/{session.attempt.number}/"
        if not self._found:
            self._home.prefix = ""

    def _share_the_logs(self) -> None:
        recording, spread = self._home.recording, self._home.watch.spread
        if not recording or not spread:
            return
        home = self._home.evidence()
        runner = next((process for process in reversed(recording.processes) if process.pid == spread.runner), None)
        recorded = {log.name: found for log in home.logs if (found := home.recorded_log(log.name))}
        clues = _clues_by_host(home.logs)
        for session in self.sessions:
            if session.attempt and (host := self._over_ssh.get(session.attempt)):
                session.share(SharedLogs(tuple(_part_of(log, host, clues) for log in home.logs), recorded, runner))


def _clues_by_host(logs: tuple[ParsedLog, ...]) -> _CluesByHost:
    clues: _CluesByHost = defaultdict(list)
    for log in logs:
        for clue in log.clues:
            if clue.at.host and not isinstance(clue, Launched):
                clues[log.name, clue.at.host].append(clue)
    return clues


def _part_of(log: ParsedLog, host: str, clues: _CluesByHost) -> ParsedLog:
    return replace(log, log=None, clues=tuple(clue for label in labels_of(host) for clue in clues[log.name, label]))


def _has_an_unwell_gpu(session: HostSession) -> bool:
    samples = session.recording.samples if session.recording else []
    return any(may_show_a_fault(gpu) for sample in samples[-1:] for gpu in sample.gpus)
