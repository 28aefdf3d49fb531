"""This module finds what stands in the way of a new attempt on this machine: old ranks, GPUs, the port and the disk."""

import os
import posixpath

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.control.launch import ranks_left
from dstui.control.resuming import thresholds
from dstui.diagnose.thresholds import DISK_FULL
from dstui.job.command_lines import without_interpreter
from dstui.probes import ports, procfs
from dstui.probes.disks import disks_of
from dstui.recorder.gpu_sampler import GpuSampler
from dstui.records.checkpoints import CheckpointOnDisk
from dstui.records.events import Gpu
from dstui.records.recording import Recording
from dstui.rundir.liveness import is_local
from dstui.session.session import Session

# These only ask a daemon or another machine to run the job, which outlives them.
_CLIENTS = ("docker", "docker-compose", "podman", "nerdctl", "kubectl", "ssh", "ray", "sbatch")


@frozen
class Obstacle:
    text: str  # a clause, such as "port 29500 is still in use"
    patience: float = 0  # the seconds that it is worth waiting for it to pass


def why_ranks_may_remain(session: Session) -> str | None:
    """It returns a reason if nothing here could show that the old ranks are gone."""
    recording = session.recording
    assert recording
    launch = session.home.verdict().launch
    job = session.job()
    if any(rank.seen.title for rank in launch.ranks) or job.framework.ranks_elsewhere(job):
        return "its ranks belong to a cluster, so dstui cannot show that they are gone"
    if not launch.ranks and not session.watch.spread and (client := _client_in(recording)):
        return f"it runs through {client}, so dstui cannot show that its ranks are gone"
    if not recording.ended and not is_local(recording) and not _has_rebooted(recording):
        return f"its recording on {recording.started.host} has no end, so dstui cannot show that its ranks are gone"
    return None


def first_obstacle(session: Session, checkpoint: CheckpointOnDisk | None, keeps_port: bool) -> Obstacle | None:
    recording = session.recording
    assert recording
    if left := ranks_left(session):
        pids = ", ".join(str(process.pid) for process in left[:8])
        return Obstacle(f"its processes {pids} still run; see `dstui stop`", thresholds.OLD_RANKS_PATIENCE)
    if session.diagnose().cause == "disk_full" and (full := _full_disk(session, checkpoint)):
        return Obstacle(full)
    port = recording.context.variables.get("MASTER_PORT", "")
    if keeps_port and port.isdecimal() and int(port) in ports.listening():
        return Obstacle(f"port {port} is still in use", thresholds.RESOURCES_PATIENCE)
    return _in_the_gpus(session) if is_local(recording) else None


def _client_in(recording: Recording) -> str | None:
    for process in (*recording.processes, *recording.programs):
        argv = without_interpreter(process.seen.argv)
        if argv and (name := posixpath.basename(argv[0])) in _CLIENTS:
            return name
    return None


def _has_rebooted(recording: Recording) -> bool:
    last = recording.recorders[-1]
    return last.host == os.uname().nodename and last.machine.split()[:1] != procfs.machine().split()[:1]


def _full_disk(session: Session, checkpoint: CheckpointOnDisk | None) -> str | None:
    assert session.recording
    ending = session.verdict().ending
    needs = {disk.path: 0 for disk in ending.full_disks} if ending else {}
    needs[session.recording.started.cwd] = 0
    if checkpoint:
        needs[os.path.dirname(checkpoint.path)] = checkpoint.size
    for path, size in needs.items():
        for disk in disks_of([path]):
            if disk.free < size + DISK_FULL:
                return f"the disk of {path} is still full, with {words.size(disk.free)} free"
    return None


def _in_the_gpus(session: Session) -> Obstacle | None:
    recording = session.recording
    assert recording
    has_failed = session.diagnose().cause == "gpu_hardware"
    known = {gpu.index for sample in recording.samples for gpu in sample.gpus}
    if not known and not has_failed:
        return None
    sampler = GpuSampler()
    readings = sampler.wait(thresholds.GPU_PATIENCE)
    sampler.close()
    if readings.problem:
        return Obstacle(f"its GPUs cannot be read ({readings.problem.text})")
    now = {gpu.index: gpu for gpu in readings.gpus}
    held = _memory_held(recording)
    for index in sorted(held or known):
        if fault := _fault(now.get(index)):
            return Obstacle(f"GPU {index} {fault}")
    busy = (_busy(now[index], memory, recording) for index, memory in held.items())
    return next(filter(None, busy), None)


def _memory_held(recording: Recording) -> dict[int, int]:
    """It returns the most that the job held on each of its GPUs, or 0 where the driver does not say."""
    own = [*recording.processes, *recording.programs]
    pids = {process.pid for process in own}
    held: dict[int, int] = {}
    for sample in recording.samples:
        indexes = {sample.gpu_of(process.pid, process.seen.device) for process in own}
        for gpu in sample.gpus:
            if str(gpu.index) in indexes:
                memory = sum(user.memory or 0 for user in gpu.processes or () if user.pid in pids)
                held[gpu.index] = max(held.get(gpu.index, 0), memory)
    return held


def _fault(gpu: Gpu | None) -> str | None:
    if not gpu or gpu.problem == "lost":
        return "is still lost"
    if gpu.problem == "no_answer":
        return "does not answer"
    return "waits for a reset" if gpu.needs_reset else None


def _busy(gpu: Gpu, held: int, recording: Recording) -> Obstacle | None:
    """A neighbour that was there before the job may stay, and so may one that leaves the job its room."""
    if gpu.used is None or not gpu.total:
        return None
    users = gpu.processes or ()
    own = {process.pid for process in (*recording.processes, *recording.programs)}
    earlier_neighbours = sum(user.memory or 0 for user in users if user.pid in recording.first_gpu_users)
    is_idle = gpu.used <= earlier_neighbours + thresholds.IDLE_GPU * gpu.total
    has_room = 0 < held <= gpu.total - gpu.used
    if (is_idle or has_room) and not any(user.pid in own for user in users):
        return None
    return Obstacle(f"{words.size(gpu.used)} of GPU {gpu.index} are still in use", thresholds.RESOURCES_PATIENCE)
