"""A recording that stops at its memory limit, as when Kubernetes kills a whole container."""

import shutil
import time
from dataclasses import replace

import pytest

from dstui.common.words import MIB
from dstui.records import events
from dstui.records.watch import Accounted
from dstui.rundir.event_file import append_event, read_recording
from dstui.session.session import Session
from dstui.views.take_snapshot import take_snapshot
from dstui.watcher.container_watch import ContainerWatch
from dstui.watcher.warning_board import WarningBoard
from tests.support.simulation import BEGAN, Simulation, simulated_hosts

POD = events.Placed(0, "kubernetes", cgroup="/sys/fs/cgroup", oom_group=True)


@pytest.fixture(autouse=True)
def nothing_to_stop(lab):
    yield
    shutil.rmtree(lab.run_dir)


def filled(host, *used, **placed):
    """Its last samples have these MiB of 1000."""
    host.events.write(replace(POD, time=host.time, **placed))
    for mib in used:
        host.time += 1
        host.journal.write(events.Sample(host.time, memory=events.Usage(mib * MIB, 1000 * MIB, mib * MIB)))
    return host


def pod(lab, name="trainer-0", **options):
    return Simulation(lab.run_dir, 2, 0, name, machine="gone", clock_error=0.005, **options).train(10)


def diagnosis(lab):
    session = Session.open([lab.run_dir], keep_lines=True)
    session.poll()
    assert take_snapshot(session).diagnosis == session.diagnose()
    return session.diagnose()


def test_it_names_the_limit_and_the_pod(lab):
    filled(pod(lab), 940, 960)
    found = diagnosis(lab)
    assert (found.outcome, found.cause, found.confidence, found.step) == ("failed", "host_oom", "likely", 10)
    assert "(1000 MiB limit): the whole container ended at 08:00:12, step 10" in found.summary
    assert [fix.command for fix in found.fixes[:2]] == [
        "resources: {limits: {memory: 2Gi}}",
        "kubectl describe pod trainer-0",
    ]
    assert "memory.oom.group" in found.evidence[-1].note
    assert lab.dstui("report", lab.run_dir, "-o", "report.html").stderr.count("Traceback") == 0
    assert "the whole container ended" in lab.read("report.html")


@pytest.mark.parametrize(
    ("used", "placed", "confidence"),
    [
        ((500, 700), {}, "likely"),  # it would reach the limit before the next sample but one
        ((950, 950), {"oom_group": None}, "likely"),
        ((950, 950), {"oom_group": False}, "possible"),
        ((950, 950), {"cgroup": None}, "likely"),  # a pod without a limit fills its node
        ((1400, 1450), {"soft_limit": True, "hard_limit": 1500 * MIB}, "likely"),
        ((700, 710), {}, None),
        ((990, 400), {}, None),
        ((950, 950), {"cgroup": None, "oom_group": False}, None),
        ((950, 950), {"recorder_outside": True}, None),
        ((1010, 1010), {"soft_limit": True}, None),
        ((1010, 1010), {"soft_limit": True, "hard_limit": 4000 * MIB}, None),
    ],
)
def test_only_a_limit_that_would_kill_the_recorder_counts(lab, used, placed, confidence):
    filled(pod(lab), *used, **placed)
    found = diagnosis(lab)
    if confidence:
        assert (found.cause, found.confidence) == ("host_oom", confidence)
    else:
        assert found.outcome == "incomplete"


def test_a_job_that_still_runs_at_its_limit_has_not_failed(lab):
    filled(pod(lab, began=time.time() - 15, seal=None), 980, 990)
    assert diagnosis(lab).outcome == "running"


def test_a_job_that_printed_on_has_only_lost_its_recorder(lab):
    host = filled(pod(lab), 980, 990)
    with host.attempt.console.open("a") as console:
        console.writelines(f"step {step}/900 loss 1.0 lr 2e-05\n" for step in range(11, 400))
    assert diagnosis(lab).outcome == "incomplete"


def test_slurms_account_outweighs_it(lab):
    host = filled(pod(lab), 980, 990, environment="slurm")
    append_event(host.attempt.watch, Accounted(host.time, "7", "PREEMPTED", BEGAN, host.time + 20))
    assert diagnosis(lab).cause == "scheduler_kill"


@pytest.mark.parametrize("others_notice", [True, False])
def test_among_several_pods_the_full_one_is_named(lab, others_notice):
    first, second = (host.train(20, printing=not host.first_rank) for host in simulated_hosts(lab.run_dir, 2, 2))
    filled(second, 950, 980)
    first.train(2)
    if others_notice:
        first.lose_peer()
    found = diagnosis(lab)
    assert (found.cause, found.confidence, found.hosts) == ("host_oom", "likely", ("node-1",))
    assert found.fixes[1].command == "kubectl describe pod node-1"


@pytest.mark.parametrize(
    ("before", "now", "used", "began", "is_told"),
    [
        ("trainer-0", "trainer-0", 990, 60, True),
        ("trainer-x7k2p", "trainer-9zq4d", 990, 60, True),
        ("trainer-0", "trainer-0", 500, 60, False),
        ("trainer-0", "trainer-1", 990, 60, False),
        ("trainer-x7k2p", "trainer-9zq4d", 990, 5, False),  # they ran side by side
    ],
)
def test_the_next_attempt_warns_of_it(lab, before, now, used, began, is_told):
    filled(pod(lab, before), used, used)
    attempt, written = pod(lab, now, began=BEGAN + began).attempt, []
    ContainerWatch(WarningBoard(written.append), attempt, read_recording(attempt.events)).look()
    expected = [("killed_before", f"kubectl describe pod {before}")] if is_told else []
    assert [(warning.kind, warning.command) for warning in written] == expected


@pytest.mark.parametrize(
    ("used", "is_soft", "kinds"),
    [((1001, 1002, 1003), True, ["memory_high"]), ((900, 1002, 1003), True, []), ((1000, 1000, 1000), False, [])],
)
def test_a_job_that_stays_above_memory_high_is_warned_of(lab, used, is_soft, kinds):
    attempt, written = filled(pod(lab), *used, soft_limit=is_soft).attempt, []
    ContainerWatch(WarningBoard(written.append), attempt, read_recording(attempt.events)).look()
    assert [warning.kind for warning in written] == kinds


@pytest.mark.parametrize(
    "message",
    [
        'Usage of EmptyDir volume "scratch" exceeds the limit "20Gi".',
        "Pod ephemeral local storage usage exceeds the total limit of containers 10Gi.",
        "Pod ephemeral local storage usage exceeds its limit.",
        "The node had condition: [DiskPressure].",
    ],
)
def test_an_evicted_pod_has_no_disk_left_to_look_at(lab, message):
    lab.write("run/pod.log", f"Reason:   Evicted\nMessage:  {message}\n")
    found = diagnosis(lab)
    (fix,) = found.fixes
    assert found.cause == "disk_full" and "persistent volume" in fix.title
