"""Real jobs behind a client such as docker, and in a container that is killed whole and started again."""

import json
import shlex
import sys

import pytest

from dstui.session.session import Session
from tests.support.harness import DSTUI, sh, unshared, until_recorded, wait_for

pytestmark = pytest.mark.slow


def client(lab, name, script):
    wait = until_recorded(f'/bin/{name}"', '"event":"Sample"')
    lab.write(f"bin/{name}", f"#!/bin/sh\necho 'step 1 loss 1.0'; {wait}; {script}\n").chmod(0o755)
    lab.env["PATH"] = f"{lab.folder}/bin:{lab.env['PATH']}"


def commands(found):
    return [fix["command"] for fix in found["fixes"]]


@pytest.mark.parametrize("in_a_script", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_kill_behind_docker_is_mended_in_the_users_command(lab, in_a_script):
    client(lab, "docker", "exit 137")
    typed = "docker run --rm -m 3g image python -m train"
    lab.run(sh(f"{typed}; exit $?") if in_a_script else shlex.split(typed))
    found = lab.diagnosis()
    assert found["cause"] == "host_oom"
    assert any(
        (command or "").endswith("docker run --rm --memory=6g image python -m train") for command in commands(found)
    )
    assert any("docker events" in (command or "") for command in commands(found))


@pytest.mark.parametrize("in_a_script", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_daemon_of_a_clients_variables_is_noted_without_its_address(lab, in_a_script):
    is_noted = f"grep -q 'other_daemon.:true' {lab.run_dir}/hosts/*/*/events.jsonl"
    client(lab, "docker", f"until {is_noted}; do sleep 0.1; done; exit 137")
    if not in_a_script:
        lab.env["DOCKER_HOST"] = "ssh://someone@box"
    lab.write("start.sh", "export DOCKER_HOST=ssh://someone@box\ndocker run image; exit $?\n")
    lab.run(["sh", "start.sh"] if in_a_script else ["docker", "run", "image"])
    session = Session.open([lab.run_dir])
    session.poll()
    assert not session.verdict().ending.client.runs_it_here
    assert not any("someone" in events.read_text() for events in lab.run_dir.rglob("events.jsonl"))


def test_a_bus_error_behind_podman_is_mended_in_the_users_command(lab):
    client(lab, "podman", "exit 135")
    lab.run(["podman", "run", "-it", "image", "python", "train.py"])
    found = lab.diagnosis()
    assert found["cause"] == "shm_exhausted"
    assert commands(found)[0] == "podman run --shm-size=8g -it image python train.py"


def test_this_machines_gauges_rule_nothing_out_behind_ssh(lab):
    client(lab, "ssh", "exit 139")
    lab.run(["ssh", "box", "python", "train.py"])
    assert lab.diagnosis()["ruled_out"] == []


def test_a_tunnel_beside_a_local_training_changes_nothing(lab):
    both_seen = until_recorded('"train.py"')
    client(lab, "ssh", f"{both_seen}; : > seen; until [ -e crashed ]; do sleep 0.1; done; sleep 0.5")
    lab.write(
        "train.py", "import os, time\nwhile not os.path.exists('seen'): time.sleep(0.1)\nos.kill(os.getpid(), 11)"
    )
    lab.run(sh(f"ssh -N box & {sys.executable} train.py; status=$?; : > crashed; exit $status"))
    assert "host_oom" in json.dumps(lab.diagnosis()["ruled_out"])


@pytest.mark.long
def test_a_restarted_container_tells_that_it_was_killed_whole(lab, limited):
    lab.env["KUBERNETES_SERVICE_HOST"] = "unused"
    lab.write(
        "train.py",
        "import os, time\n"
        "kept = b'x' * (int(os.environ['MIB']) << 20)\n"
        "print('step 1 loss 1.0', flush=True)\n"
        "while not os.path.exists('told'):\n"
        "    time.sleep(0.1)\n",
    )
    notify = "cat >> notified; grep -q killed_before notified && sleep 2 && touch told"
    dstui = [DSTUI, "--run-dir", "run", "--notify", notify, "--", sys.executable, "train.py"]
    container = limited(2000, [*unshared("--pid", "--fork", "--mount-proc", "--kill-child"), *dstui])
    lab.env["MIB"] = "1780"
    first = lab.spawn(container)

    def is_full():
        samples = lab.recording().samples if lab.recording() else []
        return samples and samples[-1].memory.peak_fraction > 0.9

    wait_for(is_full)
    first.kill()
    first.wait()
    lab.env["MIB"] = "1"
    second = lab.spawn(container)
    assert second.wait(120) == 0
    assert "The attempt before this one did not finish. Host memory seems" in second.output.read_text()
    assert "kubectl describe pod" in lab.read("notified")
