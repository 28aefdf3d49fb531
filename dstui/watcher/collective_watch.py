"""This module asks a hung job about its collectives, in a thread, so that no answer can hold the watcher up."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from dstui.diagnose.causes.collectives import stated
from dstui.diagnose.incidents.collectives import stuck_by_ras, stuck_in_dumps
from dstui.probes import clock, procfs, ras
from dstui.probes.dump_pipes import PIPE_VARIABLE, ask_for_dumps
from dstui.records.collectives import CollectivesAsked, Dump, DumpRead
from dstui.records.events import Event
from dstui.records.watch import Hung, Warned
from dstui.session.dump_search import DumpFinder, Search, search_for
from dstui.session.session import Session
from dstui.views.rank_rows import live_ranks
from dstui.watcher import thresholds
from dstui.watcher.hangs import Ranks
from dstui.watcher.ras_inquiry import Job, stuck_communicators


class _Inquiry(threading.Thread):
    def __init__(self, about: Hung | Warned, ranks: Ranks, search: Search) -> None:
        super().__init__(daemon=True)
        self.about = about
        self.deadline = time.monotonic() + thresholds.LONGEST_INQUIRY
        self.asked = CollectivesAsked(0)
        self.dumps: tuple[Dump, ...] = ()
        self._ranks = ranks
        self._search = search

    def run(self) -> None:
        pids = [pid for _, pid in self._ranks]
        self.asked = replace(self.asked, can_dump=any(PIPE_VARIABLE in procfs.environment(pid) for pid in pids))
        pipes = ask_for_dumps(pids)
        written_by = time.monotonic() + (thresholds.DUMP_PATIENCE if pipes else 0)
        try:
            self._ask_nccl(pids)
        except ras.RasError as error:
            self._note(f"NCCL's RAS port {error}.")
        finder = DumpFinder()
        self.dumps = finder.find(self._search)
        while time.monotonic() < written_by and not self._has_every_dump(pipes):
            time.sleep(0.3)
            self.dumps = finder.find(self._search)
        if pipes and not self.dumps:
            self._note("The ranks were asked for Flight Recorder dumps, and none was found.")

    def findings(self) -> list[str]:
        """They are sentences."""
        size = self._search.world_size
        by_dumps = stuck_in_dumps([dump for dump in self.dumps if not dump.problem], size)
        sources = {"the Flight Recorder": by_dumps, "NCCL's RAS": stuck_by_ras(self.asked.communicators, size)}
        found = [f"When {name} was asked, {stated(stuck)}." for name, stuck in sources.items() if stuck]
        return [*found, *self.asked.notes]

    def _ask_nccl(self, pids: Sequence[int]) -> None:
        if port := ras.port_of(pids):
            ranks = {procfs.inner_pid(pid) or pid: rank for rank, pid in self._ranks}
            stuck = stuck_communicators(port, Job(ranks, frozenset(ras.own_addresses()), self._search.world_size))
            self.asked = replace(self.asked, communicators=stuck, are_even=not stuck)

    def _has_every_dump(self, pipes: int) -> bool:
        return len({dump.rank for dump in self.dumps if not dump.problem}) >= (self._search.world_size or pipes)

    def _note(self, note: str) -> None:
        self.asked = replace(self.asked, notes=(*self.asked.notes, note))


class CollectiveWatch:
    def __init__(self, session: Session, whole: Callable[[], Session], write: Callable[[Event], None]) -> None:
        """`whole` gives the session with all of the job's hosts."""
        self._session = session
        self._whole = whole
        self._write = write
        self._inquiry: _Inquiry | None = None
        self._stored = set(session.watch.dumps.values())
        # A watcher that was killed while it asked has neither announced nor stopped that hang.
        self._left_open = None if session.watch.collectives else session.watch.hung

    @property
    def is_asking(self) -> bool:
        return self._inquiry is not None

    def begin(self, about: Hung | Warned) -> None:
        """A warning is written only with the answers."""
        self._left_open = None
        recording, whole = self._session.recording, self._whole()
        assert recording
        since = about.since if isinstance(about, Hung) else about.time - 1  # a file's time may be in whole seconds
        search = replace(search_for(whole.verdict(), whole.host_sessions), stalled=since)
        self._inquiry = _Inquiry(about, live_ranks(recording), search)
        self._inquiry.start()
        self._inquiry.join(thresholds.QUICK_INQUIRY)

    def cancel(self) -> None:
        """The job has moved again."""
        self._inquiry = self._left_open = None
        self._stored.clear()

    def answered(self, at_once: bool = False) -> list[Hung | Warned]:
        """It stores the answers once they are in or overdue, and returns what can now be announced."""
        if hung := self._left_open:
            self.begin(hung)
        inquiry = self._inquiry
        if not inquiry or (inquiry.is_alive() and time.monotonic() < inquiry.deadline and not at_once):
            return []
        self._inquiry = None
        if isinstance(inquiry.about, Warned):
            # The job may go on unseen, so these answers must not explain a later failure.
            evidence = " ".join([inquiry.about.evidence, *inquiry.findings()])
            warning = replace(inquiry.about, evidence=evidence)
            self._write(warning)
            return [warning]
        self.store(inquiry.dumps)
        self._write(replace(inquiry.asked, time=clock.now()))
        return [inquiry.about]

    def store(self, dumps: Sequence[Dump]) -> None:
        """The next job may overwrite the files."""
        for dump in dumps:
            if dump not in self._stored:
                self._stored.add(dump)
                self._write(DumpRead(clock.now(), dump))
