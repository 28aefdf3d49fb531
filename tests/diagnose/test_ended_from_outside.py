"""Ranks that a signal from outside has ended, in simulated recordings."""

import pytest

from tests.diagnose.test_gpu_faults import opened, started


@pytest.mark.parametrize(("first", "begins"), [(1, "Rank 1 was ended"), (None, "Ranks 0 and 1 were ended")])
def test_they_are_named(lab, first, begins):
    started(lab, ranks=2).end(first, status=-15)
    summary = opened(lab).diagnose().summary
    assert summary.startswith(begins), summary
