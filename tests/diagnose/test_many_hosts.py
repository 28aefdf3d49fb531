"""One verdict from simulated hosts."""

import time

import pytest

from dstui.common.words import MIB
from dstui.records.events import Context
from dstui.records.watch import Accounted
from dstui.rundir.event_file import append_event
from dstui.session.session import Session
from dstui.views.take_snapshot import take_snapshot
from tests.support import logs
from tests.support.simulation import BEGAN, Simulation, simulated_hosts

TIMEOUT = "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 1800000ms for recv operation"


def opened(lab):
    session = Session.open([lab.run_dir], keep_lines=True)
    session.poll()
    return session


def verdict(lab):
    return opened(lab).diagnose()


def trained(lab, count=3, **options):
    return [host.train(20, printing=not host.first_rank) for host in simulated_hosts(lab.run_dir, count, 2, **options)]


def test_the_rank_the_host_the_gpu_and_that_hosts_gauges(lab):
    first, second, third = trained(lab)
    third.train(2, shm=64 * MIB, printing=False).end(1)
    for host in (first, second):
        host.train(2, printing=False).lose_peer()
    session = opened(lab)
    found, screen = session.diagnose(), take_snapshot(session)
    assert (found.cause, found.confidence, found.ranks, found.hosts) == ("shm_exhausted", "certain", (5,), ("node-2",))
    assert found.summary.startswith("node-2, GPU 1: ") and found.step == 20
    assert "Ranks 0-3 only lost or waited for a peer." in found.notes
    assert screen.gauges_title.startswith("node-2, held at the failure") and screen.gauges[1].fraction == 1
    assert [(host.name, host.mark) for host in screen.hosts] == [("node-2", "failed"), ("node-0", ""), ("node-1", "")]
    session.open_host("node-1")
    screen = take_snapshot(session)
    assert screen.gauges_title.startswith("node-1, ") and [row.rank for row in screen.ranks] == [2, 3]


@pytest.mark.parametrize(("clock_error", "is_tie"), [(0.005, False), (4.0, True), (None, True)])
def test_two_deaths_have_an_order_only_beyond_the_clocks_error(lab, clock_error, is_tie):
    first, second = trained(lab, 2, clock_error=clock_error)
    second.end(0, status=-11)
    first.train(3).end(1, status=-9)
    found = verdict(lab)
    assert ("It is a tie" in found.summary) == is_tie
    assert (found.ranks, [one.rank for one in found.suspects]) == (((), [1, 2]) if is_tie else ((2,), []))
    assert found.confidence == "possible" if is_tie else found.cause == "native_crash"


def test_a_clock_that_is_far_off_is_found_by_the_file_systems(lab):
    first = Simulation(lab.run_dir, 2, 2, "node-0", 0, 4, machine="a")
    second = Simulation(lab.run_dir, 2, 2, "node-1", 2, 4, began=BEGAN + 4000, machine="b")
    second.train(20).end(0, status=-11)
    first.train(28).end(1, status=-11)
    found = verdict(lab)
    assert found.ranks == (2,) and "differ by 4000.0 s" in found.evidence[-1].note


def test_the_one_rank_that_reports_no_timeout_is_the_late_one(lab):
    first, second = trained(lab, 2)
    first.lose_peer(TIMEOUT)
    second.time += 1
    second.print(logs.traceback(TIMEOUT, 2))
    second.end(0, status=1)
    found = verdict(lab)
    assert (found.cause, found.ranks, found.hosts) == ("collective_timeout", (3,), ("node-1",))


def test_a_kill_long_after_a_timeout_elsewhere_is_only_the_clean_up(lab):
    first, second = trained(lab, 2)
    first.lose_peer(TIMEOUT)
    second.train(35, printing=False).end(0, status=-9, others=-9)
    assert verdict(lab).cause == "collective_timeout"


def test_a_recorder_that_died_long_before_the_failure_is_not_its_cause(lab):
    first, _ = trained(lab, 2, began=time.time() - 900, seal=None)
    first.train(200).lose_peer()
    found = verdict(lab)
    assert (found.cause, found.hosts) == ("peer_lost", ()) and "fell silent" not in found.summary
    assert [warning.kind for warning in found.warnings] == ["silent:node-1"]


def test_a_silent_host_of_a_running_job_is_a_warning_and_comes_first(lab):
    first, second, _ = trained(lab, began=time.time() - 100, seal=None)
    for host in (first, second):
        host.train(80)
    session = opened(lab)
    assert session.diagnose().outcome == "running"
    odd = take_snapshot(session).hosts[0]
    assert odd.name == "node-2" and odd.state.startswith("silent since")


