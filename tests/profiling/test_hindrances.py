from dataclasses import replace

import pytest

from dstui.common.words import GIB, MIB
from dstui.job.config import JobConfig
from dstui.profiling.hindrances import Circumstances, LogParts, with_hindrances
from dstui.records.diagnosis import EvidenceLine, Fix
from dstui.records.events import PortSeen
from dstui.records.machine import Machine, Paging, Port, Throttle
from dstui.records.profile import HostSamples, Profile, RankSamples

CALM = Profile(0, 20, "Nothing stands out.")
UP, DOWN = Port(PortSeen(9000, "mlx5_0:1", True, 3)), Port(PortSeen(9000, "mlx5_1:1", False, 0))
HEALTHY = Machine((UP, DOWN), has_verbs=True, swapped_in=0)
SOCKETS = "n0:41:52 [0] NCCL INFO Using network Socket\n"
FLUSH = "[WARNING] [stage3.py:3292:step] 1 pytorch allocator cache flushes since last step. this happens when\n"


def judged(hosts=2, start="", recent="", variables=None, profile=CALM, **machine):
    """The last host has what differs from a healthy one."""
    machines = [HEALTHY] * (hosts - 1) + [replace(HEALTHY, **machine)]
    samples = [
        HostSamples(f"node-{n}", 0, 20, (RankSamples(n, 70 + n, uses_gpu=True, gpu=2),), machine=one)
        for n, one in enumerate(machines)
    ]
    around = Circumstances(JobConfig(), (LogParts("train.log", start, recent),), variables or {})
    return with_hindrances(profile, samples, around)


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"hosts": 1, "start": SOCKETS, "variables": {"NCCL_IB_DISABLE": "1", "NCCL_IB_HCA": "mlx5_1"}},
        {"start": SOCKETS, "ports": (DOWN,)},
        {"start": SOCKETS, "ports": (Port(replace(UP.latest, is_roce=True)),)},
        {"start": SOCKETS + SOCKETS.replace("Socket", "IB"), "variables": {"NCCL_IB_DISABLE": "1"}},
        {"variables": {"NCCL_IB_HCA": "mlx5"}},
        {"variables": {"NCCL_IB_HCA": "^mlx5_2,mlx5_1"}},
        {"throttles": (Throttle(2, ("heat",), 0.05), Throttle(5, ("heat",), 1))},
        {"start": FLUSH * 40, "recent": FLUSH * 2},
        {"swapped_in": 0, "paging": (Paging(71, GIB, 900),)},
        {"swapped_in": 50 * MIB, "paging": (Paging(71, 0, 900),)},
        {"swapped_in": 50 * MIB, "paging": (Paging(71, GIB, 0),)},
    ],
)
def test_what_does_not_slow_this_job_is_no_finding(case):
    assert judged(**case) == CALM


@pytest.mark.parametrize(
    ("case", "fix"),
    [
        ({"variables": {"NCCL_IB_DISABLE": "1"}}, "export NCCL_IB_DISABLE=0"),
        ({"variables": {"NCCL_NET": "Socket"}}, "export NCCL_NET=IB"),
        ({"start": SOCKETS, "has_verbs": False}, "docker run --device=/dev/infiniband"),
        ({"start": "NCCL INFO Failed to open libibverbs.so[.1]\n" + SOCKETS}, "apt install libibverbs1"),
        ({"start": SOCKETS}, "ibv_devinfo"),
    ],
)
def test_sockets_get_the_fix_for_their_reason(case, fix):
    profile = judged(**case)
    assert profile.summary == "NCCL runs over sockets, although InfiniBand is there."
    assert profile.fixes[0].command.startswith(fix)


@pytest.mark.parametrize(
    ("case", "headline", "evidence"),
    [
        (
            {"ports": (replace(DOWN, falls=1, fell_at=1800),)},
            "The InfiniBand link mlx5_1:1 on node-1 is down.",
            "120 min",
        ),
        ({"ports": (replace(UP, falls=4, fell_at=8990),)}, "went down, and is up again.", "4 times"),
        ({"variables": {"NCCL_IB_HCA": "=mlx5_0,mlx5_1"}}, "mlx5_1:1 on node-0 is down.", "NCCL_IB_HCA names it"),
        (
            {"throttles": (Throttle(2, ("heat",), 0.9, 91),)},
            "GPU 2 on node-1 is slowed by heat.",
            "91°C. It serves rank 1",
        ),
        ({"recent": FLUSH * 12}, "keeps flushing its cache.", "12 steps of the last 5 min"),
        (
            {"swapped_in": 50 * MIB, "paging": (Paging(71, GIB, 900),)},
            "swapping on node-1.",
            "1.0 GiB of the memory of rank 1",
        ),
    ],
)
def test_a_finding_leads_when_nothing_else_stands_out(case, headline, evidence):
    profile = judged(**case)
    assert profile.summary.endswith(headline) and evidence in profile.evidence[0].note
    assert profile.fixes and profile.bottleneck is None
    assert profile.evidence[-1].note == "Apart from that: Nothing stands out."


@pytest.mark.parametrize(
    "case",
    [{"ports": (replace(UP, falls=1, fell_at=100),)}, {"hosts": 1, "ports": (replace(DOWN, falls=1, fell_at=100),)}],
)
def test_a_link_that_fell_long_ago_or_is_not_needed_is_only_evidence(case):
    profile = judged(**case)
    assert profile.summary == CALM.summary
    assert profile.evidence[0].note.startswith("The InfiniBand link")


def test_a_bottleneck_keeps_the_headline_and_the_first_fix():
    data = Profile(
        0, 20, "The ranks wait for data.", "data", (), (EvidenceLine("It loads."),), (Fix("More workers", ""),)
    )
    profile = judged(profile=data, start=SOCKETS)
    assert (profile.summary, profile.evidence[0], profile.fixes[0]) == (data.summary, *data.evidence, *data.fixes)
    assert profile.evidence[1].note.startswith("NCCL runs over sockets") and len(profile.fixes) == 2
