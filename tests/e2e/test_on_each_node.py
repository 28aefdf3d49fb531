"""One dstui on each host, all recording into one directory."""

import json
import shutil

import pytest

from dstui.control.profiling import profile_job
from dstui.rundir import requests
from dstui.rundir.event_file import read_recording, read_watch
from dstui.session.session import Session
from tests.support.cluster import NAMES
from tests.support.harness import small_job, wait_for

pytestmark = pytest.mark.slow

STEPS = "[(print(f'step {n} loss 1.5', flush=True), time.sleep(0.2)) for n in range(1, 25)]"
WAIT = "def all_reduce(): time.sleep(200)\nall_reduce()"


def start(cluster, *options, run=lambda number: "run"):
    viewers = []
    for number in range(2):
        cluster.variables[number] |= {"NODE_RANK": number, "NNODES": 2}
        viewers.append(cluster.start(number, "--run-dir", run(number), *options, "--", *small_job()))

    def sampled():
        recordings = map(read_recording, cluster.lab.folder.glob("*/hosts/*/1/events.jsonl"))
        return sum(len(one.samples[-1].loads) for one in recordings if one and one.samples) == 4

    wait_for(lambda: sampled() and all(map(cluster.lab.pid, range(4))))
    return viewers


def lose_peer(lab, *ranks):
    for rank in ranks:
        lab.order(
            rank, "raise RuntimeError('Connection closed by peer [10.77.0.2]:4711 in gloo/transport/tcp/pair.cc')"
        )


def told(lab):
    return [json.loads(part + "}") for part in lab.read("told").split("\n}")[:-1]]


@pytest.mark.torch
@pytest.mark.usefixtures("torch_environment")
@pytest.mark.long
def test_two_no_ssh_nodes_give_one_verdict_and_one_notification(lab, cluster):
    lab.env |= {"GLOO_SOCKET_IFNAME": "eth0", "FAULT": "raise", "FAULT_RANK": "2"}
    command = ["deepspeed", "--hostfile", "hostfile", "--no_ssh", "--master_addr", "10.77.0.1", "--node_rank"]
    options = ["--run-dir", "run", "--notify", "cat >> told", "--retry", "1"]
    viewers = [cluster.start(number, *options, "--", *command, number, "train.py") for number in range(2)]
    assert all(viewer.wait(200) for viewer in viewers)
    found = lab.diagnosis()
    assert (found["cause"], found["ranks"], found["hosts"]) == ("user_exception", [2], ["node-1"])
    assert found["evidence"][0]["file"] == "hosts/node-1/1/console.log"
    assert any("Not run again: it runs on several nodes" in note for note in found["notes"])
    assert all(found["summary"] in " ".join(viewer.output.read_text().split()) for viewer in viewers)
    assert [(one["event"], one["ranks"]) for one in told(lab)] == [("failure", [2])]


def test_a_profile_covers_both_hosts_and_a_silent_one_costs_a_note(lab, cluster, monkeypatch):
    start(cluster)
    session = Session.open([lab.run_dir])
    session.poll()
    profile = profile_job(session, 4)
    assert [(one.rank, one.host) for one in profile.shares if one.samples] == [(n, NAMES[n // 2]) for n in range(4)]

    answer = lab.run_dir / "hosts" / "node-1" / "1" / "samples.json"
    answer.unlink()
    answer.mkdir()  # so that no answer can be written
    monkeypatch.setattr(requests, "_PATIENCE", 5)
    profile = profile_job(session, 1)
    assert [one.rank for one in profile.shares] == [0, 1]
    assert profile.notes[0].startswith("No samples came from node-1")


def test_folders_that_are_copied_together_afterwards(lab, cluster):
    cluster.set_clock(1, ahead=300)
    viewers = start(cluster, run=lambda number: f"run-{number}")
    lab.order(3, "segfault()")
    viewers[1].wait(60)
    lose_peer(lab, 0, 1)
    viewers[0].wait(60)
    # A watcher still renames and deletes files after its viewer has left.
    wait_for(lambda: all(read_watch(path).ended for path in lab.folder.glob("run-?/hosts/*/*/watch.jsonl")))
    for name in ("run-0", "run-1"):
        shutil.copytree(lab.folder / name, lab.folder / "side-by-side" / name)
        shutil.copytree(lab.folder / name, lab.folder / "merged", dirs_exist_ok=True)
    for paths in (["merged"], ["side-by-side"], ["run-0", "run-1"]):
        found = json.loads(lab.dstui("diagnose", *paths, "--json").stdout)
        assert (found["cause"], found["ranks"], found["hosts"]) == ("native_crash", [3], ["node-1"])


def test_a_host_that_loses_power_is_the_finding(lab, cluster):
    viewers = start(cluster, "--notify", "cat >> told")
    cluster.power_off(1)
    lose_peer(lab, 0, 1)
    assert viewers[0].wait(60) == 1
    [news] = told(lab)
    assert (news["cause"], news["hosts"], news["confidence"]) == ("peer_lost", ["node-1"], "likely")
    assert "node-1 (ranks 2 and 3) fell silent" in lab.diagnosis()["summary"]


def test_a_hang_is_found_on_the_host_that_prints_nothing_and_both_are_stopped(lab, cluster):
    viewers = start(cluster, "--hang-after", "3", "--on-hang", "stop", "--notify", "cat >> told")
    lab.order(0, f"{STEPS}\n{WAIT}")
    lab.order(1, WAIT)
    lab.order(2, WAIT)
    lab.order(3, "def prepare_batch(): time.sleep(200)\nprepare_batch()")
    assert [viewer.wait(100) for viewer in viewers] == [124, 124]
    found = lab.diagnosis()
    assert (found["outcome"], found["ranks"], found["hosts"]) == ("hung", [3], ["node-1"])
    assert [one["event"] for one in told(lab) if one["event"] != "alert"] == ["hang"]


def test_a_third_machine_stops_every_host(lab, cluster):
    viewers = start(cluster)
    assert lab.diagnosis()["outcome"] == "running"
    assert "the job on 2 hosts" in lab.dstui("stop", "run").stderr
    assert all(viewer.wait(60) for viewer in viewers)
    assert "stopped through dstui" in lab.diagnosis()["summary"]


@pytest.mark.long
def test_a_job_that_succeeds_is_announced_once_by_the_last_host(lab, cluster):
    viewers = start(cluster, "--notify", "cat >> told")
    lab.order(0, "sys.exit(0)")
    lab.order(1, "sys.exit(0)")
    assert viewers[0].wait(60) == 0 and not told(lab)
    lab.finish()
    assert viewers[1].wait(60) == 0
    assert [(one["event"], one["outcome"]) for one in told(lab)] == [("finish", "succeeded")]
