import pytest

from dstui.common.causes import CAUSE_IDS
from dstui.probes.gauges import PROBES
from dstui.records.events import Exited, Placed, ProcessId, Sample, Started, Usage, with_usages
from dstui.records.gauges import GAUGES
from dstui.records.recording import Recording
from dstui.rundir import codec


def test_each_row_has_a_probe_and_a_real_cause():
    assert sorted(gauge.name for gauge in GAUGES) == sorted(PROBES)
    assert {gauge.cause for gauge in GAUGES} <= {None, *CAUSE_IDS}


@pytest.mark.parametrize("event", [Sample(1.0), Exited(1.0, 5)])
def test_any_gauge_is_stored_and_the_first_two_keep_their_fields(event):
    usages = {"shm": Usage(1, 9, 2), "memory": Usage(3, 9, 4), "swap": Usage(5, 9, 6)}
    stored = codec.decode(codec.encode(with_usages(event, usages)))
    assert {name: stored.usage(name) for name in usages} == usages
    assert (stored.shm, stored.memory, stored.usage("unknown")) == (usages["shm"], usages["memory"], None)


def test_the_hosts_shm_is_no_peak_of_a_job_that_mounts_its_own():
    recording = Recording(Started(0, "node", "machine", ProcessId(1, 1), 0, "/"))
    for event in (Sample(1, Usage(900, 5000, 900)), Placed(2, "host", own_shm=True), Sample(3, Usage(20, 64, 30))):
        recording.apply(event)
    assert recording.histories["shm"].peak() == 30
