"""A job on two hosts is resumed as a whole, or not at all."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest

from dstui.rundir.event_file import read_recording, read_watch
from dstui.rundir.run_directory import Attempt
from tests.support.cluster import SSH_PORT
from tests.support.harness import wait_for
from tests.support.resuming import KILL, TELL, digests, notifications, saving_job, steps_of

pytestmark = pytest.mark.slow
LOSE_PEER = "raise RuntimeError('Connection closed by peer [10.77.0.2]:4711 in gloo/transport/tcp/pair.cc')"


def attempt(lab, host, number):
    return Attempt(lab.run_dir / "hosts" / f"node-{host}" / str(number))


def refusals(lab, number=1):
    return [read_watch(attempt(lab, host, number).watch).declined.why for host in range(2)]


def both_fail(lab, step):
    """Rank 1 is killed when rank 0 has come that far, and rank 0 loses it."""
    lab.write(
        f"each-{step}",
        f"""
if not Path('lost-{step}').exists():
    if is_first_rank: Path('there-{step}').touch()
    while not Path('{{}}-{step}'.format('lost' if is_first_rank else 'there')).exists(): time.sleep(0.02)
    time.sleep(0.5)
    if is_first_rank: {LOSE_PEER}
    Path('lost-{step}').touch(); {KILL}
""",
    )


def start(cluster, *arguments, options=lambda host: ["--resume", "2"], ranks=(0, 1), address="a"):
    viewers = []
    for host, rank in enumerate(ranks):
        placed = ["env", f"NODE_RANK={rank}", "NNODES=2", f"MASTER_ADDR={address}"]
        command = [*placed, *saving_job(cluster.lab, *arguments, ranks=1)]
        viewers.append(cluster.start(host, "--run-dir", "run", "--notify", TELL, *options(host), "--", *command))
    return viewers


def statuses(viewers):
    found = [viewer.wait(90) for viewer in viewers]
    print(*(viewer.output.read_text()[-2500:] for viewer in viewers))
    return found


def test_each_node_resumes_its_own_command_and_one_tells_of_it(lab, cluster):
    both_fail(lab, 25)
    assert statuses(start(cluster)) == [0, 0]
    assert steps_of(attempt(lab, 0, 2))[0] == 21
    for host in range(2):
        command = read_recording(attempt(lab, host, 2).events).started.command
        assert f"NODE_RANK={host}" in command and command[-1].endswith("checkpoint-20")
    assert [bool(read_watch(attempt(lab, host, 2).watch).follows.spares) for host in range(2)] == [True, False]
    assert [one["event"] for one in notifications(lab)] == ["failure", "finish"]


def test_a_node_without_the_option_keeps_all_from_resuming(lab, cluster):
    both_fail(lab, 25)
    assert statuses(start(cluster, options=lambda host: ["--resume", "2"] * (1 - host))) == [1, 1]
    assert read_watch(attempt(lab, 0, 1).watch).declined.why == "node-1 was started without --resume"
    assert "dstui can start only one" in cluster.dstui(0, "resume", "run").stderr
    assert len(lab.read("starts").splitlines()) == 2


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


def test_a_job_that_starts_over_is_killed_on_all_nodes(lab, cluster):
    both_fail(lab, 25)
    viewers = start(cluster, "--quirk", "forgets")
    wait_for(lambda: read_watch(attempt(lab, 0, 1).watch).pausing)
    before = digests(lab.folder / "out")
    lab.write("each-9", "time.sleep(600)")
    assert all(statuses(viewers)) and digests(lab.folder / "out") == before
    assert all("started over" in why for why in refusals(lab, 2))
    assert not read_watch(attempt(lab, 1, 2).watch).cancelled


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


def start_by_hostfile(cluster, *options):
    lab = cluster.lab
    lab.write("hostfile", "node-0 slots=1\nnode-1 slots=1\n")
    cluster.start_sshd()
    deepspeed = ["deepspeed", "--hostfile", "hostfile", "--ssh_port", SSH_PORT, "--master_addr", "10.77.0.1"]
    command = [*deepspeed, "--no_local_rank", *saving_job(lab, "--seconds", "0.1")[1:]]
    return cluster.start(0, "--run-dir", "run", "--resume", "2", *options, "--", *command)


@pytest.mark.torch
@pytest.mark.usefixtures("torch_environment")
def test_a_hostfile_job_is_resumed_once_when_its_far_port_is_free(lab, cluster):
    both_fail(lab, 25)
    viewer = start_by_hostfile(cluster)
    hold = "import socket, time; held = socket.create_server(('', 29500)); time.sleep(200)"
    holder = lab.spawn(cluster.on(1, [sys.executable, "-c", hold]))
    wait_for(lambda: "on node-1, port 29500 is still in use" in viewer.output.read_text(), 120, viewer.output.read_text)
    os.killpg(holder.pid, signal.SIGKILL)
    assert statuses([viewer]) == [0]
    assert re.findall(r"step (\d+)/", attempt(lab, 0, 2).console.read_text())[0] == "21"
    assert len(lab.read("starts").splitlines()) == 4
