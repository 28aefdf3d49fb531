"""This module finds the processes that belong to a job that dstui is not the parent of."""

import os
from collections.abc import Iterable
from pathlib import Path

from dstui.common.errors import InputError
from dstui.job.command_lines import is_python
from dstui.probes import outputs, procfs, roles
from dstui.records.events import ProcessId
from dstui.rundir.run_directory import Attempt

MARKER = "DSTUI_ATTEMPT"  # in the job's environment: finds its orphans when no recorder has adopted them

# These hold a log open on behalf of a whole terminal, container or allocation. Their other children are not the job.
_SESSIONS = ("tmux", "screen", "script", "sshd", "slurmstepd", "containerd", "dockerd", "conmon", "systemd", "jupyter")


def marked(attempt: Attempt) -> list[ProcessId]:
    wanted = str(attempt.folder.resolve())
    pids = procfs.numbered("/proc")
    return [procfs.identify(pid) for pid in pids if procfs.environment(pid).get(MARKER) == wanted]


def identified(paths: Iterable[Path]) -> dict[outputs.FileId, str]:
    return {file: os.path.abspath(path) for path in paths if (file := outputs.file_id(str(path)))}


def writing(paths: Iterable[Path]) -> list[ProcessId]:
    """It returns the writers of these logs, each replaced by its launcher if it has one."""
    roots: dict[ProcessId, None] = {}
    for pid in outputs.writers_of(identified(paths)):
        process = procfs.stat(pid)
        if process and not roles.is_interactive_shell(process) and not _holds_a_session(process):
            root = _outermost_launcher(process) or process
            roots[root.id] = None
    return list(roots)


def _holds_a_session(process: procfs.Stat) -> bool:
    own_ancestors = set()
    pid = os.getpid()
    while pid and (ancestor := procfs.stat(pid)):
        own_ancestors.add(pid)
        pid = ancestor.parent
    return process.id.pid in own_ancestors or process.name.lower().startswith(_SESSIONS)


def _outermost_launcher(process: procfs.Stat) -> procfs.Stat | None:
    """It climbs only through ranks and launchers. What started the launcher may have started other jobs too."""
    launcher = None
    current = process
    while parent := procfs.stat(current.parent):
        if roles.is_launcher(parent.id.pid):
            launcher = parent
        elif not _has_a_rank(parent.id.pid):
            if not launcher and _is_custom_launcher(parent, current):
                return parent
            break
        current = parent
    return launcher


def _is_custom_launcher(parent: procfs.Stat, child: procfs.Stat) -> bool:
    """A Python program that gave its child a rank is a launcher of the user's own, unless it only adopted it."""
    pid = parent.id.pid
    if not is_python(roles.program(pid)) or not _has_a_rank(child.id.pid):
        return False
    adopts_orphans = pid == 1 or "dstui." in "".join(procfs.argv(pid)) or _holds_a_session(parent)
    return not adopts_orphans


def _has_a_rank(pid: int) -> bool:
    return "LOCAL_RANK" in procfs.environment(pid)


def root_of(pid: int) -> ProcessId:
    """It returns the process to record for `--pid`: for a rank or its worker, their launcher."""
    process = procfs.stat(pid)
    if not process or process.dead:
        raise InputError(f"there is no process {pid}")
    if not procfs.link(f"/proc/{pid}/exe"):
        raise InputError(f"process {pid} cannot be read: it is the kernel's, or {procfs.owner(pid)}'s")
    if roles.is_interactive_shell(process) or _holds_a_session(process):
        raise InputError(
            f"process {pid} ({process.name}) holds a terminal or a session, and is no job: give the launcher's pid"
        )
    return (_outermost_launcher(process) or process).id


def running_jobs() -> list[ProcessId]:
    """It returns this user's outermost launchers."""
    found = []
    for pid in procfs.numbered("/proc"):
        if procfs.uid(pid) != os.getuid() or not is_python(roles.program(pid)):
            continue
        if not (process := procfs.stat(pid)):
            continue
        if roles.is_launcher(pid):
            found.append((_outermost_launcher(process) or process).id)
        elif _has_a_rank(pid) and (launcher := _outermost_launcher(process)):
            found.append(launcher.id)
    return list(dict.fromkeys(found))
