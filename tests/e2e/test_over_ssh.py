"""`dstui -- deepspeed --hostfile` with a real sshd and a real pdsh, and no shared run directory."""

import json
import time
from datetime import datetime

import pytest

from dstui.control.profiling import profile_job
from dstui.rundir.event_file import read_recording, read_watch
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session
from tests.support.cluster import NAMES, SSH_PORT
from tests.support.harness import ROOT, wait_for

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("torch_environment")]
DEEPSPEED = ["deepspeed", "--hostfile", "hostfile", "--ssh_port", SSH_PORT, "--master_addr", "10.77.0.1"]


def start(cluster, *command, options=(), **variables):
    lab = cluster.lab
    lab.env["GLOO_SOCKET_IFNAME"] = "eth0"
    lab.write(".deepspeed_env", "".join(f"{name}={value}\n" for name, value in variables.items()))
    cluster.hide(1, lab.run_dir)
    cluster.hide(1, lab.folder / "state")
    cluster.start_sshd()
    return cluster.start(0, "--run-dir", "run", *options, "--", *DEEPSPEED, *command)


def head(lab):
    return Attempt(lab.run_dir / "hosts" / "node-0" / "1")


def diagnosis_of(cluster):
    return json.loads(cluster.dstui(0, "diagnose", "run", "--json").stdout)


def wait_for_steps(viewer):
    wait_for(lambda: "step 9 loss" in viewer.output.read_text(), 200, viewer.output.read_text)


def test_a_rank_on_the_second_host_is_named_although_its_clock_is_wrong(lab, cluster):
    cluster.set_clock(1, ahead=500)
    viewer = start(cluster, "train.py", options=["--notify", "cat >> told"], FAULT="shm", FAULT_RANK=3)
    assert viewer.wait(120) != 0
    found = diagnosis_of(cluster)
    assert (found["cause"], found["confidence"]) == ("shm_exhausted", "certain"), viewer.output.read_text()
    assert (found["ranks"], found["hosts"], found["exit_code"]) == ([3], ["node-1"], -7)
    assert found["summary"] in " ".join(viewer.output.read_text().split())
    assert abs(datetime.fromisoformat(found["moment"]).timestamp() - float(lab.read("fault-time"))) < 2
    assert json.loads(lab.read("told"))["hosts"] == ["node-1"]
    wait_for(lambda: "dstui" not in cluster.processes(0) + cluster.processes(1))
    cluster.run(1, "test -z $(ls state/dstui/nodes)")


@pytest.mark.long
def test_a_cut_link_is_reported_as_that_and_nothing_is_lost_when_it_returns(lab, cluster):
    viewer = start(cluster, "--num_gpus", "1", "train.py", options=["--hang-after", "12"], STEPS=9000, LOSS_LINES=1)
    wait_for_steps(viewer)
    cluster.link("down")
    cut = time.time()
    wait_for(lambda: read_watch(head(lab).watch).hung, 100, viewer.output.read_text)
    found = diagnosis_of(cluster)
    assert (found["outcome"], found["cause"], found["hosts"]) == ("hung", "node_unreachable", ["node-1"])
    assert "The link to node-1 (rank 1) was lost" in found["summary"]
    cluster.link("up")
    back = time.time()
    mirror = head(lab).remote_host("node-1").events
    wait_for(lambda: read_recording(mirror).last_time > back)
    times = [sample.time for sample in read_recording(mirror).samples]
    assert len(times) == len(set(times)) and sum(cut < one < back for one in times) > (back - cut) / 2
    stopped = cluster.dstui(0, "stop", "run", "--grace", "2")
    assert stopped.returncode == 0 and "the job on 2 hosts" in stopped.stderr
    viewer.wait(60)
    assert diagnosis_of(cluster)["cause"] in ("terminated", "network_error")  # as the training resumed or not
    assert "train.py" not in cluster.processes(0) + cluster.processes(1)


@pytest.mark.long
def test_a_hang_compares_the_stacks_of_both_hosts(lab, cluster):
    options = ["--hang-after", "5", "--on-hang", "stop"]
    viewer = start(
        cluster, "--exclude", "node-0:1", "train.py", options=options, FAULT="hang", FAULT_RANK=2, LOSS_LINES=1
    )
    assert viewer.wait(120) == 124, viewer.output.read_text()
    found = diagnosis_of(cluster)
    assert (found["outcome"], found["ranks"], found["hosts"]) == ("hung", [2], ["node-1"])
    assert "rank 2 is in maybe_fail" in found["summary"] and "ranks 0 and 1 wait" in found["summary"]
    assert "train.py" not in cluster.processes(0) + cluster.processes(1)


