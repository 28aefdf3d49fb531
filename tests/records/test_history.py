from dstui.records.history import BUCKETS, History


def test_weeks_of_samples_stay_small_and_keep_their_peak_and_gaps():
    history = History(origin=0)
    for second in [*range(0, 500_000, 50), *range(1_000_000, 2_000_000, 50)]:
        history.add(second, 99 if second == 1_500_000 else 1)
    assert len(history.highs) <= BUCKETS
    assert history.peak() == 99
    assert None in history.highs
