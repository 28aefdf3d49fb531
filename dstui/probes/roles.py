"""This module tells ranks, launchers and shells from a job's other processes."""

import os

from dstui.common.frozen import frozen
from dstui.job.command_lines import is_python, launcher_in, runs_inline_code, script_in, without_interpreter
from dstui.job.launchers.base import TORCH_VARIABLES, devices_in
from dstui.job.launchers.registry import LAUNCHERS, LIGHTNING, RANK_VARIABLES
from dstui.probes import process_group, procfs
from dstui.probes.gpu import amd
from dstui.records.events import Task

SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "ash", "fish", "csh", "tcsh", "busybox"})
_ALL_STARTED = 1.0  # seconds after which a first rank has started all the others, so that they can be counted


@frozen
class RankIdentity:
    local_rank: int
    rank: int | None
    world_size: int | None
    device: str | None


def rank_identity(own: dict[str, str], parent: dict[str, str], parent_launches: bool) -> RankIdentity | None:
    """A rank is a process that was given its variables. Its DataLoader workers merely inherit them."""
    for names in RANK_VARIABLES:
        local_rank = _number(own.get(names.local_rank))
        if local_rank is None:
            continue
        # The shell may have exported LOCAL_RANK=0 to the launcher too, so the other variables count as well.
        given = any(own.get(name) != parent.get(name) for name in names)
        if given or (parent_launches and names == TORCH_VARIABLES and own != parent):
            rank = _number(own.get(names.rank))
            world_size = _number(own.get(names.world_size))
            return RankIdentity(local_rank, rank, world_size, _device(own, local_rank))
    return None


def is_further_rank(process: procfs.Stat) -> bool:
    """Its parent is the host's first rank, and has started it with its own command."""
    return _further_local_rank(process.id.pid, process.parent) is not None


def is_first_ranks_helper(process: procfs.Stat) -> bool:
    """Its parent has started a further rank before it, and so has set a rank's variables for itself."""
    siblings = procfs.children_lookup()(process.parent)
    older = siblings[: siblings.index(process.id.pid)] if process.id.pid in siblings else []
    return any(_further_local_rank(pid, process.parent) for pid in older)


def _further_local_rank(pid: int, parent: int) -> int | None:
    local_rank = LIGHTNING.local_rank(procfs.environment(pid), procfs.environment(parent))
    if local_rank is None or not is_python(program(parent)):
        return None
    scripts = (without_interpreter(procfs.argv(one)) for one in (pid, parent))
    return local_rank if LIGHTNING.runs_again(*scripts) else None


def with_the_first_rank(process: procfs.Stat) -> tuple[RankIdentity, RankIdentity] | None:
    """It returns the identities of a further rank's parent and of itself, or None while they are open."""
    variables = procfs.environment(process.id.pid)
    local_rank = _further_local_rank(process.id.pid, process.parent)
    if local_rank is None or (LIGHTNING.node(variables) and procfs.age(process.id) < _ALL_STARTED):
        return None
    siblings = (_further_local_rank(pid, process.parent) for pid in procfs.children_lookup()(process.parent))
    first = LIGHTNING.first_rank(variables, ranks_here=1 + max([local_rank, *filter(None, siblings)]))
    size = LIGHTNING.world_size(variables)
    return (
        RankIdentity(0, first, size, _device(variables, 0)),
        RankIdentity(local_rank, None if first is None else first + local_rank, size, _device(variables, local_rank)),
    )


def is_loader_worker(process: procfs.Stat) -> bool:
    return process.name == "pt_data_worker"


def task_in(variables: dict[str, str]) -> Task | None:
    """It tells which task a process with these variables is."""
    tasks = []
    for names in RANK_VARIABLES:
        number_on_host = _number(variables.get(names.local_rank))
        if number_on_host is not None:
            number = _number(variables.get(names.rank))
            count = _number(variables.get(names.world_size))
            tasks.append(Task(number, number_on_host, count, _task_group(variables)))
    # An outer launcher may have given all the tasks its own number 0.
    for task in tasks:
        if task.number_on_host > 0:
            return task
    return tasks[0] if tasks else None


def _task_group(variables: dict[str, str]) -> str | None:
    for launcher in LAUNCHERS:
        if group := launcher.task_group(variables):
            return group
    return None


