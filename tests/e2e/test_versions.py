"""The versions of a job's packages, in a Python environment of the test's own."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

OLD_DEEPSPEED = "ImportError: cannot import name 'log' from 'torch.distributed.elastic.agent.server.api'"


@pytest.fixture
def site(lab):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", lab.folder / "env"], check=True)
    (folder,) = lab.folder.glob("env/lib/*/site-packages")
    for name in ("torch-2.4.0+cpu", "deepspeed-0.14.0"):
        (folder / f"{name}.dist-info").mkdir()
    kind, _, message = OLD_DEEPSPEED.partition(": ")
    lab.write("train.py", f"import time\ntime.sleep(0.3)\nraise {kind}({message!r})")
    return folder


def test_the_diagnosis_keeps_the_versions_with_which_the_job_ran(lab, site):
    lab.run([str(lab.folder / "env/bin/python"), "train.py"])
    (site / "deepspeed-0.14.0.dist-info").rename(site / "deepspeed-0.20.0.dist-info")
    assert lab.recording().versions == {"torch": "2.4.0+cpu", "deepspeed": "0.14.0"}
    fix = lab.diagnosis()["fixes"][0]
    assert "-m pip install" in fix["command"] and "deepspeed" in fix["command"]
    assert fix["command"].startswith(str(lab.folder / "env/bin/python"))
    assert "applies if" not in fix["detail"]


def test_doctor_warns_of_a_pair_that_is_known_to_fail(lab, site):
    def check():
        done = lab.dstui("doctor", "--json", "--", lab.folder / "env/bin/python", "train.py")
        return next(check for check in json.loads(done.stdout)["checks"] if check["id"] == "versions")

    warned = check()
    assert (warned["status"], "deepspeed 0.14.0" in warned["detail"]) == ("warn", True)
    assert "pip install" in warned["fixes"][0]["command"]
    (site / "deepspeed-0.14.0.dist-info").rename(site / "deepspeed-0.15.4.dist-info")
    assert check()["status"] == "ok"
