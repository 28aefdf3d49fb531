"""The job's other hosts: those that record into the same directory, and those that this one records over ssh."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from dstui.common.clues import Clue, Launched
from dstui.diagnose.first_host import labels_of
from dstui.diagnose.hosts import Host
from dstui.records.watch import Linked
from dstui.rundir.event_file import Detail
from dstui.rundir.jobs import JobFinder
from dstui.rundir.liveness import is_local, quiet_for
from dstui.rundir.run_directory import Attempt
from dstui.session.host_session import HostSession, SharedLogs

_READ_CLOSELY = 4


class OtherHosts:
    def __init__(self, home: HostSession, new_session: Callable[[Attempt], HostSession], with_fellows: bool) -> None:
        self.sessions: list[HostSession] = []
        self.fellows: JobFinder | None = None
        self._home, self._new_session, self._with_fellows = home, new_session, with_fellows
        self._found: list[Attempt] = []
        self._links: dict[Attempt, str] = {}  # the mirrors, with their hosts
        self._close: list[HostSession] = []
        self._search_due = 0.0

    @property
    def are_unfinished(self) -> bool:
        return any(one.recording and not one.recording.ended for one in self.sessions)

    def forget(self) -> None:
        self.sessions, self.fellows, self._found, self._links, self._search_due = [], None, [], {}, 0

    def poll(self, deadline: float) -> bool:
        changed = self._find()
        for session in self.sessions:
            changed |= session.poll(max(0, deadline - time.monotonic()))
        if changed or self._links:
            self._lend()
        return changed

    def hosts(self) -> list[Host]:
        """The home first."""
        if not self.sessions and not self._home.watch.links:
            return []
        found, members, spread = [], (self._home, *self.sessions), self._home.watch.spread
        is_healthy = all(session.own()[1].diagnosis.outcome == "running" for session in members)
        for session in members:
            if (recording := session.recording) and session.attempt:
                # On this machine /proc says whether it lives.
                quiet = 0 if is_local(recording) and session.is_alive_here else quiet_for(recording)
                links = self._home.watch.links.get(self._links.get(session.attempt, ""), ())
                state, verdict = session.own()
                state = state if is_healthy else session.own_state()  # a healthy host's has its logs as they were
                found.append(
                    Host(
                        recording.started.host,
                        state,
                        recording,
                        verdict,
                        quiet,
                        links,
                        spread.ssh_options if spread else (),
                    )
                )
        return found

    def unrecorded(self) -> list[Linked]:
        recorded = {self._links.get(one.attempt) for one in self.sessions if one.attempt and one.recording}
        return [states[-1] for host, states in self._home.watch.links.items() if host not in recorded]

    def read_closely(self, session: HostSession) -> bool:
        """Whether that is news."""
        if session is self._home or session in self._close:
            return False
        self._close.append(session)
        session.read_in(Detail.ALL)
        if len(self._close) > _READ_CLOSELY:
            self._close.pop(0).read_in(Detail.LATEST)
        return True

    def _find(self) -> bool:
        home, began = self._home, time.monotonic()
        if not home.attempt:
            return False
        if self._with_fellows and (began >= self._search_due or not (home.is_alive_here or self.sessions)):
            self.fellows = self.fellows or JobFinder([home.attempt.run])
            self._found = self.fellows.of(home.attempt)
            self._search_due = time.monotonic() + min(10, max(1, 200 * (time.monotonic() - began)))
        if len(self._links) != len(home.watch.links):
            self._links = {home.attempt.mirror(host): host for host in home.watch.links}
        known, wanted = {one.attempt: one for one in self.sessions}, [*self._links, *self._found]
        if list(known) == wanted:
            return False
        self.sessions = [known.get(attempt) or self._new_session(attempt) for attempt in wanted]
        for attempt, session in zip([home.attempt, *wanted], [home, *self.sessions], strict=True):
            is_plain = session is home and not self._found
            session.prefix = "" if is_plain else f"hosts/{attempt.host}/{attempt.number}/"
        return True

    def _lend(self) -> None:
        home, spread = self._home, self._home.watch.spread
        if not self._links or not home.recording or not spread:
            return
        state = home.own_state()
        runner = next((process for process in reversed(home.recording.processes) if process.pid == spread.runner), None)
        recorded = {log.name: found for log in state.logs if (found := state.recorded_log(log.name))}
        by_host: dict[tuple[str, str | None], list[Clue]] = defaultdict(list)
        for log in state.logs:
            for clue in log.clues:
                if clue.at.host and not isinstance(clue, Launched):
                    by_host[log.name, clue.at.host].append(clue)
        for session in self.sessions:
            if session.attempt in self._links and session.attempt:
                labels = labels_of(self._links[session.attempt])
                logs = tuple(
                    replace(log, log=None, clues=tuple(clue for label in labels for clue in by_host[log.name, label]))
                    for log in state.logs
                )
                session.borrow(SharedLogs(logs, recorded, runner))