def is_worker(argv: tuple[str, ...], parent_argv: tuple[str, ...]) -> bool:
    """A fork, a subshell or a process of multiprocessing's is a part of its parent, and no program of its own."""
    return argv == parent_argv or any(word.startswith("from multiprocessing.") for word in argv)


def orphaned_ranks(uid: int) -> list[int]:
    """It returns this user's Python processes with a rank's variables whose parent has died."""
    found = []
    for pid in procfs.numbered("/proc"):
        if not is_python(program(pid)) or procfs.uid(pid) != uid:
            continue
        process = procfs.stat(pid)
        if process and _adopts_orphans(process.parent) and _was_started_as_rank(pid, process.parent):
            found.append(pid)
    return found


def _adopts_orphans(pid: int) -> bool:
    """Init, a user's systemd and a recorder do, unless a launcher stands in their place, as in a container."""
    argv = procfs.argv(pid)
    adopts = pid == 1 or argv[1:] == ("--user",) or "dstui.recorder.daemon" in "".join(argv)
    return adopts and not launcher_in(argv)


def _was_started_as_rank(pid: int, parent: int) -> bool:
    variable = TORCH_VARIABLES.local_rank
    if variable not in procfs.environment(pid) or variable in procfs.environment(parent):
        return False
    if is_launcher(pid):
        return False
    return "from dstui." not in "".join(procfs.argv(pid))  # the recorder of a task that has a dstui


def program(pid: int) -> str:
    return os.path.basename(procfs.link(f"/proc/{pid}/exe") or "")


def is_launcher(pid: int) -> bool:
    return launcher_in(procfs.argv(pid)) is not None


def single_trainer(root: int) -> int | None:
    """It returns the Python process that trains in a job without ranks: the outermost with torch, or else a script."""
    pids = [process.id.pid for process in procfs.with_descendants([root])]
    pythons = [pid for pid in pids if is_python(program(pid)) and not is_launcher(pid) and pid != os.getpid()]
    with_torch = (pid for pid in pythons if process_group.has_loaded_torch(pid))
    return next(with_torch, None) or next(filter(_runs_a_script, pythons), None)


def ranks_by_command(root: int) -> list[int]:
    """Where only command lines can be read, the ranks are the outermost siblings with the same script."""
    siblings: dict[tuple[int, str], list[int]] = {}
    for process in procfs.with_descendants([root]):
        pid, argv = process.id.pid, procfs.argv(process.id.pid)
        is_program = argv and is_python(argv[0]) and not is_worker(argv, procfs.argv(process.parent))
        if is_program and _runs_a_script(pid) and not is_launcher(pid):
            siblings.setdefault((process.parent, without_interpreter(argv)[0]), []).append(pid)
    groups = list(siblings.values())
    return next((group for group in groups if len(group) > 1), groups[0] if groups else [])


def _runs_a_script(pid: int) -> bool:
    return "".join(without_interpreter(procfs.argv(pid))[:1]).endswith(".py")


def is_interactive_shell(process: procfs.Stat) -> bool:
    if program(process.id.pid) not in SHELLS or not process.has_terminal:
        return False
    argv = procfs.argv(process.id.pid)
    return script_in(argv) is None and not runs_inline_code(argv)


def wrapper_script(pid: int) -> str | None:
    """It returns the script that the nearest ancestor runs, in which a launcher's command line is written down."""
    for _ in range(4):
        argv = procfs.argv(pid)
        if not runs_inline_code(argv):
            name = script_in(argv) or ""
            path = os.path.normpath(os.path.join(procfs.link(f"/proc/{pid}/cwd") or "/", name))
            return path if name and os.path.isfile(path) else None
        if not (found := procfs.stat(pid)):
            break
        pid = found.parent
    return None


def device_of(variables: dict[str, str]) -> str | None:
    """It returns the GPU that a process with these variables takes, if it does as launchers mean it to."""
    task = task_in(variables)
    return _device(variables, task.number_on_host if task else 0)


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 9 else None


def _device(environment: dict[str, str], local_rank: int) -> str | None:
    devices = amd.chosen_devices(devices_in(environment.get("CUDA_VISIBLE_DEVICES")), environment)
    if devices is None:
        return str(local_rank)
    if len(devices) == 1:
        return devices[0]
    return devices[local_rank] if local_rank < len(devices) else None
