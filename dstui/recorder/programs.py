"""This module notes when the command's other programs begin and end. One may be a training without a launcher."""

from collections import Counter
from collections.abc import Callable, Collection

from dstui.job.clients import asks_another_daemon
from dstui.job.command_lines import is_python
from dstui.probes import clock, procfs, roles
from dstui.records.events import Event, ProcessId, ProgramSeen, Writing

_BRIEF = 1.0  # seconds: what is no Python and ends sooner is only a step of a shell script
# After so many of a kind, only those that last so long count: a loop could fill the disk.
_MANY = 200
_LONG = 60.0  # seconds
_LONGEST_ARGV = 500  # words
_FEW = 2  # children: a worker, and multiprocessing's resource tracker
_AGAIN_AND_AGAIN = 3  # looks at which a process has written


class Programs:
    def __init__(self, write: Callable[[ProgramSeen], None], watch: Callable[[ProcessId], None]) -> None:
        self._write = write
        self._watch = watch
        self.running: set[ProcessId] = set()
        self._counts: Counter[bool] = Counter()  # of Python's, and of the others

    def adopt(self, process: ProcessId) -> None:
        self.running.add(process)
        self._watch(process)

    def forget(self, pid: int) -> None:
        self.running = {process for process in self.running if process.pid != pid}

    def look(self, processes: Collection[procfs.Stat], known: Collection[ProcessId]) -> None:
        children = Counter(process.parent for process in processes)
        for process in processes:
            if process.id not in self.running and process.id not in known and process.name != "sleep":
                self._consider(process, is_one_of_many=children[process.parent] > _FEW)

    def _consider(self, process: procfs.Stat, is_one_of_many: bool) -> None:
        argv = procfs.argv(process.id.pid)
        is_worker = roles.is_worker(argv, procfs.argv(process.parent))
        if not argv or (is_worker and is_one_of_many):  # a pool's or a DataLoader's
            return
        runs_python = is_python(argv[0]) and not is_worker
        if procfs.age(process.id) < self._least_age(runs_python):
            return
        self._counts[runs_python] += 1
        cwd = procfs.link(f"/proc/{process.id.pid}/cwd")
        other_daemon = asks_another_daemon(argv, procfs.environment(process.id.pid))
        self._write(
            ProgramSeen(clock.now(), process.id, process.parent, argv[:_LONGEST_ARGV], cwd, is_worker, other_daemon)
        )
        self.adopt(process.id)

    def _least_age(self, runs_python: bool) -> float:
        if self._counts[runs_python] >= _MANY:
            return _LONG
        return 0 if runs_python else _BRIEF


class Writers:
    """It notes which processes keep writing, which tells a training from a silent helper that shares its log."""

    def __init__(self, write: Callable[[Event], None]) -> None:
        self._write = write
        self._seen: dict[ProcessId, tuple[int, int]] = {}  # its count of writes, and how often that has changed

    def look(self, processes: Collection[ProcessId]) -> None:
        self._seen = {process: self._updated(process) for process in processes}

    def _updated(self, process: ProcessId) -> tuple[int, int]:
        writes, changes = self._seen.get(process, (0, 0))
        if changes >= _AGAIN_AND_AGAIN:
            return writes, changes
        counters = procfs.counters(f"/proc/{process.pid}/io")
        if counters.get("rchar:"):
            if counters["syscw:"] != writes:
                changes += 1
        elif procfs.age(process) > _BRIEF and procfs.link(f"/proc/{process.pid}/exe"):
            changes = _AGAIN_AND_AGAIN  # this kernel does not count
        if changes >= _AGAIN_AND_AGAIN:
            self._write(Writing(clock.now(), process.pid))
        return counters.get("syscw:", writes), changes
