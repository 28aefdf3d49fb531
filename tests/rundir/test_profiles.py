from dataclasses import replace

import pytest

from dstui.common.clues import Frame
from dstui.records.diagnosis import SPEED, EvidenceLine, Fix, Rerun
from dstui.records.profile import HostSamples, Profile, RankSamples, RankShares, Share, Stacks
from dstui.rundir import requests
from dstui.rundir.profile_files import profile_files
from dstui.rundir.profiles import MOST_KEPT, keep_profile, last_profile
from dstui.rundir.run_directory import Attempt

FIX = Fix("Use 4 workers", "It has none.", "python train.py --workers 4", SPEED, ("+ --workers 4",))
PROFILE = Profile(
    1_700_000_000,
    20,
    "The ranks wait for data.",
    "data",
    (0,),
    (EvidenceLine("It is in load.", "train.py", 7, "x = load()"),),
    (FIX,),
    ("A note.",),
    (RankShares(0, "node-0", 200, (Share("data", 0.7, 0.06),), 0.3),),
)
SAMPLES = HostSamples("node-1", 1, 2, (RankSamples(1, 77, Stacks(((0,),), (0, 0))),), (Frame("train.py", 3, "step"),))


def test_the_latest_are_kept_and_read_back_without_a_rerun(tmp_path):
    attempt = Attempt(tmp_path)
    for earlier in range(MOST_KEPT + 5, -1, -1):
        fixes = (replace(FIX, rerun=Rerun(("python",))),)
        keep_profile(attempt, replace(PROFILE, time=PROFILE.time - earlier, fixes=fixes))
    assert len(list(tmp_path.iterdir())) == MOST_KEPT
    assert last_profile([attempt]) == PROFILE


@pytest.mark.parametrize("damage", [lambda text: text[:40], lambda text: text.replace("speed", "odd"), lambda _: "[]"])
def test_a_damaged_profile_is_passed_over(tmp_path, damage):
    attempt = Attempt(tmp_path)
    keep_profile(attempt, PROFILE)
    keep_profile(attempt, replace(PROFILE, time=PROFILE.time + 1))
    latest = profile_files([attempt])[0]
    latest.write_text(damage(latest.read_text()))
    assert last_profile([attempt]) == PROFILE


@pytest.mark.parametrize(
    ("answer", "is_used"), [(replace(SAMPLES, began=9), True), (replace(SAMPLES, frames=()), False), (SAMPLES, False)]
)
def test_only_a_new_and_whole_answer_counts(tmp_path, answer, is_used):
    attempt = Attempt(tmp_path)
    requests.answer_with_samples(attempt, SAMPLES)
    with requests.SampleRequests([attempt], 2) as asked:
        assert requests.take(attempt) == {requests.SAMPLES: 2}
        requests.answer_with_samples(attempt, answer)
        assert asked.wait(lambda: False) == ({attempt: answer} if is_used else {})


def test_a_request_that_an_older_dstui_never_takes_is_withdrawn(tmp_path, monkeypatch):
    monkeypatch.setattr(requests, "_PATIENCE", 0)
    with requests.SampleRequests([Attempt(tmp_path)], 0.01) as asked:
        assert asked.wait(lambda: True) == {}
    assert not list(tmp_path.iterdir())
