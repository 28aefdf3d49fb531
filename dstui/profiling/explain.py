"""This module makes a profile from the samples of a job's hosts."""

from collections.abc import Sequence

from dstui.job.config import JobConfig
from dstui.profiling.ranks import ranks_of
from dstui.records.profile import HostSamples, Profile


def explain_profile(hosts: Sequence[HostSamples], job: JobConfig) -> Profile:
    """There must be a host, and ranks are numbered across all. The files that the fixes name are not written."""
    ranks = ranks_of(hosts, bool(job.offloads))
    return Profile(
        min(host.began for host in hosts),
        max(host.seconds for host in hosts),
        "This is where each rank's time goes.",
        notes=tuple(problem for host in hosts for problem in host.problems),
        shares=tuple(rank.as_shares() for rank in ranks),
    )
