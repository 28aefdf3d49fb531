"""What this machine's readings say about a job behind docker or ssh, in simulated recordings."""

import pytest

from dstui.records import events
from tests.diagnose.test_gpu_faults import LAUNCH_FAILURE, opened, without_ranks
from tests.support import logs


def ends(job, status):
    job.events.write(events.Exited(job.time + 1, 3999, status, oom_counters=("machine", "cgroup")))
    job.journal.close()
    job.events.write(events.Ended(job.time + 1))


@pytest.mark.parametrize(
    ("client", "counter_rises", "confidence"),
    [
        ("docker run -m 3g image", True, "likely"),
        ("docker run -m 3g image", False, "possible"),
        ("docker --context box run -m 3g image", True, "possible"),
        ("kubectl exec pod --", False, "possible"),
        ("ssh box", False, "likely"),  # as for any SIGKILL that nothing explains
    ],
)
def test_status_137_alone_may_be_a_stopped_container(lab, monkeypatch, client, counter_rises, confidence):
    job = without_ranks(lab, monkeypatch, f"{client} python train.py").train(5)
    if counter_rises:
        job.events.write(events.OomKill(job.time, "machine", 1))
    ends(job, 137)
    found = opened(lab).diagnose()
    assert (found.cause, found.confidence) == ("host_oom", confidence)
    assert ("somebody stopped it" in found.summary) == (confidence == "possible")
    assert found.fixes[0].title.startswith("Confirm it") == (confidence == "possible")


def test_a_launcher_that_reports_the_kill_was_not_stopped(lab, monkeypatch):
    job = without_ranks(lab, monkeypatch, "docker run image deepspeed train.py").train(5)
    job.print(logs.kills(-9))
    ends(job, 247)
    found = opened(lab).diagnose()
    assert (found.cause, found.confidence) == ("host_oom", "likely")


@pytest.mark.parametrize(("client", "is_amds"), [("docker run image", True), ("ssh box", False)])
def test_this_machines_vendor_is_not_that_of_another(lab, monkeypatch, client, is_amds):
    job = without_ranks(lab, monkeypatch, f"{client} python train.py").train(5)
    job.journal.write(events.Sample(job.time + 0.5, gpus=(events.Gpu(0),), gpu_vendor="amd"))
    job.print(logs.traceback(LAUNCH_FAILURE))
    ends(job, 1)
    assert ("AMD_SERIALIZE_KERNEL" in str(opened(lab).diagnose().fixes)) == is_amds


@pytest.mark.parametrize(
    ("client", "status", "outcome"),
    [
        ("sbatch", 0, "incomplete"),
        ("sbatch", 1, "failed"),
        ("docker run -d image", 0, "incomplete"),
        ("docker run image", 0, "succeeded"),
    ],
)
def test_a_job_that_was_only_handed_over_has_not_succeeded(lab, monkeypatch, client, status, outcome):
    ends(without_ranks(lab, monkeypatch, f"{client} train.sh"), status)
    assert opened(lab).diagnose().outcome == outcome
