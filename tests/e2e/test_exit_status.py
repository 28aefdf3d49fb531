"""The exit status is the job's: no failure becomes 0, and a 0 gives way only to proof."""

import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

from dstui.probes import procfs
from dstui.rundir.event_file import read_watch
from dstui.session.session import Session
from dstui.views.take_snapshot import take_snapshot
from tests.support.harness import DSTUI, JOBS, RANK, is_running, sh, small_job, wait_for

pytestmark = pytest.mark.slow

PYTHON = sys.executable
TRAINS = """
import logging, os, signal, subprocess, sys, time, traceback
def train():
    for step in range(1, 7):
        print(f"step {step} loss {3 / step:.3f}")
        time.sleep(0.1)
def helper(*command, **variables):
    ranked = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"} | variables
    return subprocess.Popen([sys.executable, *command], env=os.environ | ranked, start_new_session=True)
SERVER = ["-c", "import time; time.sleep(200)"]
"""
CATCHES = """
train()
try:
    raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
except RuntimeError:
    traceback.print_exc()
"""
AS_BEFORE_LINUX_6_15 = """
import fcntl
real = fcntl.ioctl
def ioctl(descriptor, request, *rest):
    if request == 0xC040FF0B:  # PIDFD_GET_INFO
        raise OSError(25, "Inappropriate ioctl for device")
    return real(descriptor, request, *rest)
fcntl.ioctl = ioctl
"""


@pytest.fixture
def old_kernel(lab):
    lab.env["PYTHONPATH"] = str(lab.write("site/sitecustomize.py", AS_BEFORE_LINUX_6_15).parent)


@pytest.fixture
def new_kernel():
    if tuple(map(int, os.uname().release.split("-")[0].split(".")[:2])) < (6, 15):
        pytest.skip("needs Linux 6.15, to read the status of a process that a shell has reaped")


def run_script(lab, code, command="{python} train.py"):
    lab.write("train.py", TRAINS + code)
    lab.write("torchrun", (JOBS / "launcher.py").read_text())
    typed = command.format(python=PYTHON)
    return lab.dstui("--run-dir", "run", "--retry", "1", "--", *(sh(typed) if ";" in typed else shlex.split(typed)))


def assert_succeeded_once(lab, done):
    assert (done.returncode, lab.attempt().number, lab.diagnosis()["outcome"]) == (0, 1, "succeeded"), done.stderr


def helpers(lab):
    watcher = wait_for(lambda: read_watch(lab.attempt().watch).watching).watcher.pid
    return lab.recording().recorders[-1].recorder.pid, watcher


def in_a_gap(lab, viewer, happen):
    """The recorder dies, and nobody can bring it back before `happen` has returned."""
    recorder, watcher = helpers(lab)
    for pid in (viewer.pid, watcher):
        os.kill(pid, signal.SIGSTOP)
    os.kill(recorder, signal.SIGKILL)
    wait_for(lambda: not is_running(recorder))
    happen()
    for pid in (viewer.pid, watcher):
        os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize(("script", "status"), [("exit 3", 3), ("kill -BUS $$", 135), ("true", 0)])
def test_a_job_that_changes_its_user_where_root_may_not_inspect_it(lab, script, status):
    if os.geteuid():
        pytest.skip("needs root, to change the user")
    nobody = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups"]
    done = lab.run([*nobody, "sh", "-c", f"sleep 0.3; {script}"], before=["setpriv", "--bounding-set", "-sys_ptrace"])
    assert (done.returncode, lab.diagnosis()["outcome"]) == (status, "failed" if status else "succeeded")


@pytest.mark.parametrize(("order", "status", "ranks"), [("segfault()", 1, [1]), ("sys.exit(0)", 0, [])])
def test_under_gvisor_whose_proc_shows_0_for_every_process(lab, order, status, ranks):
    sandbox = ["runsc", f"--root={lab.folder}/runsc", "--network=none", "--ignore-cgroups", "do"]
    if not shutil.which("runsc") or subprocess.run([*sandbox, "true"], capture_output=True).returncode:
        pytest.skip("needs gVisor's runsc, and root")
    lab.order(1, f"time.sleep(2); {order}")
    # Without statuses only the order tells, so rank 0 must not end within the same look.
    slow_end = "import signal; signal.signal(15, lambda *_: (time.sleep(1), os._exit(1)))"
    lab.order(0, f"{slow_end}; time.sleep({200 if status else 2}); sys.exit(0)")
    job = shlex.join([DSTUI, "--run-dir", "run", "--", *small_job()])
    script = f"{job} > /dev/null 2>&1; echo status=$?; {DSTUI} diagnose run --json | tr -d ' \\n'"
    inside = f"cd $(mktemp -d) && echo {shlex.quote(lab.read('do-1'))} > do-1"
    inside += f" && echo {shlex.quote(lab.read('do-0'))} > do-0 && {script}"
    said = subprocess.run([*sandbox, *sh(inside)], cwd="/", capture_output=True, text=True, timeout=200).stdout
    assert f"status={status}\n" in said
    assert f'"ranks":{ranks}' in said


