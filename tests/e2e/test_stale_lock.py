"""torch's own loader waits for a lock that a killed build has left."""

import shlex
import subprocess

import pytest

from tests.support.hangs import old_lock, told, watched
from tests.support.harness import wait_for

LOAD = "from torch.utils.cpp_extension import load; load('adder', ['adder.cpp'])"


def at_a_stale_lock(lab):
    lock = old_lock(lab.folder / "it's ops" / "adder")
    lab.write("adder.cpp", "")
    lab.write("load.py", f"import os; os.environ['TORCH_EXTENSIONS_DIR'] = {str(lock.parents[1])!r}\n{LOAD}")
    return lock, watched(lab, ["python", "load.py"], seconds=1)


@pytest.mark.torch
def test_a_real_stale_lock_is_named_with_its_path_and_is_left_alone(lab, torch_environment):
    lock, viewer = at_a_stale_lock(lab)
    sent = told(lab, "stale lock")
    for found in (sent, lab.diagnosis()):
        assert found["outcome"] == "running"
        assert found["summary"].endswith(f"waits for a stale lock of a torch extension: {lock}, 3.0 h old.")
        assert shlex.split(found["fixes"][0]["command"]) == ["rm", str(lock)]
    assert lock.exists() and viewer.poll() is None
    subprocess.run(sent["fixes"][0]["command"], shell=True, check=True)
    wait_for(lambda: viewer.poll() is not None)


@pytest.mark.torch
def test_after_a_stop_the_lock_is_still_the_first_fix(lab, torch_environment):
    lock, viewer = at_a_stale_lock(lab)
    told(lab, "stale lock")
    assert lab.dstui("stop", lab.run_dir).returncode == 0
    viewer.wait(60)
    found = lab.diagnosis()
    assert (found["cause"], str(lock) in found["summary"]) == ("terminated", True)
    assert [fix["title"] for fix in found["fixes"]] == ["Delete the stale lock", "Start it again"]
    assert "then go on" not in found["fixes"][0]["detail"]
