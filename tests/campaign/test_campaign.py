"""A few trials of the campaign. `make campaign` runs hundreds."""

import pytest

from tests.campaign.trial import Trial, make_plan


@pytest.mark.slow
@pytest.mark.parametrize("number", range(3))
def test_strikes_on_dstui_leave_the_job_its_status_and_its_verdict(tmp_path, number):
    assert Trial(tmp_path, make_plan("ci", number)).run() == []
