"""A job that deepspeed starts through a hostfile is resumed as a whole."""

import os
import re
import signal
import sys

import pytest

from dstui.rundir.event_file import read_watch
from tests.support.harness import wait_for
from tests.support.resuming import digests
from tests.support.resuming_on_nodes import attempt, both_fail, start_by_hostfile, statuses

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("torch_environment")]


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


def test_a_stop_in_the_pause_holds_until_it_is_resumed_by_hand(lab, cluster):
    both_fail(lab, 25)
    viewer = start_by_hostfile(cluster)
    wait_for(lambda: read_watch(attempt(lab, 0, 1).watch).pausing, 120)
    assert cluster.dstui(0, "stop", "run").returncode == 0
    assert all(statuses([viewer])) and len(lab.read("starts").splitlines()) == 2
    done = cluster.dstui(0, "resume", "run")
    assert done.returncode == 0, done.stderr
    assert re.findall(r"step (\d+)/", done.stdout)[0] == "21"


def test_a_hang_is_resumed_and_a_start_over_is_killed_on_both_hosts(lab, cluster):
    lab.write("each-25", "if is_first_rank: Path('each-9').write_text('time.sleep(600)')\ntime.sleep(600)")
    viewer = start_by_hostfile(cluster, "--hang-after", "8", "--on-hang", "stop", arguments=["--quirk", "forgets"])
    wait_for((lab.folder / "each-9").exists, 120)
    before = digests(lab.folder / "out")
    assert viewer.wait(200) and "started over" in read_watch(attempt(lab, 0, 2).watch).declined.why
    assert digests(lab.folder / "out") == before and "saving.py" not in cluster.processes(1)


def test_hosts_that_were_not_recorded_are_the_reason(lab, cluster):
    both_fail(lab, 25)
    assert all(statuses([start_by_hostfile(cluster, "--no-remote")]))
    assert "node-0 was not recorded" in read_watch(attempt(lab, 0, 1).watch).declined.why
