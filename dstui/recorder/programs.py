"""Note when the command's other programs begin and end. One of them may be a training that has no launcher."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable

from dstui.model.commands import is_python
from dstui.model.events import ProcessId, ProgramSeen
from dstui.probes import clock, procfs, roles

_BRIEF = 1.0  # seconds: what is no Python and ends sooner is a shell script's small change
_MANY, _LONG = 200, 60.0  # after so many of a kind, only those that last so long count: a loop could fill the disk
_LONGEST_ARGV = 500  # words


class Programs:
    def __init__(self, write: Callable[[ProgramSeen], None], watch: Callable[[ProcessId], None]) -> None:
        self._write, self._watch = write, watch
        self._running: set[ProcessId] = set()
        self._counts: Counter[bool] = Counter()  # of Python's, and of the others

    def adopt(self, process: ProcessId) -> None:
        self._running.add(process)
        self._watch(process)

    def forget(self, pid: int) -> None:
        self._running = {process for process in self._running if process.pid != pid}

    def look(self, members: Iterable[procfs.Stat], known: Collection[ProcessId]) -> None:
        for member in members:
            if member.id not in self._running and member.id not in known and member.name != "sleep":
                self._consider(member)

    def _consider(self, member: procfs.Stat) -> None:
        argv = procfs.argv(member.id.pid)
        if not argv or roles.is_worker(argv, procfs.argv(member.parent)):
            return
        runs_python = is_python(argv[0])
        least_age = 0 if runs_python else _BRIEF
        if procfs.age(member.id) < (_LONG if self._counts[runs_python] >= _MANY else least_age):
            return
        self._counts[runs_python] += 1
        cwd = procfs.link(f"/proc/{member.id.pid}/cwd")
        self._write(ProgramSeen(clock.now(), member.id, member.parent, argv[:_LONGEST_ARGV], cwd))
        self.adopt(member.id)
