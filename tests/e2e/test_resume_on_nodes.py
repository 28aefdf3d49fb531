"""A job on two hosts is resumed as a whole, or not at all."""

from pathlib import Path

import pytest

from dstui.rundir.event_file import read_recording, read_watch
from tests.support.harness import DSTUI, wait_for
from tests.support.resuming import digests, notifications, saving_job, steps_of
from tests.support.resuming_on_nodes import attempt, both_fail, refusals, start, statuses

pytestmark = pytest.mark.slow


def test_each_node_resumes_its_own_command_and_one_tells_of_it(lab, cluster):
    both_fail(lab, 25)
    assert statuses(start(cluster)) == [0, 0]
    assert steps_of(attempt(lab, 0, 2))[0] == 21
    for host in range(2):
        command = read_recording(attempt(lab, host, 2).events).started.command
        assert f"NODE_RANK={host}" in command and command[-1].endswith("checkpoint-20")
    assert [bool(read_watch(attempt(lab, host, 2).watch).follows.spares) for host in range(2)] == [True, False]
    assert [one["event"] for one in notifications(lab)] == ["failure", "finish"]


@pytest.mark.long
def test_a_node_without_the_option_keeps_all_from_resuming(lab, cluster):
    both_fail(lab, 25)
    assert statuses(start(cluster, options=lambda host: ["--resume", "2"] * (1 - host))) == [1, 1]
    assert read_watch(attempt(lab, 0, 1).watch).declined.why == "node-1 was started without --resume"
    assert "dstui can start only one" in cluster.dstui(0, "resume", "run").stderr
    assert len(lab.read("starts").splitlines()) == 2


@pytest.mark.long
def test_a_node_that_cannot_see_the_checkpoint_keeps_all_from_resuming(lab, cluster):
    both_fail(lab, 25)
    cluster.hide(1, lab.folder / "out")
    assert statuses(start(cluster)) == [1, 1]
    first, second = refusals(lab)
    assert first == second and "checkpoint" in first and len(lab.read("starts").splitlines()) == 2


def test_a_stop_in_the_pause_holds_for_all_nodes(lab, cluster):
    both_fail(lab, 25)
    viewers = start(cluster)
    wait_for(lambda: read_watch(attempt(lab, 0, 1).watch).pausing)
    assert cluster.dstui(1, "stop", "run").returncode == 0
    assert statuses(viewers) == [1, 1] and refusals(lab) == ["it was stopped"] * 2


@pytest.mark.long
def test_a_job_that_starts_over_is_killed_on_all_nodes(lab, cluster):
    both_fail(lab, 25)
    viewers = start(cluster, "--quirk", "forgets")
    wait_for(lambda: read_watch(attempt(lab, 0, 1).watch).pausing)
    before = digests(lab.folder / "out")
    lab.write("each-9", "time.sleep(600)")
    assert all(statuses(viewers)) and digests(lab.folder / "out") == before
    assert all("started over" in why for why in refusals(lab, 2))
    assert not read_watch(attempt(lab, 1, 2).watch).cancelled


@pytest.mark.long
def test_a_new_start_goes_on_with_the_nodes_swapped(lab, cluster):
    lab.write("each-25", "Path(f'waits-{is_first_rank}').touch(); time.sleep(600)")
    viewers = start(cluster)
    wait_for(lambda: len(list(lab.folder.glob("waits-*"))) == 2)
    for viewer in viewers:
        dstui = Path(f"/proc/{viewer.pid}/task/{viewer.pid}/children").read_text().strip()
        lab.spawn(["kill", dstui])
    assert all(statuses(viewers))
    (lab.folder / "each-25").unlink()
    assert statuses(start(cluster, ranks=(1, 0), address="b")) == [0, 0]
    assert steps_of(attempt(lab, 1, 2))[0] == 21
    for host in range(2):
        command = read_recording(attempt(lab, host, 2).events).started.command
        assert {f"NODE_RANK={1 - host}", "MASTER_ADDR=b"} <= set(command) and command[-1].endswith("checkpoint-20")


@pytest.mark.long
def test_a_hang_that_dstui_ends_is_resumed_on_all_nodes(lab, cluster):
    lab.write("each-25", "if not first: time.sleep(600)")
    options = ["--resume", "2", "--hang-after", "3", "--on-hang", "stop"]
    assert statuses(start(cluster, "--seconds", "0.15", options=lambda host: options)) == [0, 0]
    assert steps_of(attempt(lab, 0, 2))[0] == 21


@pytest.mark.long
def test_two_tasks_of_one_host_are_resumed_together(lab):
    both_fail(lab, 25)
    viewers = []
    for task in range(2):
        variables = [f"RANK={task}", f"LOCAL_RANK={task}", "WORLD_SIZE=2"]
        viewers.append(
            lab.spawn(["env", *variables, DSTUI, "--run-dir", "run", "--resume", "1", "--", *saving_job(lab)])
        )
    assert statuses(viewers) == [0, 0]
    assert [line.endswith("checkpoint-20") for line in lab.read("starts").splitlines()] == [False, False, True, True]
