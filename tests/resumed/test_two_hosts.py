"""A real Trainer job over a hostfile loses its rank on the second host."""

import pytest

from dstui.rundir.run_directory import Attempt
from tests.support.cluster import SSH_PORT
from tests.support.trainer_runs import STEPS, printed_losses, saved_losses, trainer_job

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("torch_environment")]
DEEPSPEED = ["deepspeed", "--hostfile", "hostfile", "--ssh_port", SSH_PORT, "--master_addr", "10.77.0.1"]


def over_the_hostfile(command):
    return [*DEEPSPEED, *command[command.index("resumable.py") :]]


def test_it_ends_with_the_losses_of_an_unbroken_run(lab, cluster):
    lab.env["GLOO_SOCKET_IFNAME"] = "eth0"
    lab.write("hostfile", "node-0 slots=1\nnode-1 slots=1\n")
    cluster.hide(1, lab.run_dir)
    cluster.start_sshd()
    lab.write("fault", "1 kill 13")
    viewer = cluster.start(0, "--run-dir", "run", "--resume", "2", "--", *over_the_hostfile(trainer_job(lab)))
    assert viewer.wait(270) == 0, viewer.output.read_text()
    assert printed_losses(Attempt(lab.run_dir / "hosts" / "node-0" / "2")) == STEPS - 10
    assert lab.spawn(cluster.on(0, over_the_hostfile(trainer_job(lab, output="unbroken")))).wait(200) == 0
    assert saved_losses(lab) == saved_losses(lab, "unbroken")
