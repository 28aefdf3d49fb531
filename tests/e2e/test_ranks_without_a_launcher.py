"""Ranks that a program starts by itself are found, named and ended, and nothing else is."""

import os
import shlex
import shutil
import signal
import sys

import pytest

from dstui.probes import procfs
from dstui.probes.stacks import take_stacks
from dstui.recorder.membership import root_of
from dstui.recorder.tree import Tree
from dstui.views.rank_rows import live_ranks
from tests.support.harness import DSTUI, JOBS, is_running, sh, wait_for
from tests.support.launchers import BIN, free_port

pytestmark = pytest.mark.slow

OWN, OTHER = "01000000", "02000000"
STARTS_A_CHILD = """
import multiprocessing, os, pathlib, sys, time
def work(thread_name):
    pathlib.Path("/proc/self/comm").write_text(thread_name)
    pathlib.Path("pid-0").write_text(str(os.getpid()))
    time.sleep(60)
if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=work, args=sys.argv[1:]).start()
"""


def python(script, *arguments):
    return [sys.executable, str(JOBS / script), *map(str, arguments)]


def ranks(lab, count):
    """Returns the live ranks with their pids, once there are so many."""
    return wait_for(lambda: (one := lab.recording()) and len(found := live_ranks(one)) == count and set(found), 20)


def verdict(lab, viewer):
    viewer.wait(60)
    lab.wait_for_end()
    return lab.diagnosis()


@pytest.fixture
def indexed(lab):
    lab.write("libtorch_cpu.so", "a stand-in")
    lab.write("torch/multiprocessing/spawn.py", "def _wrap(fn, i):\n    fn(i)\n")
    return lambda method, *arguments: python("indexed.py", method, *arguments)


def test_the_first_ranks_kill_of_the_others_is_not_the_cause(lab):
    viewer = lab.start(python("first_rank.py", 3, 1))
    assert ranks(lab, 3) == {(rank, lab.pid(rank)) for rank in range(3)}
    lab.order(2, "sys.exit(3)")
    found = verdict(lab, viewer)
    assert (found["cause"], found["ranks"], found["exit_code"]) == ("unknown", [2], 3)
    assert "SIGKILL" not in str(found)


def test_a_first_rank_below_a_wrapper_is_named_when_it_crashes(lab):
    viewer = lab.start(sh(f"{shlex.join(python('first_rank.py', 2, 1))}; exit 1"))
    ranks(lab, 2)
    lab.order(0, "segfault()")
    wait_for(lambda: not is_running(lab.pid(0)))
    lab.order(1, "sys.exit(1)")
    found = verdict(lab, viewer)
    assert (found["cause"], found["ranks"]) == ("native_crash", [0])
    assert "first_rank.py 2 1" in found["fixes"][0]["command"]


def test_the_second_nodes_ranks_are_numbered_after_the_firsts_when_attached_to_any_of_them(lab):
    lab.env["NODE_RANK"] = "1"
    lab.spawn(python("first_rank.py", 2, 2))
    lab.spawn([DSTUI, "--run-dir", "run", "--pid", str(lab.pid(1))])
    assert ranks(lab, 2) == {(2, lab.pid(0)), (3, lab.pid(1))}


@pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
def test_a_childs_index_is_its_rank_and_a_pool_has_no_ranks(lab, indexed, method):
    viewer = lab.start(indexed(method))
    assert ranks(lab, 2) == {(0, lab.pid(0)), (1, lab.pid(1))}
    lab.order(1, "segfault()")
    found = verdict(lab, viewer)
    assert (found["cause"], found["ranks"]) == ("native_crash", [1])
    assert found["fixes"][0]["command"].endswith(f"indexed.py {method}")
    assert [process.seen.role for process in lab.recording().processes].count("rank") == 2


@pytest.mark.parametrize(
    ("order", "outcome"),
    [
        ("end(children); sys.exit(0)", "succeeded"),
        ("children[0].kill(); children[0].join(); end(children); sys.exit(0)", "succeeded"),
        ("raise KeyError('label')", "failed"),
    ],
)
def test_children_that_their_parent_ends_are_not_blamed(lab, indexed, order, outcome):
    viewer = lab.start(indexed("spawn"))
    ranks(lab, 2)
    lab.order("parent", order)
    found = verdict(lab, viewer)
    assert (found["outcome"], found["ranks"], found["suspects"]) == (outcome, [], [])
    assert outcome == "succeeded" or found["summary"].startswith("The job raised KeyError")


def test_on_a_further_node_the_index_is_only_a_local_rank(lab, indexed):
    viewer = lab.start(indexed("spawn", "--node_rank", 1))
    assert ranks(lab, 2) == {(None, lab.pid(0)), (None, lab.pid(1))}
    lab.order(1, "segfault()")
    found = verdict(lab, viewer)
    assert found["ranks"] == []
    assert f"local rank 1, pid {lab.pid(1)}, whose global rank is not known" in found["summary"]