@pytest.mark.long
def test_the_links_come_back_with_a_killed_watcher(lab, cluster):
    viewer = start(cluster, "rank.py")
    mirror = head(lab).remote_host("node-1").events
    wait_for(lambda: (found := read_recording(mirror)) and len(found.processes) == 3, 120, viewer.output.read_text)
    assert len(json.loads(cluster.dstui(0, "list", "--json").stdout)["runs"]) == 1
    cluster.run(0, f"kill -9 {read_watch(head(lab).watch).watching.watcher.pid}")
    lab.order(3, "segfault()")
    wait_for(lambda: "node-1: Rank 3 died of SIGSEGV" in viewer.output.read_text(), 90, viewer.output.read_text)
    assert "Some of the job still runs" in viewer.output.read_text()
    assert mirror.read_text().count('"event":"Seen"') == 3
    assert cluster.dstui(0, "stop", "run").returncode == 0
    viewer.wait(60)
    assert diagnosis_of(cluster)["ranks"] == [3]


@pytest.mark.long
def test_a_bar_that_pdsh_holds_back_is_no_hang(lab, cluster):
    bar = "[(print(f'\\r{n}/99 [00:01<00:09, 9.0it/s]', end='\\n' * (n < 20)), time.sleep(0.1)) for n in range(99)]"
    lab.order(0, f"{bar}; Path('do-all').write_text('sys.exit(0)')")
    assert start(cluster, "rank.py", options=["--hang-after", "2", "--on-hang", "stop"]).wait(120) == 0
    assert not read_watch(head(lab).watch).past


@pytest.mark.long
def test_a_host_without_dstui_is_logs_only_and_the_job_succeeds(lab, cluster):
    cluster.hide(1, ROOT / "dstui")
    lab.finish()
    viewer = start(cluster, "rank.py")
    assert viewer.wait(120) == 0, viewer.output.read_text()
    found = diagnosis_of(cluster)
    assert found["outcome"] == "succeeded"
    assert any("node-1 is known from its log only: it has no dstui. Install" in note for note in found["notes"])


@pytest.mark.long
def test_no_remote_leaves_the_other_hosts_alone(lab, cluster):
    lab.finish()
    assert start(cluster, "rank.py", options=["--no-remote"]).wait(120) == 0
    assert [folder.name for folder in (lab.run_dir / "hosts").iterdir()] == ["node-0"]
    assert not (lab.folder / "state" / "dstui" / "nodes").exists()


@pytest.mark.long
def test_doctor_checks_every_host_and_says_what_differs(lab, cluster):
    cluster.run(0, "mount -o remount,size=8g /dev/shm")
    cluster.set_clock(1, ahead=-90)
    cluster.start_sshd()
    lab.write("hostfile", "node-0 slots=2\nnode-1 slots=2\nnode-2 slots=2\n")

    def checks(*options):
        done = cluster.dstui(0, "doctor", "--json", "--", *DEEPSPEED, *options, "train.py")
        return {check["id"]: check for check in json.loads(done.stdout)["checks"]}

    found = checks()
    assert found["hosts"]["status"] == "fail" and found["hosts"]["detail"].startswith("node-2: ")
    assert found["shm"]["status"] != "ok" and found["shm"]["detail"].startswith("node-1: ")
    assert "8 GiB on node-0; 64 MiB on node-1" in found["alike"]["detail"]
    assert "behind on node-1" in found["alike"]["detail"]
    assert checks("--exclude", "node-2")["hosts"]["status"] == "ok"


@pytest.mark.long
def test_a_profile_covers_the_ranks_of_both_hosts(lab, cluster):
    viewer = start(cluster, "rank.py")
    mirrors = [head(lab).remote_host(name).events for name in NAMES]
    wait_for(
        lambda: all((found := read_recording(one)) and len(found.processes) == 3 for one in mirrors),
        120,
        viewer.output.read_text,
    )
    session = Session.open([lab.run_dir])
    session.poll()
    profile = profile_job(session, 2)
    assert [(one.rank, one.host) for one in profile.shares if one.samples] == [(n, NAMES[n // 2]) for n in range(4)]
    lab.finish()
    assert viewer.wait(60) == 0
