"""A few trials of the campaign. `make campaign` runs hundreds."""

import pytest

from tests.campaign.resume_trial import ResumeTrial
from tests.campaign.trial import Trial, make_plan


@pytest.mark.slow
@pytest.mark.parametrize("number", range(3))
def test_strikes_on_dstui_leave_the_job_its_status_and_its_verdict(tmp_path, number):
    assert Trial(tmp_path, make_plan("ci", number)).run() == []


@pytest.mark.slow
@pytest.mark.long
def test_a_watcher_that_is_killed_in_the_pause_is_followed_by_a_reason(tmp_path):
    strike = {"after": "ended", "attempt": 1, "delay": 6, "target": "watcher", "stopped_for": None}
    trial = ResumeTrial(tmp_path, {"ranks": 0, "faults": {"15": "linger"}, "strikes": [strike]})
    assert trial.run() == []
    assert "environment was lost" in " ".join(trial.lab.diagnosis()["notes"])


@pytest.mark.slow
@pytest.mark.long
def test_a_resume_waits_for_a_fork_of_a_job_without_a_launcher(tmp_path):
    assert ResumeTrial(tmp_path, {"ranks": 0, "faults": {"15": "linger"}, "strikes": []}).run() == []
