"""On most kernels, a process that its parent reaps at once leaves no exit status."""

from dataclasses import replace

import pytest

from dstui.records import events
from tests.support import logs
from tests.support.simulation import Simulation

SEGFAULT = "python[4001]: segfault at 0 ip 00007f sp 00007f error 4 in libc.so.6[155919,7f6d+155000]"


@pytest.fixture
def job(lab):
    return Simulation(lab.folder / "run", ranks=2, gpus=0).train(5)


def test_the_kernel_log_stands_in_for_the_status(lab, job):
    job.print(logs.traceback("ZeroDivisionError: printed and survived"))
    job.train(5).events.write(events.KernelLine(job.time + 1, SEGFAULT))
    job.end(1, status=None)
    found = lab.diagnosis()
    assert (found["cause"], found["ranks"]) == ("native_crash", [1])


def test_an_old_kernel_line_about_the_same_pid_does_not(lab, job):
    job.events.write(events.KernelLine(job.time, SEGFAULT))
    job.train(60).end(1, status=None)
    assert lab.diagnosis()["cause"] == "unknown"


def test_the_shell_s_report_stands_in_for_the_status(lab, job):
    job.print("rank.sh: line 3:  4001 Segmentation fault      python train.py\n")
    job.end(1, status=None)
    found = lab.diagnosis()
    assert (found["cause"], found["ranks"]) == ("native_crash", [1])


def test_its_report_on_another_process_does_not(lab, job):
    job.print("rank.sh: line 2:  3500 Segmentation fault      nvidia-smi\n")
    job.train(60).end(1, status=None)
    assert lab.diagnosis()["cause"] == "unknown"


def test_a_sigkill_that_a_new_recorder_finds_does_not_clear_the_oom_killer(lab, job):
    job.events.write(replace(lab.recording().started, time=job.time + 5))
    job.events.write(events.Exited(job.time + 5.1, 4001, -9, oom_counters=("machine", "cgroup")))
    job.time += 6
    job.end()
    found = lab.diagnosis()
    assert (found["cause"], found["confidence"], found["ranks"]) == ("host_oom", "possible", [1])


def test_a_wrapper_s_0_alone_is_not_a_certain_success(lab):
    job = Simulation(lab.folder / "run", ranks=0, gpus=0)
    job.events.write(events.Seen(job.time, events.ProcessId(5000, 1), "launcher", 4999, ("torchrun", "train.py")))
    job.events.write(events.Seen(job.time, events.ProcessId(5001, 1), "rank", 5000, ("python",), rank=0, local_rank=0))
    job.train(5)
    for pid in (5001, 5000):
        job.events.write(events.Exited(job.time, pid, None))
    job.end(others=0)
    found = lab.diagnosis()
    assert (found["outcome"], found["confidence"]) == ("succeeded", "likely")
    assert "could not be read" in " ".join(found["notes"])