@pytest.mark.parametrize(
    "command",
    [
        "{python} train.py",
        "{python} train.py; echo Finished",
        "{python} torchrun 2 {python} train.py",
        "{python} torchrun 2 {python} train.py; echo Finished",
    ],
)
@pytest.mark.parametrize("kernel", ["as it is", "old"])
def test_a_caught_exception_after_the_last_step_is_no_failure(lab, request, command, kernel):
    if kernel == "old":
        request.getfixturevalue("old_kernel")
    assert_succeeded_once(lab, run_script(lab, CATCHES, command))


@pytest.mark.parametrize(
    "code",
    [
        "server = helper(*SERVER); train(); server.terminate(); server.wait()",
        "server = helper(*SERVER); train(); server.kill(); server.wait()",
        "server = helper(*SERVER); train(); server.send_signal(signal.SIGINT); server.wait()",
        "server = helper(*SERVER); train(); server.terminate(); train()",
        "server = helper('-c', 'import signal as s; s.signal(15, lambda *_: exit(1)); s.pause()'); train()\n"
        "server.terminate(); server.wait()",
        "pair = [helper(*SERVER, LOCAL_RANK=n, RANK=n, WORLD_SIZE='2') for n in '01']; train()\n"
        "for one in pair: one.kill()",
        "group = subprocess.Popen([sys.executable, 'torchrun', '2', sys.executable, *SERVER], start_new_session=True)\n"
        "train(); os.killpg(group.pid, signal.SIGTERM); group.wait()",
        "code = 'import signal as s; s.signal(15, lambda *_: exit(1)); s.pause()'\n"
        "pair = [helper('-c', code, LOCAL_RANK=n, RANK=n, WORLD_SIZE='2') for n in '01']; train()\n"
        "for one in pair: one.terminate(); one.wait()",
        "train(); helper('-c', 'import time; time.sleep(0.3); raise OSError(\"no upload\")').wait()",
        "train(); subprocess.run([sys.executable, '-c', 'import time; time.sleep(0.3); raise OSError(\"no upload\")'])",
    ],
)
def test_a_helper_of_the_jobs_own_is_no_rank_of_its_training(lab, code):
    assert_succeeded_once(lab, run_script(lab, code))


def test_a_wrapper_may_end_a_server_beside_its_launcher(lab):
    server = "LOCAL_RANK=0 {python} -c 'import time; time.sleep(200)' &"
    done = run_script(lab, "train()", server + " {python} torchrun 2 {python} train.py; kill $!; wait")
    assert_succeeded_once(lab, done)


@pytest.mark.parametrize(
    ("code", "command", "cause"),
    [
        ("train(); raise KeyError('labels')", "{python} train.py", "user_exception"),
        ("train(); os.kill(os.getpid(), 11)", "{python} train.py", "native_crash"),
        ("train(); os.abort()", "{python} train.py > a.log 2>&1; sleep 1; tail a.log", "native_crash"),
        ("train(); sys.exit('the loss is no number')", "LOCAL_RANK=0 {python} train.py", "unknown"),
        (
            "train(); raise KeyError('labels')",
            "{python} -c 'import os; os.system(\"{python} train.py\")'",
            "user_exception",
        ),
        ("train(); os.kill(os.getpid(), 15)", "{python} torchrun 1 {python} train.py", "terminated"),
        (
            "train(); os.environ['RANK'] == '1' and os.kill(os.getpid(), 9)",
            "for n in 0 1; do RANK=$n LOCAL_RANK=$n WORLD_SIZE=2 {python} train.py & done; wait",
            "terminated",
        ),
    ],
)
def test_a_wrapper_that_exits_0_over_a_dead_training_is_caught(lab, new_kernel, code, command, cause):
    done = run_script(lab, code, f"ulimit -c 0; {command}; echo Finished")
    assert (done.returncode, lab.diagnosis()["cause"]) == (1, cause), done.stderr


def test_a_traceback_whose_end_nobody_saw_is_named_as_a_doubt(lab, old_kernel):
    done = run_script(lab, "train(); raise KeyError('labels')", "{python} train.py; echo Finished")
    found = lab.diagnosis()
    # The recorder may happen to see the zombie, and then there is proof.
    assert (done.returncode, found["outcome"]) in ((0, "succeeded"), (1, "failed"))
    assert "KeyError" in " ".join([found["summary"], *found["notes"]])
    assert done.returncode or found["confidence"] == "likely"


def test_a_failure_while_no_recorder_runs_keeps_its_status(lab, new_kernel):
    viewer = lab.start(RANK, ranks=1)
    in_a_gap(lab, viewer, lambda: (lab.order(0, "sys.exit(3)"), wait_for(lambda: not is_running(lab.pid(0)))))
    assert viewer.wait(60) == 3


