"""This module finds what stands in the way of a new attempt: old ranks, GPUs, the port and the disk."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.control.launch import ranks_left
from dstui.control.resuming import nodes, thresholds
from dstui.control.resuming.plan import Plan
from dstui.control.resuming.survey import Question, Survey, survey_here, survey_over_ssh
from dstui.control.ssh import Trouble
from dstui.diagnose.thresholds import DISK_FULL
from dstui.job.clients import client_in
from dstui.probes import procfs
from dstui.records.checkpoints import CheckpointOnDisk
from dstui.records.events import Gpu
from dstui.records.recording import Recording
from dstui.rundir.event_file import read_recording
from dstui.rundir.liveness import is_local
from dstui.session.host_session import HostSession
from dstui.session.session import Session

_MOST_LOGINS = 32  # at a time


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
    return nodes.why_not_all_are_recorded(session)


def first_obstacle(session: Session, plan: Plan) -> Obstacle | None:
    """It looks at this machine and at those of a hostfile. A host with its own dstui looks at itself."""
    recording = session.recording
    assert recording
    if left := ranks_left(session):
        pids = ", ".join(str(process.pid) for process in left[:8])
        return Obstacle(f"its processes {pids} still run; see `dstui stop`", thresholds.OLD_RANKS_PATIENCE)
    if obstacle := next(filter(None, map(_still_running, session.other_hosts.sessions)), None):
        return obstacle
    question = _question(session, recording, plan)
    question = replace(question, gpus=question.gpus and is_local(recording))
    return _obstacle(recording, plan, question, survey_here(question)) or _on_the_linked_hosts(session, plan)


def linked_host_in_use(session: Session) -> str | None:
    """It returns a host of the hostfile on which processes of the job are seen to run."""
    questions = {recording: _with_processes(Question(), recording) for recording in _linked(session)}
    surveys = _surveys(session, questions)
    return next(
        (one.started.host for one, found in surveys.items() if isinstance(found, Survey) and found.running), None
    )


def _still_running(host: HostSession) -> Obstacle | None:
    recording = host.recording
    if not recording or recording.ended:
        return None
    name = nodes.label(host)
    if host.is_alive_here:
        return Obstacle(f"its processes on {name} still run; see `dstui stop`", thresholds.OLD_RANKS_PATIENCE)
    if is_local(recording) or host.watch.pausing or (recording.started.relayed and _has_ranks(recording)):
        return None
    text = f"{name} has fallen silent, so dstui cannot show that its ranks are gone"
    return Obstacle(text, thresholds.UNREACHABLE_PATIENCE)


def _has_ranks(recording: Recording) -> bool:
    return any(process.seen.role == "rank" for process in recording.processes)


def _linked(session: Session) -> list[Recording]:
    return [
        host.recording for host in session.other_hosts.sessions if host.recording and host.recording.started.relayed
    ]


def _on_the_linked_hosts(session: Session, plan: Plan) -> Obstacle | None:
    paths = (*(path for path, _ in plan.fix.files), *(view.folder for view in plan.fix.views))
    paths += (plan.checkpoint.path,) if plan.checkpoint else ()
    questions = {}
    for recording in _linked(session):
        assert session.attempt
        whole = read_recording(session.attempt.remote_host(recording.started.host).events) or recording
        questions[whole] = _with_processes(replace(_question(session, whole, plan), paths=paths), whole)
    for recording, found in _surveys(session, questions).items():
        host = recording.started.host
        if isinstance(found, Trouble):
            text = f"{host} cannot be looked at ({found.problem}), so dstui cannot show that it is ready"
            return Obstacle(text, thresholds.UNREACHABLE_PATIENCE if found.may_pass else 0)
        if obstacle := _obstacle(recording, plan, questions[recording], found):
            return replace(obstacle, text=f"on {host}, {obstacle.text}")
    return None


def _surveys(session: Session, questions: dict[Recording, Question]) -> dict[Recording, Survey | Trouble]:
    options = session.watch.spread.ssh_options if session.watch.spread else ()
    with ThreadPoolExecutor(_MOST_LOGINS) as pool:
        found = pool.map(lambda one: survey_over_ssh(one.started.host, options, questions[one]), questions)
        return dict(zip(questions, found, strict=True))


def _with_processes(question: Question, recording: Recording) -> Question:
    unfinished = tuple(process.seen.process for process in recording.unfinished)
    return replace(question, processes=unfinished, leftovers=recording.ended.leftovers if recording.ended else ())


def _question(session: Session, recording: Recording, plan: Plan) -> Question:
    cause = session.diagnose().cause
    port = recording.context.variables.get("MASTER_PORT", "")
    has_failed_here = cause == "gpu_hardware" and bool(recording.processes) and not _starts_others(session, recording)
    return Question(
        port=int(port) if port.isdecimal() and not plan.safe_fix else None,
        folders=_folders(session, plan.checkpoint) if cause == "disk_full" else (),
        gpus=has_failed_here or any(sample.gpus for sample in recording.samples),
    )


def _starts_others(session: Session, recording: Recording) -> bool:
    return recording is session.recording and bool(session.watch.spread or nodes.steps_in(recording))


def _obstacle(recording: Recording, plan: Plan, question: Question, found: Survey) -> Obstacle | None:
    if found.running:
        pids = ", ".join(map(str, found.running[:8]))
        return Obstacle(f"its processes {pids} still run", thresholds.OLD_RANKS_PATIENCE)
    if found.missing:
        text = f"{found.missing[0]} is missing: it must be on a file system that all hosts share"
        return Obstacle(text, thresholds.UNREACHABLE_PATIENCE)  # a file server may show it late
    checkpoint = plan.checkpoint
    for disk in found.disks:
        needed = checkpoint.size if checkpoint and disk.path == os.path.dirname(checkpoint.path) else 0
        if disk.free < needed + DISK_FULL:
            return Obstacle(f"the disk of {disk.path} is still full, with {words.size(disk.free)} free")
    if found.is_port_busy:
        return Obstacle(f"port {question.port} is still in use", thresholds.RESOURCES_PATIENCE)
    return _in_the_gpus(recording, found) if question.gpus else None


def _client_in(recording: Recording) -> str | None:
    for process in (*recording.processes, *recording.programs):
        if (client := client_in(process.seen.argv)) and client.job_outlives_it:
            return client.name
    return None


def _has_rebooted(recording: Recording) -> bool:
    last = recording.recorders[-1]
    return last.host == os.uname().nodename and last.machine.split()[:1] != procfs.machine().split()[:1]


def _folders(session: Session, checkpoint: CheckpointOnDisk | None) -> tuple[str, ...]:
    assert session.recording
    ending = session.verdict().ending
    folders = [disk.path for disk in ending.full_disks] if ending else []
    folders.append(session.recording.started.cwd)
    if checkpoint:
        folders.append(os.path.dirname(checkpoint.path))
    return tuple(dict.fromkeys(folders))


def _in_the_gpus(recording: Recording, found: Survey) -> Obstacle | None:
    if found.gpu_problem:
        return Obstacle(f"its GPUs cannot be read ({found.gpu_problem})")
    known = {gpu.index for sample in recording.samples for gpu in sample.gpus}
    now = {gpu.index: gpu for gpu in found.gpus}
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
    if gpu.problem == "faulty":
        return f"answers with an error ({gpu.fault})"
    if gpu.remap_failed:
        return "has faulty memory that could not be remapped"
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