def test_an_earlier_job_in_the_directory_is_left_out(lab):
    first, second, third = trained(lab, seal=None)
    third.end(0, status=-11)
    first.lose_peer(), second.lose_peer()
    for number, name in enumerate(("node-0", "node-1", "node-7")):
        Simulation(lab.run_dir, 2, 2, name, 2 * number, 6, began=BEGAN + 60, seal=None).train(9).end(others=0)
    session = opened(lab)
    assert [host.name for host in session.hosts] == ["node-0", "node-1", "node-7"]
    assert session.diagnose().outcome == "succeeded"


def test_a_false_start_on_one_host_is_not_the_jobs_failure(lab):
    Simulation(lab.run_dir, 2, 2, "node-0", 0, 4, seal=None).train(90).end(others=0)
    Simulation(lab.run_dir, 2, 2, "node-1", 2, 4, began=BEGAN + 2, seal=None).end(0, status=2)
    Simulation(lab.run_dir, 2, 2, "node-1", 2, 4, began=BEGAN + 30, seal=None).train(60).end(others=0)
    session = opened(lab)
    assert len(session.hosts) == 2 and session.diagnose().outcome == "succeeded"


def test_jobs_of_one_host_each_are_not_taken_for_one(lab):
    Simulation(lab.folder / "a", 2, 2, "node-0").train(9).end(0)
    Simulation(lab.folder / "b", 2, 2, "node-1").train(9).end(others=0)
    done = lab.dstui("diagnose", "a", "b")
    assert done.returncode == 2 and "not those of one job" in done.stderr


@pytest.mark.parametrize(
    ("state", "later", "cause"),
    [
        ("PREEMPTED", 5, "scheduler_kill"),
        ("OUT_OF_MEMORY", 5, "host_oom"),
        ("TIMEOUT", 900, "terminated"),
        ("FAILED", 5, "terminated"),
    ],
)
def test_slurms_account_settles_a_bare_signal_of_its_time(lab, state, later, cause):
    job = Simulation(lab.run_dir, 2).train(20)
    job.events.write(Context(BEGAN, {"SLURM_JOB_ID": "7"}))
    append_event(job.end().attempt.watch, Accounted(BEGAN, "7", state, BEGAN, job.time + later))
    assert verdict(lab).cause == cause


def test_a_job_that_is_still_in_its_rendezvous_does_not_inherit_an_earlier_failure(lab):
    first, second = trained(lab, 2, seal=None, began=time.time() - 100)
    second.end(0, status=-11)
    first.lose_peer()
    Simulation(lab.run_dir, 0, 2, "node-5", began=time.time() - 5, seal=None, machine="new").train(4)
    assert verdict(lab).outcome == "running"


def test_a_traceback_that_a_silent_host_outlived_is_not_the_cause(lab):
    first, second = trained(lab, 2)
    second.print(logs.traceback("ConnectionError: the metrics server is down", 2))
    second.train(100, printing=False)
    first.train(101).lose_peer()
    assert "node-1 (ranks 2 and 3) fell silent" in verdict(lab).summary


def test_a_log_that_all_hosts_write_names_one_of_them(lab):
    for host in trained(lab, clock_error=None):
        host.print(logs.traceback(logs.CUDA_OOM, 5))
        host.end(1, status=1)
    found = verdict(lab)
    assert (found.cause, found.ranks, found.hosts) == ("gpu_oom", (5,), ("node-2",))


def test_a_file_server_with_a_wrong_clock_does_not_silence_the_hosts(lab):
    trained(lab, 2, began=time.time() - 20, seal=time.time_ns() - 200 * 10**9)
    assert verdict(lab).outcome == "running"


def test_the_same_exception_everywhere_blames_no_single_host(lab):
    for number, host in enumerate(trained(lab, 2)):
        host.train(1 + 3 * number, printing=False).print(logs.traceback("KeyError: 'labels'"))
        host.end(0, status=1)
    found = verdict(lab)
    assert (found.ranks, found.hosts) == ((0, 2), ("node-0", "node-1")) and not found.summary.startswith("node-")


def test_a_launch_command_is_one_nodes_and_is_not_offered_for_a_rerun(lab):
    first, second = trained(lab, 2)
    second.end(1, status=-11)
    first.lose_peer()
    fixes = verdict(lab).fixes
    assert not any(fix.rerun for fix in fixes) and "This is node-1's command" in fixes[0].detail


def test_slurm_is_asked_until_it_has_the_jobs_end(lab, monkeypatch):
    job = Simulation(lab.run_dir, 2).train(20)
    job.events.write(Context(BEGAN, {"SLURM_JOB_ID": "7"}))
    job.end(0, status=-9)
    answers = [Accounted(BEGAN, "7", "OUT_OF_MEMORY", BEGAN, ended) for ended in (None, job.time)]
    monkeypatch.setattr("dstui.probes.slurm.account_of", lambda *_: answers.pop(0))
    monkeypatch.setattr("dstui.session.slurm_lookup._PAUSE", 0)
    session = opened(lab)
    for _ in range(4):
        assert session.diagnose().confidence == "certain"
        session.poll()
    assert session.slurm.account.ended == job.time
