"""This module profiles a job by a pid. It starts no recorder, and makes no run directory."""

import os
import socket
import time
from dataclasses import replace

from dstui.common.errors import InputError
from dstui.common.frozen import frozen
from dstui.control.host_sampling import sample_host
from dstui.control.profiling import explained
from dstui.diagnose.choose.on_host import host_verdict
from dstui.diagnose.evidence import HostEvidence
from dstui.job.command_lines import is_python, script_in
from dstui.job.config import JobConfig
from dstui.probes import procfs, roles
from dstui.profiling.hindrances import Circumstances
from dstui.recorder import membership
from dstui.recorder.context import Contexts, settings_in
from dstui.recorder.tree import Tree
from dstui.records.events import ProcessId, Seen, Started
from dstui.records.profile import Profile
from dstui.records.recording import Recording
from dstui.session.fix_files import fix_folder
from dstui.session.job_reading import read_job
from dstui.views.rank_rows import live_ranks

_MOST_SCANS = 8  # spawned ranks are told from a pool's workers only after some looks
_SCANS_APART = 0.3  # seconds


@frozen
class FoundJob:
    ranks: tuple[tuple[int | None, int], ...]  # each with its pid
    job: JobConfig
    problems: tuple[str, ...] = ()


def find_job(pid: int) -> FoundJob:
    """The pid is a launcher's, a wrapper's, a rank's or a single process's. It raises InputError for any other."""
    if guarded := _guarded_ranks(pid):
        why = "The ranks' variables cannot be read, so they are numbered from 0 in the order of their start."
        return FoundJob(tuple((None, one) for one in guarded), JobConfig(), (why,))
    root = membership.root_of(pid)
    recording = _recording_of(root)
    if not (ranks := _ranks_in(recording, root)):
        if any(roles.is_launcher(process.pid) for process in recording.unfinished):
            raise InputError(f"the launcher at process {pid} has no ranks on this host now")
        raise InputError(f"process {pid} is no training job: it runs no Python script, and has started none")
    evidence = HostEvidence((), recording, alive=True)
    return FoundJob(ranks, read_job(host_verdict(evidence).launch, evidence, (), fix_folder(None)))


def profile_found(found: FoundJob, seconds: float) -> Profile:
    samples = sample_host(found.ranks, seconds)
    circumstances = Circumstances(found.job, variables=settings_in(procfs.environment(found.ranks[0][1])))
    return explained([replace(samples, problems=samples.problems + found.problems)], circumstances)


def _guarded_ranks(pid: int) -> list[int]:
    """Without the right to trace a process, its program and variables may be hidden too, while its times are not."""
    argv = procfs.argv(pid)
    if not argv or not (is_python(argv[0]) or (os.path.basename(argv[0]) in roles.SHELLS and script_in(argv))):
        return []
    ranks = roles.ranks_by_command(pid)
    return [] if any(map(roles.program, ranks)) else ranks


def _recording_of(root: ProcessId) -> Recording:
    """It holds in memory what a recorder would write on attaching."""
    folder = procfs.link(f"/proc/{root.pid}/cwd") or "/"
    own = procfs.identify(os.getpid())
    recording = Recording(Started(time.time(), socket.gethostname(), procfs.machine(), own, 0, folder))
    contexts = Contexts(recording.apply)

    def note(seen: Seen) -> None:
        recording.apply(seen)
        contexts.note(seen)

    tree = Tree(note, helpers=[own])
    if process := procfs.stat(root.pid):
        tree.follow(process, "job")
    for _ in range(_MOST_SCANS):
        tree.scan()
        if tree.has_seen_ranks or len(tree.processes) < 3:
            break
        time.sleep(_SCANS_APART)
    return recording


def _ranks_in(recording: Recording, root: ProcessId) -> tuple[tuple[int | None, int], ...]:
    if any(process.seen.role == "rank" for process in recording.processes):
        return live_ranks(recording)
    single = roles.single_trainer(root.pid)
    return ((None, single),) if single else ()