@pytest.fixture
def shared(lab):
    """The job's wrapper starts a cluster, which then serves another job too. It is the viewer."""
    viewer = lab.start(
        sh(f"{shlex.join(python('actors.py', 'start'))}; {shlex.join(python('actors.py', 'driver', OWN))}; exit")
    )
    lab.spawn(python("actors.py", "driver", OTHER))
    lab.pid(f"{OTHER}-0"), lab.pid(f"{OTHER}-1")
    assert ranks(lab, 2) == {(None, lab.pid(f"{OWN}-{number}")) for number in range(2)}
    yield viewer
    assert all(is_running(lab.pid(name)) for name in ("daemon", f"{OTHER}-0", f"{OTHER}-1", f"{OTHER}-2"))


def test_a_stop_spares_the_cluster_and_another_jobs_actors(lab, shared):
    assert lab.dstui("stop", lab.run_dir).returncode == 0
    assert verdict(lab, shared)["cause"] == "terminated"
    assert not is_running(lab.pid(f"{OWN}-0")) and not lab.recording().ended.leftovers
    lab.dstui("stop", lab.run_dir)


def test_a_forwarded_signal_spares_the_daemon_in_the_jobs_process_group(lab, shared):
    assert os.getpgid(lab.pid("daemon")) == lab.recording().job.pid
    shared.send_signal(signal.SIGTERM)
    assert verdict(lab, shared)["cause"] == "terminated"


def test_the_actor_that_died_is_named_by_its_title_and_pid(lab, shared):
    pid = lab.pid(f"{OWN}-1")
    lab.order(f"{OWN}-1", "segfault()")
    found = verdict(lab, shared)
    assert (found["cause"], found["ranks"]) == ("native_crash", [])
    assert f"the actor ray::Trainer, pid {pid}, whose global rank is not known" in found["summary"]


def test_actors_that_their_driver_ends_are_no_failure(lab, shared):
    assert {stack.title for stack in take_stacks(live_ranks(lab.recording()))} == {"ray::Trainer"}
    refused = lab.dstui("--pid", lab.pid("daemon"))
    assert refused.returncode == 2 and "give the driver's pid" in refused.stderr
    lab.order(f"driver-{OWN}", "")
    assert verdict(lab, shared)["outcome"] == "succeeded"


@pytest.mark.torch
@pytest.mark.usefixtures("torch_environment")
def test_a_real_spawned_rank_that_hangs_is_named_to_its_function(lab):
    shutil.copy(JOBS / "spawned.py", lab.folder)
    command = [str(BIN / "python"), "spawned.py", "spawn", f"file://{lab.folder}/meeting"]
    viewer = lab.spawn([DSTUI, "--run-dir", "run", "--hang-after", "3", "--on-hang", "stop", "--", *command])
    wait_for(lambda: lab.attempt() and "step 20 " in lab.read(lab.attempt().console), 200)
    lab.order(1, "time.sleep(200)")
    found = verdict(lab, viewer)
    assert found["ranks"] == [1]
    assert "rank 1 is in read_batch, spawned.py" in found["summary"]
    assert "rank 0 waits in all_reduce" in found["summary"]


@pytest.mark.torch
@pytest.mark.usefixtures("torch_environment")
def test_where_stacks_cannot_be_read_the_process_group_shows_the_real_ranks(lab, monkeypatch):
    monkeypatch.setattr("dstui.probes.stacks.find_py_spy", lambda: None)
    shutil.copy(JOBS / "spawned.py", lab.folder)
    job = lab.spawn([str(BIN / "python"), "spawned.py", "spawn", f"tcp://127.0.0.1:{free_port()}"])
    seen = []
    tree = Tree(seen.append, [])
    tree.add_roots([procfs.identify(job.pid)])
    expected = [(rank, lab.pid(rank), 2) for rank in range(2)]

    def has_found_both():
        tree.scan()
        return len(tree.pids("rank")) == 2

    wait_for(has_found_both, 20)
    assert [(one.rank, one.process.pid, one.world_size) for one in seen if one.role == "rank"] == expected


def test_the_screen_lists_the_ranks_of_a_job_that_is_attached_to_by_its_log(lab, indexed, terminal):
    job = lab.spawn(indexed("spawn"))
    pids = [str(lab.pid(rank)) for rank in range(2)]
    terminal.open([DSTUI, "--run-dir", "run", job.output])
    terminal.shows("2 of 2 running", *pids)
    lab.order(1, "segfault()")
    terminal.shows("FAILED", "Rank 1 died of SIGSEGV")


def test_a_hang_counts_although_all_steps_came_before_the_ranks_were_known(lab, indexed):
    steps = "for step in range(1, 6): print(f'step {step} loss 0.{step}'); time.sleep(0.02)"
    lab.order(0, f"{steps}\ntime.sleep(200)")
    viewer = lab.spawn([DSTUI, "--run-dir", "run", "--hang-after", "3", "--on-hang", "stop", "--", *indexed("spawn")])
    viewer.wait(25)
    assert lab.diagnosis()["summary"].startswith("The job hangs")


@pytest.mark.parametrize(("thread", "is_a_rank"), [("python", False), ("pt_gloo_runloop", True)])
def test_attaching_to_one_job_of_a_sweep_leaves_its_parent_out(lab, thread, is_a_rank):
    parent = lab.spawn([sys.executable, str(lab.write("parent.py", STARTS_A_CHILD)), thread])
    child = lab.pid(0)
    assert root_of(child).pid == (parent.pid if is_a_rank else child)
