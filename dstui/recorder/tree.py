"""This module walks the job's process tree, and picks out its launchers and ranks."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from dstui.job.clients import asks_another_daemon
from dstui.job.command_lines import is_python, launcher_in
from dstui.job.launchers.registry import LIGHTNING, RAY, SPAWN
from dstui.probes import clock, procfs, roles
from dstui.recorder.actors import Actors
from dstui.recorder.spawned import Spawned
from dstui.records.events import ProcessId, Role, Seen, Started

_YOUNG = 2.0  # seconds in which a new process may still turn into a launcher or a rank


class Tree:
    def __init__(self, announce: Callable[[Seen], None], helpers: Iterable[ProcessId]) -> None:
        self.processes: list[procfs.Stat] = []  # alive at the last scan, without what the ranks started
        self.followed: dict[ProcessId, Seen] = {}  # until their exit is recorded
        self._announce = announce
        self._helpers = set(helpers)
        self._roots: set[ProcessId] = set()
        self.announced: set[ProcessId] = set()
        self._rank_numbers: set[int | None] = set()
        self._launching: set[int] = set()  # the pids that have given a child a rank's variables, as a launcher does
        self._children: dict[int, list[int]] = {}  # as the last scan listed them
        self._spawned = Spawned(self._follow_spawned)
        self._actors = Actors(self._follow_actor)

    @property
    def has_seen_ranks(self) -> bool:
        return bool(self._rank_numbers)

    @property
    def has_a_launcher(self) -> bool:
        return any(seen.role == "launcher" or launcher_in(seen.argv) for seen in self.followed.values())

    @property
    def has_undecided_processes(self) -> bool:
        young = (one for one in self.processes if one.name != "sleep" and procfs.age(one.id) < _YOUNG)
        return self._spawned.is_deciding or any(young)

    def has_other_children(self) -> bool:
        """It tells whether a process has come or gone since the last scan, for a fraction of a scan's cost."""
        children = procfs.children_lookup()
        return any(children(pid) != listed for pid, listed in self._children.items())

    def pids(self, *wanted_roles: str) -> list[int]:
        """The pids come in the order of the roles, and within a role the newest first."""
        newest_first = list(reversed(self.followed.values()))
        return [seen.process.pid for role in wanted_roles for seen in newest_first if seen.role == role]

    def add_roots(self, roots: Iterable[ProcessId]) -> None:
        self._roots.update(roots)

    def adopt(self, seen: Seen) -> None:
        """It follows a process that is in the recording already."""
        self.followed[seen.process] = seen
        self.announced.add(seen.process)
        self._roots.add(seen.process)
        if seen.role == "rank":
            self._rank_numbers.add(seen.local_rank)

    def follow(self, process: procfs.Stat, role: Role, started: Started | None = None, **details: Any) -> None:
        """`details` are further fields of Seen. `started` speaks for a job that has ended, and so shows nothing."""
        pid = process.id.pid
        command_of = details.get("leader") if details.get("starter") in (SPAWN.name, RAY.name) else None
        argv = procfs.argv(command_of or pid)
        seen = Seen(
            argv=argv,
            cwd=procfs.link(f"/proc/{command_of or pid}/cwd"),
            inner_pid=procfs.inner_pid(pid),
            began=procfs.began(process.id),
            time=clock.now(),
            process=process.id,
            role=role,
            parent=process.parent,
            other_daemon=role == "job" and asks_another_daemon(argv, procfs.environment(pid)),
            **details,
        )
        if started and started.command:
            seen = replace(seen, argv=seen.argv or started.command, cwd=seen.cwd or started.cwd)
        self.adopt(seen)
        self._announce(seen)

    def forget(self, pid: int) -> Seen | None:
        for process in self.followed:
            if process.pid == pid:
                return self.followed.pop(process)
        return None

    def scan(self) -> bool:
        """It returns whether a new process has appeared."""
        lookup = procfs.children_lookup()
        self._children = {}

        def children(pid: int) -> list[int]:
            self._children[pid] = lookup(pid)
            return self._children[pid]

        self._roots = {root for root in self._roots if procfs.alive(root)}
        roots = sorted(self._roots, key=lambda root: (root.born, root.pid))
        before = {process.id for process in self.processes}
        found: dict[int, procfs.Stat] = {}
        # Orphans become this process's children, and come last: a DataLoader worker must not pass for its rank.
        for pid in [root.pid for root in roots] + children(os.getpid()):
            self._walk(pid, children, found)
        self.processes = list(found.values())
        current = {process.id for process in self.processes}
        self._roots |= current  # so that none is lost when its parent dies
        self._spawned.look({process.id: process for process in self.processes})
        self._actors.look(process for process in self.processes if not self._is_rank(process))
        return not current <= before

    def _walk(self, root: int, children: Callable[[int], list[int]], found: dict[int, procfs.Stat]) -> None:
        """It adds the processes at and below the root to `found`, parents first.

        A shell rank is a script that a launcher started as a rank. The walk goes below no other rank.
        """
        queue: list[tuple[int, Seen | None]] = [(root, None)]
        for pid, shell_rank in queue:
            if pid in found:
                continue
            process = procfs.stat(pid)
            if not process or process.dead or process.id in self._helpers or self._is_the_clusters(process):
                continue
            found[pid] = process
            if process.id not in self.announced:
                self._classify(process, found.get(process.parent), shell_rank)
            self._note_exec_of_launcher(process)
            if self._may_start_ranks(process):
                below = self._shell_rank_below(process, shell_rank)
                queue += [(child, below) for child in children(pid)]
            elif self._is_first_rank(process):
                queue += [(child, None) for child in children(pid) if self._is_further_rank(child)]

    def _is_the_clusters(self, process: procfs.Stat) -> bool:
        """The daemons and the workers of a cluster are no programs of the job, and their logs are not its logs."""
        if seen := self.followed.get(process.id):
            return seen.starter == RAY.name
        return RAY.belongs_to_the_cluster(procfs.argv(process.id.pid))

    def _is_rank(self, process: procfs.Stat) -> bool:
        seen = self.followed.get(process.id)
        return seen is not None and seen.role == "rank"

    def _is_first_rank(self, process: procfs.Stat) -> bool:
        seen = self.followed.get(process.id)
        return seen is not None and seen.leader == process.id.pid

    def _is_or_may_be_spawned(self, process: procfs.Stat) -> bool:
        """Such a rank can have children before it is known as one."""
        seen = self.followed.get(process.id)
        return seen.starter == SPAWN.name if seen else self._spawned.may_be_rank(process.id)

    def _is_further_rank(self, pid: int) -> bool:
        child = procfs.stat(pid)
        if not child or child.id in self.announced or roles.is_loader_worker(child):
            return False
        return roles.is_further_rank(child)

    def _note_exec_of_launcher(self, process: procfs.Stat) -> None:
        """The job's command is announced again if it has replaced itself with a launcher."""
        seen = self.followed.get(process.id)
        if seen and seen.role == "job" and not launcher_in(seen.argv) and roles.is_launcher(process.id.pid):
            self.follow(process, "job")

    def _may_start_ranks(self, process: procfs.Stat) -> bool:
        return not self._is_rank(process) or roles.program(process.id.pid) in roles.SHELLS

    def _shell_rank_below(self, process: procfs.Stat, shell_rank: Seen | None) -> Seen | None:
        seen = self.followed.get(process.id)
        if not seen:
            return shell_rank
        if seen.role == "rank":
            return seen
        return None  # a launcher numbers ranks anew

    def _classify(self, process: procfs.Stat, parent: procfs.Stat | None, shell_rank: Seen | None) -> None:
        pid = process.id.pid
        # Between fork and exec a child looks like its parent, so anything undecided is asked again at the next scan.
        argv = procfs.argv(pid)
        variables = procfs.environment(pid)
        if not argv or argv != procfs.argv(pid):
            return
        parent_argv = procfs.argv(process.parent)
        if launcher_in(argv):
            if argv != parent_argv:
                script = roles.wrapper_script(process.parent) if parent else None
                self.follow(process, "launcher", script=script, shell=shell_rank.process.pid if shell_rank else None)
        elif shell_rank:
            if is_python(roles.program(pid)):
                self._follow_in_place_of(shell_rank, process)
        elif parent and self._is_or_may_be_spawned(parent):
            return  # a rank's helpers inherit the variables that it has set for itself
        elif parent and process.parent not in self._launching and roles.is_further_rank(process):
            self._follow_with_the_first_rank(process, parent)
        elif identity := self._rank_identity(process, parent, variables, parent_argv):
            self._follow_rank(process, parent, identity)
        elif parent:
            self._spawned.note(process, argv, parent_argv)

    def _follow_with_the_first_rank(self, process: procfs.Stat, parent: procfs.Stat) -> None:
        if not (identities := roles.with_the_first_rank(process)):
            return
        first, own = identities
        origin: dict[str, Any] = {"starter": LIGHTNING.name, "leader": parent.id.pid}
        if not self._is_rank(parent):
            self.follow(parent, "rank", script=_wrapper_of(parent), **origin, **vars(first))
        self.follow(process, "rank", **origin, **vars(own))

    def _follow_spawned(
        self, process: procfs.Stat, leader: ProcessId, index: int, rank: int | None, world_size: int | None
    ) -> None:
        self._follow_led(process, leader, starter=SPAWN.name, local_rank=index, rank=rank, world_size=world_size)

    def _follow_actor(
        self, process: procfs.Stat, driver: ProcessId, title: str, rank: int | None, world_size: int | None
    ) -> None:
        self._follow_led(process, driver, starter=RAY.name, title=title, rank=rank, world_size=world_size)

    def _follow_led(self, process: procfs.Stat, leader: ProcessId, **details: Any) -> None:
        if leader not in self.announced and (found := procfs.stat(leader.pid)):
            self.follow(found, "launcher", script=_wrapper_of(found))
        self.follow(process, "rank", leader=leader.pid, **details)

    def _follow_in_place_of(self, shell_rank: Seen, process: procfs.Stat) -> None:
        self.follow(
            process,
            "rank",
            shell=shell_rank.process.pid,
            rank=shell_rank.rank,
            local_rank=shell_rank.local_rank,
            world_size=shell_rank.world_size,
            device=shell_rank.device,
        )

    def _rank_identity(
        self, process: procfs.Stat, parent: procfs.Stat | None, variables: dict[str, str], parent_argv: tuple[str, ...]
    ) -> roles.RankIdentity | None:
        inherited = procfs.environment(process.parent)
        identity = roles.rank_identity(variables, inherited, launcher_in(parent_argv) is not None)
        if not identity or (process.parent not in self._launching and roles.is_first_ranks_helper(process)):
            return None
        # A parent that is exiting shows no environment, and an orphan's new parent never had the variables.
        is_doubtful = parent is None or not inherited
        if is_doubtful and (identity.local_rank in self._rank_numbers or roles.is_loader_worker(process)):
            return None
        return identity

    def _follow_rank(self, process: procfs.Stat, parent: procfs.Stat | None, identity: roles.RankIdentity) -> None:
        # A shell's own exports do not show in /proc, so all its children seem to have been given them.
        by_shell = roles.program(process.parent) in roles.SHELLS
        if by_shell and not is_python(roles.program(process.id.pid)):
            return
        if parent and parent.id not in self.announced:
            self.follow(parent, "launcher", script=_wrapper_of(parent))
        self._launching.add(process.parent)
        self.follow(process, "rank", **vars(identity))
        if by_shell:
            self._drop_twins(process.parent, identity)

    def _drop_twins(self, shell: int, identity: roles.RankIdentity) -> None:
        """Children of a shell that run at once with the same number have only inherited it, and are no ranks."""
        twins = [
            seen.process
            for seen in self.followed.values()
            if seen.parent == shell and seen.local_rank == identity.local_rank and procfs.alive(seen.process)
        ]
        if len(twins) > 1:
            for twin in twins:
                del self.followed[twin]


def _wrapper_of(process: procfs.Stat) -> str | None:
    return roles.wrapper_script(process.parent) if roles.program(process.parent) in roles.SHELLS else None
