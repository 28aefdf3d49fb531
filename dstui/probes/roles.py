"""Tell ranks, launchers and shells from a job's other processes."""

import os

from dstui.common.frozen import frozen
from dstui.job.command_lines import is_python, launcher_in, runs_inline_code, script_in
from dstui.probes import procfs
from dstui.records.events import Task

SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "ash", "fish", "csh", "tcsh", "busybox"})

# The names of the local rank, the global rank and the world size, most telling first.
_SCHEMES = (
    ("LOCAL_RANK", "RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE"),
    ("SLURM_LOCALID", "SLURM_PROCID", "SLURM_NTASKS"),
)


@frozen
class RankIdentity:
    local_rank: int
    rank: int | None
    world_size: int | None
    device: str | None


def rank_identity(own: dict[str, str], parent: dict[str, str], parent_launches: bool) -> RankIdentity | None:
    """A rank is a process that was given its variables. Its DataLoader workers merely inherit them."""
    for scheme in _SCHEMES:
        local_rank, rank, world_size = (_number(own.get(name)) for name in scheme)
        if local_rank is None:
            continue
        # The shell may have exported LOCAL_RANK=0 to the launcher too, so the other variables count as well.
        given = any(own.get(name) != parent.get(name) for name in scheme)
        if given or (parent_launches and scheme is _SCHEMES[0] and own != parent):
            return RankIdentity(local_rank, rank, world_size, _device(own, local_rank))
    return None


def task_in(variables: dict[str, str]) -> Task | None:
    """Which task a process with these variables is. An outer starter may have given all of them its own number 0."""
    tasks = []
    for local_name, global_name, count_name in _SCHEMES:
        if (number_on_host := _number(variables.get(local_name))) is not None:
            number, count = _number(variables.get(global_name)), _number(variables.get(count_name))
            tasks.append(Task(number, number_on_host, count, _task_group(variables)))
    return max(tasks, key=lambda task: task.number_on_host > 0, default=None)


def _task_group(variables: dict[str, str]) -> str | None:
    if namespace := variables.get("PMIX_NAMESPACE"):
        return namespace
    if "SLURM_STEP_ID" not in variables:
        return None
    return ".".join(variables.get(name, "0") for name in ("SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID"))


def is_worker(argv: tuple[str, ...], parent_argv: tuple[str, ...]) -> bool:
    """A fork, a subshell or a process of multiprocessing's is a part of its parent, and no program of its own."""
    return argv == parent_argv or any(word.startswith("from multiprocessing.") for word in argv)


def orphaned_ranks(uid: int) -> list[int]:
    """This user's Python processes with a rank's variables whose parent has died."""
    found = []
    for pid in procfs.numbered("/proc"):
        if is_python(program(pid)) and procfs.uid(pid) == uid and (process := procfs.stat(pid)):
            parent = procfs.argv(process.parent)
            adopted = process.parent == 1 or parent[1:] == ("--user",) or "dstui.recorder.daemon" in "".join(parent)
            variables = procfs.environment(pid) if adopted and not launcher_in(parent) else {}
            if (
                "LOCAL_RANK" in variables
                and "LOCAL_RANK" not in procfs.environment(process.parent)
                and not is_launcher(pid)
                and "from dstui." not in "".join(procfs.argv(pid))  # the recorder of a task that has a dstui
            ):
                found.append(pid)
    return found


def program(pid: int) -> str:
    return os.path.basename(procfs.link(f"/proc/{pid}/exe") or "")


def is_launcher(pid: int) -> bool:
    return launcher_in(procfs.argv(pid)) is not None


def is_interactive_shell(process: procfs.Stat) -> bool:
    if program(process.id.pid) not in SHELLS or not process.has_terminal:
        return False
    argv = procfs.argv(process.id.pid)
    return script_in(argv) is None and not runs_inline_code(argv)


def wrapper_script(pid: int) -> str | None:
    """The script that the nearest ancestor runs: where a launcher's command line is written down."""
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


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 9 else None


def _device(environment: dict[str, str], local_rank: int) -> str | None:
    if "CUDA_VISIBLE_DEVICES" not in environment:
        return str(local_rank)
    devices = [device.strip() for device in environment["CUDA_VISIBLE_DEVICES"].split(",") if device.strip()]
    if len(devices) == 1:
        return devices[0]
    return devices[local_rank] if local_rank < len(devices) else None
