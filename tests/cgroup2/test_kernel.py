"""cgroup v2 on a real kernel. One boot makes all the recordings, which are then read here."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from dstui.common.words import MIB
from dstui.rundir.event_file import read_recording
from tests.cgroup2.machine import run_in_a_machine
from tests.support.harness import wait_for

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    if not shutil.which("qemu-system-x86_64"):
        pytest.fail("needs qemu-system-x86")
    folder = tmp_path_factory.mktemp("results")
    console = run_in_a_machine([sys.executable, Path(__file__).with_name("guest.py")], folder, seconds=1700)
    assert "all cases ran" in console and "Traceback" not in console, console
    return folder


def readings(results, name):
    return json.loads((results / f"{name}.json").read_text())


def recording_of(run):
    return read_recording(next(run.glob("hosts/*/1/events.jsonl")))


def test_a_kill_at_memory_max_is_certain(lab, results):
    found = lab.diagnosis(results / "one")
    assert (readings(results, "one")["status"], found["cause"], found["confidence"]) == (137, "host_oom", "certain")
    assert "(100 MiB limit)" in found["summary"]
    placed = recording_of(results / "one").placed
    assert (placed.oom_group, placed.recorder_outside) == (False, True)


def test_a_container_that_is_killed_whole_is_likely_out_of_memory(lab, results):
    recording = recording_of(results / "whole")
    assert readings(results, "whole")["events"]["oom_group_kill"]
    assert (recording.placed.oom_group, recording.ended, recording.job.exit) == (True, None, None)
    wait_for(lambda: lab.diagnosis(results / "whole")["outcome"] != "running")
    found = lab.diagnosis(results / "whole")
    assert (found["outcome"], found["cause"], found["confidence"]) == ("failed", "host_oom", "likely")
    assert "(320 MiB limit)" in found["summary"]
    assert found["fixes"][1]["command"].startswith("kubectl describe pod ")


def test_memory_high_is_the_gauges_limit_and_throttling_is_warned_of(lab, results):
    recording, counted = recording_of(results / "high"), readings(results, "high")["events"]
    assert counted["high"] and not counted["oom_kill"]
    assert (recording.samples[-1].memory.total, recording.placed.hard_limit) == (40 * MIB, 200 * MIB)
    found = lab.diagnosis(results / "high")
    assert "memory_high" in [warning["kind"] for warning in found["warnings"]]
    assert found["cause"] == "terminated"


def test_the_gauge_leaves_out_the_slab_that_the_kernel_gives_back(results):
    read = readings(results, "slab")
    assert read["stat"]["slab_reclaimable"] > 8 * MIB
    # The kernel frees the last of it a moment later.
    assert read["used"] - MIB < read["left"] < read["used"] + read["stat"]["slab_reclaimable"] / 2


def test_the_cpu_quota_and_its_throttling_are_read(results):
    read = readings(results, "slab")
    periods, throttled = read["periods"]
    assert read["cores"] == 0.5 and 0 < throttled <= periods
