"""`dstui profile` on real processes without torch."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from dstui.probes import procfs
from dstui.probes.cgroup import cgroup_of
from tests.support.harness import DSTUI, JOBS, is_running, sh, small_job, wait_for

pytestmark = pytest.mark.slow
SECONDS = 4  # on a busy machine, py-spy may need the first two to start
LOADS_SLOWLY = """\ufeffimport os, time
def endless():
    while True:
        time.sleep(0.05)  # <b>\x1b[2J
        yield
open(f"pid-{os.environ.get('RANK', 0)}", "w").write(str(os.getpid()))
for _ in endless():
    time.sleep(0.005)
"""


def profile(lab, *target, **options):
    done = lab.dstui("profile", *target, "--seconds", SECONDS, "--json", **options)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def test_a_single_process_behind_a_wrapper(lab):
    lab.write("my job; 1.py", LOADS_SLOWLY.replace("\n", "\r\n"))
    wrapper = lab.spawn(sh(f"{sys.executable} 'my job; 1.py'; true"))
    lab.pid(0)
    done = lab.dstui("profile", "--pid", wrapper.pid, "--seconds", SECONDS)
    assert done.stdout.startswith("Rank 0 waits for data") and "endless, my job; 1.py:4" in done.stdout
    assert "time.sleep(0.05)  # <b>" in done.stdout and "\x1b" not in done.stdout
    assert not (lab.folder / "state" / "dstui" / "runs").exists()


def test_only_the_rank_whose_gpu_idles_is_named(lab, gpus):
    lab.write("job.py", LOADS_SLOWLY)
    lab.spawn([sys.executable, str(JOBS / "launcher.py"), "2", sys.executable, "job.py"])
    gpus(f"100 81920 99 61 310 {lab.pid(0)}", f"100 81920 20 61 310 {lab.pid(1)}")
    found = profile(lab, "--pid", lab.pid(0))
    assert (found["bottleneck"], found["ranks"], found["processes"]["1"]["gpu_busy"]) == ("data", [1], 0.2)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_leaving_ends_the_samplers_and_not_the_job(lab, number, status):
    job = lab.spawn(small_job(2, "--worker"))
    ranks = [lab.pid(0), lab.pid(1)]
    command = lab.spawn([DSTUI, "profile", "--pid", str(job.pid)])
    wait_for(lambda: sum(one.name == "py-spy" for one in procfs.with_descendants([command.pid])) == 4)
    wait_for(lambda: procfs.stat(command.pid).state == "S")  # it has got back from starting the last
    command.send_signal(number)
    assert command.wait(30) == status and command.output.read_text() == ""
    wait_for(lambda: not procfs.members_of(command.pid), 10)
    assert all(map(is_running, ranks))


def test_a_run_without_ptrace_then_ending_then_ended(lab):
    viewer = lab.start(small_job(2), ranks=2)
    if shutil.which("setpriv") and procfs.uid(viewer.pid) == 0:
        found = profile(lab, lab.run_dir, before=["setpriv", "--bounding-set", "-sys_ptrace"])
        assert found["shares"] == {} and found["processes"]["1"]["running"] is not None
        assert "ptrace is not allowed" in found["notes"][0] and "ptrace_scope" in found["fixes"][-1]["command"]
    command = lab.spawn([DSTUI, "profile", str(lab.run_dir), "--seconds", "200"])
    wait_for(lambda: any(one.name == "py-spy" for one in procfs.with_descendants([command.pid])))
    lab.finish()
    assert command.wait(60) == 0 and "ended during the profile" in command.output.read_text()
    viewer.wait(60)
    done = lab.dstui("profile", lab.run_dir)
    assert done.returncode == 2 and "has ended" in done.stderr


def test_a_pid_whose_ranks_hide_their_variables(lab):
    lab.write("job.py", LOADS_SLOWLY.replace("time\n", "time, ctypes\nctypes.CDLL(None).prctl(4, 0, 0, 0, 0)\n", 1))
    job = lab.spawn([sys.executable, str(JOBS / "launcher.py"), "2", sys.executable, "job.py"])
    lab.pid(0), lab.pid(1)
    drop = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
    found = profile(lab, "--pid", job.pid, before=drop)
    assert list(found["processes"]) == ["0", "1"] and "ptrace_scope" in found["fixes"][-1]["command"]


def test_a_real_quota(lab):
    own = cgroup_of(os.getpid(), controller="cpu")
    folder = Path(own.folder if own else "/proc", f"dstui-test-{os.getpid()}")
    try:
        folder.mkdir()
    except OSError:
        pytest.skip("needs the right to make a child cgroup")
    try:
        quota = folder / ("cpu.max" if own.version == 2 else "cpu.cfs_quota_us")
        if not quota.exists():
            pytest.skip("needs a child cgroup with the cpu controller")
        quota.write_text("10000")
        job = lab.spawn(small_job(1))
        (folder / "cgroup.procs").write_text(str(lab.pid(0)))
        lab.order(0, "Path('spins').touch()\nwhile True: pass")
        wait_for((lab.folder / "spins").exists)
        found = profile(lab, "--pid", job.pid)
        assert found["bottleneck"] == "cpu" and "quota of 0.1 cores" in found["summary"]
    finally:
        lab.close()
        wait_for(lambda: not (folder / "cgroup.procs").read_text())
        folder.rmdir()


def test_input_that_cannot_be_used(lab):
    sleeper = lab.spawn(["sleep", "60"])
    for arguments, words in [
        (["--pid", sleeper.pid], "is no training job"),
        (["--pid", 2**22 + 5], "there is no process"),
        (["."], "no run directory"),
        ([], "either a run or --pid"),
        (["run", "--seconds", "1e9"], "at most 600"),
    ]:
        done = lab.dstui("profile", *arguments)
        assert (done.returncode, done.stdout) == (2, "") and words in done.stderr
