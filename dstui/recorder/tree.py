"""Walk the job's process tree, and pick out its launchers and ranks."""

import os
from collections.abc import Callable, Iterable

from dstui.job.command_lines import is_python, launcher_in
from dstui.probes import clock, procfs, roles
from dstui.records.events import ProcessId, Seen


class Tree:
    def __init__(self, announce: Callable[[Seen], None], helpers: Iterable[ProcessId]) -> None:
        self.members: list[procfs.Stat] = []  # alive at the last scan, without what the ranks started
        self.followed: dict[ProcessId, Seen] = {}  # until their exit is recorded
        self._announce = announce
        self._helpers = set(helpers)
        self._roots: set[ProcessId] = set()
        self.announced: set[ProcessId] = set()
        self._rank_numbers: set[int] = set()

    @property
    def has_seen_ranks(self) -> bool:
        return bool(self._rank_numbers)

    def pids(self, *wanted_roles: str) -> list[int]:
        """In the order of the roles, and within a role the newest first."""
        newest_first = list(reversed(self.followed.values()))
        return [seen.process.pid for role in wanted_roles for seen in newest_first if seen.role == role]

    def add_roots(self, roots: Iterable[ProcessId]) -> None:
        self._roots.update(roots)

    def adopt(self, seen: Seen) -> None:
        """Follow a process that is in the recording already."""
        self.followed[seen.process] = seen
        self.announced.add(seen.process)
        self._roots.add(seen.process)
        if seen.local_rank is not None:
            self._rank_numbers.add(seen.local_rank)

    def follow(self, process: procfs.Stat, role: str, **details: int | str | None) -> None:
        pid = process.id.pid
        known = (procfs.argv(pid), procfs.link(f"/proc/{pid}/cwd"), procfs.inner_pid(pid), procfs.began(process.id))
        seen = Seen(clock.now(), process.id, role, process.parent, *known, **details)  # type: ignore[arg-type]
        self.adopt(seen)
        self._announce(seen)

    def forget(self, pid: int) -> Seen | None:
        process = next((process for process in self.followed if process.pid == pid), None)
        return self.followed.pop(process) if process else None

    def scan(self) -> bool:
        """Whether a new process has appeared."""
        children = procfs.children_lookup()
        self._roots = {root for root in self._roots if procfs.alive(root)}
        roots = sorted(self._roots, key=lambda root: (root.born, root.pid))
        before = {member.id for member in self.members}
        found: dict[int, procfs.Stat] = {}
        # Orphans become this process's children, and come last: a DataLoader worker must not pass for its rank.
        for root in [*(root.pid for root in roots), *children(os.getpid())]:
            queue: list[tuple[int, Seen | None]] = [(root, None)]
            for pid, shell_rank in queue:
                process = None if pid in found else procfs.stat(pid)
                if not process or process.dead or process.id in self._helpers:
                    continue
                found[pid] = process
                if process.id not in self.announced:
                    self._classify(process, found.get(process.parent), shell_rank)
                seen = self.followed.get(process.id)
                if seen and seen.role == "job" and not launcher_in(seen.argv) and roles.is_launcher(pid):
                    self.follow(process, "job")
                is_rank = seen is not None and seen.role == "rank"
                if not is_rank or roles.program(pid) in roles.SHELLS:
                    above = seen if is_rank else None if seen else shell_rank  # a launcher numbers ranks anew
                    queue += [(child, above) for child in children(pid)]
        self.members = list(found.values())
        self._roots.update(member.id for member in self.members)  # so that none is lost when its parent dies
        return any(member.id not in before for member in self.members)

    def _classify(self, process: procfs.Stat, parent: procfs.Stat | None, shell_rank: Seen | None) -> None:
        pid = process.id.pid
        # Between fork and exec a child looks like its parent, so anything undecided is asked again at the next scan.
        argv, variables = procfs.argv(pid), procfs.environment(pid)
        if not argv or argv != procfs.argv(pid):
            return
        parent_argv = procfs.argv(process.parent)
        if launcher_in(argv):
            if argv != parent_argv:
                script = roles.wrapper_script(process.parent) if parent else None
                self.follow(process, "launcher", script=script, shell=shell_rank.process.pid if shell_rank else None)
        elif shell_rank:
            if is_python(roles.program(pid)):
                same = {name: getattr(shell_rank, name) for name in ("rank", "local_rank", "world_size", "device")}
                self.follow(process, "rank", shell=shell_rank.process.pid, **same)
        else:
            inherited = procfs.environment(process.parent)
            identity = roles.rank_identity(variables, inherited, launcher_in(parent_argv) is not None)
            # A parent that is exiting shows no environment, and an orphan's new parent never had the variables.
            doubtful = parent is None or not inherited
            if not identity or (doubtful and (identity.local_rank in self._rank_numbers or _is_worker(process))):
                return
            # A shell's own exports do not show in /proc, so all its children seem to have been given them.
            by_shell = roles.program(process.parent) in roles.SHELLS
            if by_shell and not is_python(roles.program(pid)):
                return
            if parent and parent.id not in self.announced:
                has_wrapper = roles.program(parent.parent) in roles.SHELLS
                self.follow(parent, "launcher", script=roles.wrapper_script(parent.parent) if has_wrapper else None)
            self.follow(process, "rank", **vars(identity))
            twins = [
                seen.process
                for seen in self.followed.values()
                if (seen.parent, seen.local_rank) == (process.parent, identity.local_rank)
                and procfs.alive(seen.process)
            ]
            for twin in twins if by_shell and len(twins) > 1 else ():
                del self.followed[twin]


def _is_worker(process: procfs.Stat) -> bool:
    return process.name == "pt_data_worker"
