"""This module finds the ranks among the children that a program has started through multiprocessing.

A child's stack shows whether it is a rank, and its index. Where stacks cannot be read, the children must have formed a
process group whose store is in the oldest, while their parent waits for them.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from dstui.job.command_lines import is_python
from dstui.job.launchers.registry import SPAWN
from dstui.probes import process_group, procfs, roles
from dstui.records.events import ProcessId

_YOUNG = 0.1  # seconds: until then a fork may be about to run another program
_FORK_STARTED = 2.0  # seconds after which a fork has reached its function
_PAUSE = 0.25  # seconds between two looks at a parent's children, at least
_PAUSE_PER_AGE = 0.05  # what has been starting for long is asked less often
_PAUSE_PER_COST = 4  # times what the last look took
_MOST_OTHERS = 2  # children in a row that are no ranks: then the rest are a pool's too
_MOST_UNREAD = 3  # looks in a row without a stack

# It is given a rank, its leader, its index, its global rank and the world size.
Follow = Callable[[procfs.Stat, ProcessId, int, int | None, int | None], None]


@dataclass
class _Children:
    leader: ProcessId
    undecided: dict[ProcessId, procfs.Stat] = field(default_factory=dict)  # oldest first
    ranks: dict[int, procfs.Stat] = field(default_factory=dict)  # by index, until their numbers are settled
    numbers: tuple[bool, int | None] = (False, None)  # whether the index is the rank, and the world size
    others: int = 0
    unread: int = 0
    due: float = 0.0

    @property
    def is_unreadable(self) -> bool:
        return self.unread >= _MOST_UNREAD


class Spawned:
    def __init__(self, follow: Follow) -> None:
        self._follow = follow
        self._noted: set[ProcessId] = set()
        self._young: set[ProcessId] = set()  # at this walk of the tree
        self._families: dict[ProcessId, _Children] = {}

    def note(self, process: procfs.Stat, argv: tuple[str, ...], parent_argv: tuple[str, ...]) -> None:
        if process.id in self._noted or not is_python(argv[0]) or not SPAWN.may_be_child(argv, parent_argv):
            return
        if procfs.age(process.id) < _YOUNG:
            self._young.add(process.id)
            return
        self._noted.add(process.id)
        parent = procfs.stat(process.parent)
        if parent and SPAWN.is_fork_server(parent_argv):
            parent = procfs.stat(parent.parent)
        if not parent or roles.is_loader_worker(process):
            return
        if parent.id in self._families or process_group.has_loaded_torch(parent.id.pid):
            family = self._families.setdefault(parent.id, _Children(parent.id))
            family.undecided[process.id] = process
            family.due = min(family.due, time.monotonic() + _PAUSE)

    @property
    def is_deciding(self) -> bool:
        return bool(self._young or self._families)

    def may_be_rank(self, process: ProcessId) -> bool:
        if process in self._young:
            return True
        return any(process in family.undecided and not family.is_unreadable for family in self._families.values())

    def look(self, alive: dict[ProcessId, procfs.Stat]) -> None:
        self._noted &= alive.keys()
        self._young.clear()
        for family in list(self._families.values()):
            if time.monotonic() < family.due and family.undecided:
                continue
            _forget_the_gone(family, alive)
            if not family.undecided and not family.ranks:
                del self._families[family.leader]
            elif time.monotonic() >= family.due:
                self._look_at(family)

    def _look_at(self, family: _Children) -> None:
        began = time.monotonic()
        age = min(procfs.age(process) for process in [*family.undecided, *(one.id for one in family.ranks.values())])
        found = _by_their_group(family) if family.is_unreadable else _by_their_stacks(family)
        if 0 in found and 0 in family.ranks:  # a further start beside the first
            family.ranks.clear()
        family.ranks |= found
        if family.ranks:
            self._number(family, found)
        now = time.monotonic()
        family.due = now + max(_PAUSE, min(age, 600) * _PAUSE_PER_AGE, (now - began) * _PAUSE_PER_COST)

    def _number(self, family: _Children, new: dict[int, procfs.Stat]) -> None:
        """It announces the new ranks, and the others again if more is known of their numbers."""
        pids = [process.id.pid for process in family.ranks.values()]
        has_formed = all(map(process_group.has_joined, pids))
        numbers = _numbers(family, has_formed and not family.undecided)
        if not all(procfs.alive(process.id) for process in family.ranks.values()):
            numbers = family.numbers  # a dead rank's connections seem to lead elsewhere
        changed = family.ranks if numbers != family.numbers else new
        family.numbers = index_is_rank, size = numbers
        for index, process in sorted(changed.items()):
            self._follow(process, family.leader, index, index if index_is_rank else None, size)
        if has_formed and not family.undecided:
            family.ranks = {}


def _forget_the_gone(family: _Children, alive: dict[ProcessId, procfs.Stat]) -> None:
    family.undecided = {one: alive[one] for one in family.undecided if one in alive}
    family.undecided = {one: child for one, child in family.undecided.items() if _may_still_be_a_rank(child)}
    if any(process.id not in alive for process in family.ranks.values()):
        family.ranks = {}


def _may_still_be_a_rank(child: procfs.Stat) -> bool:
    return not roles.is_loader_worker(child) and is_python(roles.program(child.id.pid))


def _by_their_stacks(family: _Children) -> dict[int, procfs.Stat]:
    """The youngest is asked first, and the others only if it is a rank: a pool can have hundreds."""
    found = _ask(family, list(family.undecided)[-1:])
    if found or family.ranks:
        found |= _ask(family, list(family.undecided))
    if found:
        family.others = 0
    elif family.others >= _MOST_OTHERS and not family.ranks:
        family.undecided.clear()
    return found


def _ask(family: _Children, processes: list[ProcessId]) -> dict[int, procfs.Stat]:
    from dstui.probes import stacks  # most jobs never need it, and every job waits for the recorder's start

    found = {}
    for process, calls in zip(processes, stacks.calls_of([one.pid for one in processes]), strict=True):
        family.unread = family.unread + 1 if calls is None else 0
        target = SPAWN.target(calls or ())
        if calls is None or (not target and _may_be_starting(process)):
            continue
        child, index = family.undecided.pop(process), SPAWN.index(target) if target else None
        if index is None:
            family.others += 1
        else:
            found[index] = child
    return found


def _may_be_starting(process: ProcessId) -> bool:
    """A new interpreter imports the script first, which can take minutes."""
    return SPAWN.is_fresh_child(procfs.argv(process.pid)) or procfs.age(process) < _FORK_STARTED


def _by_their_group(family: _Children) -> dict[int, procfs.Stat]:
    """They are started in the order of their indices. A pool's parent waits for a lock, and not in poll."""
    leader = family.leader.pid
    if "poll" not in (procfs.read(f"/proc/{leader}/wchan") or "") or family.ranks:
        return {}
    children = sorted(family.undecided.values(), key=lambda child: (child.id.born, child.id.pid))
    first = next((place for place, child in enumerate(children) if process_group.holds_the_store(child.id.pid)), None)
    members = [] if first is None else children[first:]
    if len(members) < 2 or not all(_has_joined_as_it_was_started(child) for child in members):
        return {}
    if SPAWN.is_fresh_child(procfs.argv(leader)) or process_group.has_joined(leader):
        return {}  # an inference engine and its workers
    family.undecided.clear()
    return dict(enumerate(members))


def _has_joined_as_it_was_started(child: procfs.Stat) -> bool:
    """An inference engine's workers give themselves titles."""
    argv = procfs.argv(child.id.pid)
    return bool(argv) and is_python(argv[0]) and process_group.has_joined(child.id.pid)


def _numbers(family: _Children, has_formed: bool) -> tuple[bool, int | None]:
    """It returns whether the index is the global rank, and the world size if the whole group is here."""
    pids = [process.id.pid for process in family.ranks.values()]
    reaches_out = process_group.talks_to_others(pids)
    if has_formed and not reaches_out and sorted(family.ranks) == list(range(len(pids))):
        return True, len(pids)
    if 0 in family.ranks and process_group.holds_the_store(family.ranks[0].id.pid):
        return True, None
    leader = family.leader.pid
    return not reaches_out and not SPAWN.may_be_a_further_node(procfs.argv(leader), procfs.environment(leader)), None
