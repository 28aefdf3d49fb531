"""These are 5 s of the jobs of tests/profiled, on two cores that other work shared. Their paths are replaced."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from dstui.job.config import JobConfig
from dstui.profiling.explain import explain_profile
from dstui.records.profile import HostSamples
from dstui.report.as_text import to_text
from dstui.report.profile import profile_record, whole
from dstui.rundir.codec import read_record

SAMPLES = Path(__file__).with_name("samples")


def samples(name):
    return read_record(SAMPLES / f"{name}.json", HostSamples)


@pytest.mark.parametrize(
    ("name", "bottleneck", "ranks", "words", "timed"),
    [
        ("plain-computing-rank", "straggler", (1,), "in rescale_targets, slowed.py:43. Rank 0 waits in all_", None),
        ("plain-healthy-tiny-zero3", None, (), "Nothing stands out", None),
        ("plain-large-collectives", "communication", (0, 1), "all_reduce from main, slowed.py:81", 0.92),
        ("plain-one-core", "cpu", (0, 1), "2 ranks share 1 core", None),
        ("plain-saves", "saving", (0, 1), "save_checkpoint", 0.43),
        ("plain-slow-data-on-one-rank", "data", (1,), "decode_row, slowed.py:29. Rank 0 waits", 0.53),
        ("plain-slow-generator", "data", (0, 1), "endless, slowed.py:35", 0.37),
        ("trainer-evaluations", "evaluation", (0, 1), "_evaluate", 0.39),
        ("trainer-healthy", None, (), "Nothing stands out", None),
        ("trainer-saves", "saving", (0, 1), "_save_checkpoint", 0.65),
        ("trainer-sleeping-rank", "straggler", (1,), "rescale_targets, slowed_trainer.py:24", None),
        ("trainer-slow-data", "data", (0, 1), "Rows.__getitem__, slowed_trainer.py:17", 0.51),
    ],
)
def test_the_planted_fault_is_named(name, bottleneck, ranks, words, timed):
    profile = explain_profile([samples(name)], JobConfig(world_size=2))
    assert (profile.bottleneck, profile.ranks) == (bottleneck, ranks)
    assert words in to_text(whole(profile)).splitlines()[0]
    assert bool(profile.fixes) == bool(bottleneck)
    shares = json.loads(json.dumps(profile_record(profile)))["shares"]["1"]
    assert sum(shares.values()) == pytest.approx(1, abs=0.01)
    assert timed is None or shares[bottleneck] == pytest.approx(timed, abs=0.105)


def test_a_straggler_is_found_on_another_host():
    both = samples("trainer-sleeping-rank")
    hosts = [replace(both, host=f"node-{rank.rank}", ranks=(rank,)) for rank in both.ranks]
    profile = explain_profile(hosts, JobConfig(world_size=2))
    assert (profile.bottleneck, profile.ranks, profile.shares[1].host) == ("straggler", (1,), "node-1")


def test_ranks_that_wait_for_an_unseen_one_are_not_blamed():
    profile = explain_profile([samples("plain-large-collectives")], JobConfig(world_size=4))
    assert profile.bottleneck is None and "2 of the job's 4 ranks" in profile.notes[-1]
