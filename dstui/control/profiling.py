"""This module profiles a recorded job that runs on this host."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from dstui.common.errors import InputError
from dstui.probes import procfs
from dstui.probes.sampling import sample_ranks
from dstui.profiling.explain import explain_profile
from dstui.recorder.gpu_sampler import GpuSampler
from dstui.records.profile import HostSamples, Profile
from dstui.rundir.liveness import is_local, is_over
from dstui.session.fix_files import with_files_written
from dstui.session.session import Session
from dstui.views.rank_rows import live_ranks


def profile_job(session: Session, seconds: float) -> Profile:
    """The session must have been polled. It raises InputError for a job that cannot be sampled."""
    recording = session.recording
    if not recording or is_over(recording):
        raise InputError("the job has ended, and only a running one can be profiled: `dstui diagnose` says how it did")
    if not is_local(recording):
        raise InputError(f"the job runs on {recording.started.host}: run `dstui profile` there")
    alive = {process.pid for process in recording.unfinished if procfs.alive(process.seen.process)}
    ranks = [(rank, pid) for rank, pid in live_ranks(recording) if pid in alive]
    if not ranks:
        raise InputError("no rank of the job runs now: it is starting or ending")
    profile = explain_profile([sample_host(ranks, seconds)], session.job())
    return replace(profile, fixes=with_files_written(profile.fixes))


def sample_host(
    ranks: Sequence[tuple[int | None, int]], seconds: float, goes_on: Callable[[], bool] = lambda: True
) -> HostSamples:
    """It reads the GPUs beside the ranks, in a process of their own."""
    gpus = GpuSampler()
    try:
        return sample_ranks(ranks, seconds, lambda: gpus.read().gpus, goes_on)
    finally:
        gpus.close()