def test_a_new_recorder_that_is_still_there_does_not_make_a_failed_job_a_running_one(lab):
    viewer = lab.start(RANK, ranks=1)
    first, watcher = helpers(lab)
    os.kill(first, signal.SIGKILL)
    second = wait_for(lambda: lab.recording().recorders[1:])[0].recorder.pid
    wait_for(lambda: (recording := lab.recording()).samples[-1].time > recording.gaps[0][1])
    for pid in (viewer.pid, watcher, second):
        os.kill(pid, signal.SIGSTOP)
    lab.order(0, "sys.exit(3)")
    wait_for(lambda: not is_running(lab.pid(0)))
    for number in (signal.SIGHUP, signal.SIGCONT):
        viewer.send_signal(number)
    status = viewer.wait(60)
    for pid in (watcher, second):
        os.kill(pid, signal.SIGCONT)
    assert status in (1, 3)
    assert "job is still running" not in viewer.output.read_text()


@pytest.mark.parametrize(("ranks", "status"), [(1, 1), (2, 0)])
def test_an_unknown_status_is_0_only_if_a_whole_training_succeeded(lab, old_kernel, ranks, status):
    script = f"""
import os, subprocess, time
ranked = [os.environ | {{"RANK": str(n), "LOCAL_RANK": str(n), "WORLD_SIZE": "{ranks}"}} for n in range({ranks})]
children = [subprocess.Popen({RANK}, env=variables) for variables in ranked]
while not os.path.exists("go"): time.sleep(0.02)
"""
    viewer = lab.start([PYTHON, "-c", script], ranks=ranks)
    lab.finish()
    wait_for(lambda: sum(process.status == 0 for process in lab.recording().processes) == ranks)
    job = lab.recording().job.pid
    in_a_gap(lab, viewer, lambda: (lab.write("go", ""), wait_for(lambda: not procfs.stat(job))))
    assert viewer.wait(60) == status
    assert "status is unknown" in viewer.output.read_text()


@pytest.mark.parametrize("clean_up", ["terminate", "kill"])
@pytest.mark.parametrize("was_seen", [False, True])
def test_after_a_gap_the_rank_that_the_launcher_ended_is_not_named(lab, clean_up, was_seen):
    script = f"""
import os, subprocess, time
def wait(name):
    while not os.path.exists(name): time.sleep(0.02)
wait("go")
ranks = [subprocess.Popen({RANK}, env=os.environ | {{"RANK": n, "LOCAL_RANK": n, "WORLD_SIZE": "2"}}) for n in "01"]
ranks[1].wait(); open("reaped", "w"); wait("clean-up")
ranks[0].{clean_up}(); open("cleaned", "w"); wait("end"); ranks[0].wait(); exit(250)
"""
    lab.write("go", "") if was_seen else None
    viewer = lab.start([PYTHON, "-c", script], ranks=2 if was_seen else 0)

    def rank_1_dies():
        lab.write("go", "")
        lab.pid(0)
        lab.order(1, "os.abort()")
        wait_for((lab.folder / "reaped").exists)
        if was_seen:
            lab.write("clean-up", "")
            wait_for(lambda: not is_running(lab.pid(0)))

    in_a_gap(lab, viewer, rank_1_dies)
    wait_for(lambda: (recording := lab.recording()).gaps and any(p.seen.rank == 0 for p in recording.processes))
    lab.write("clean-up", "")
    wait_for(lambda: any(process.seen.rank == 0 and process.exit for process in lab.recording().processes))
    lab.write("end", "")
    viewer.wait(60)
    found = lab.diagnosis()
    assert (found["outcome"], found["suspects"]) == ("failed", [])
    assert found["ranks"] in ([], [1])


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("failing", [0, 2])
def test_with_one_dstui_for_each_slurm_task_a_failed_task_fails_the_run(lab, failing, at_once):
    lab.env |= {"SLURM_JOB_ID": "0", "SLURM_STEP_ID": "0", "SLURM_NTASKS": "3"}
    viewers = []
    for task in range(3):
        lab.env |= {"SLURM_PROCID": str(task), "SLURM_LOCALID": str(task), "RANK": str(task)}
        lab.order(task, "raise KeyError('labels')" if task == failing else "pass")
        viewers.append(lab.spawn([DSTUI, "--run-dir", "run", "--", *RANK]))
        if task == failing and not at_once:
            viewers[-1].wait(60)
    for task in range(3):
        lab.pid(task)
    lab.finish()
    assert [viewer.wait(60) for viewer in viewers] == [int(task == failing) for task in range(3)]
    found = lab.diagnosis()
    assert (found["outcome"], found["cause"]) == ("failed", "user_exception")
    assert f"It was task {failing}" in found["notes"][0]
    session = Session.open([lab.run_dir])
    session.poll()
    rows = take_snapshot(session).hosts
    assert [row.state for row in rows] == ["failed first", "finished", "finished"]
    assert len({row.name for row in rows}) == 3
