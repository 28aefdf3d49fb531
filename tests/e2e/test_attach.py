"""`dstui PATH` on jobs that it did not start."""

import shlex

import pytest

from dstui.session.session import Session
from dstui.views.take_snapshot import take_snapshot
from tests.support import logs
from tests.support.harness import DSTUI, is_running, sh, small_job, unshared, wait_for, with_tmpfs

pytestmark = pytest.mark.slow

JOB = shlex.join(small_job())


def attach(lab, path, ranks=2):
    lab.pid(ranks - 1)
    viewer = lab.spawn([DSTUI, "--run-dir", lab.run_dir, path])
    lab.wait_for_ranks(ranks)
    return viewer


@pytest.mark.parametrize("redirection", ["&> logs/a/train.log", "2>&1 | tee logs/a/train.log > /dev/null"])
def test_the_writers_of_a_log_are_watched(lab, redirection):
    lab.spawn(sh(f"mkdir -p logs/a; {JOB} {redirection}"))
    viewer = attach(lab, "logs")
    assert lab.diagnosis("logs")["outcome"] == "running"
    lab.order(1, "print('last words'); segfault()")
    assert viewer.wait(60) == 0
    assert "last words" in viewer.output.read_text()
    assert "Rank 1 died of SIGSEGV" in viewer.output.read_text()


def test_a_job_in_a_container_has_the_containers_shm_and_limit(lab, limited):
    contained = [*unshared("--pid", "--fork"), *with_tmpfs(sh(f"{JOB} &> train.log; true"))]
    lab.spawn(limited(300, contained))
    lab.pid(1)
    viewer = lab.spawn([DSTUI, "--run-dir", lab.run_dir, "train.log"])
    wait_for(lambda: (recording := lab.recording()) and any(len(sample.loads) == 2 for sample in recording.samples))
    sample = lab.recording().samples[-1]
    assert (sample.shm.total, sample.memory.total) == (64 << 20, 300 << 20)
    lab.order(1, "map_shm(128)")
    viewer.wait(60)
    diagnosis = lab.diagnosis()
    assert (diagnosis["cause"], diagnosis["ranks"], diagnosis["confidence"]) == ("shm_exhausted", [1], "certain")


def test_interrupting_the_viewer_leaves_the_job_and_stop_spares_its_neighbours(lab):
    lab.spawn(sh(f"sleep 200 & echo $! > neighbour; {JOB} &> train.log; wait"))
    viewer = attach(lab, "train.log")
    follower = lab.spawn(["tail", "-f", "train.log"])
    viewer.send_signal(2)
    assert viewer.wait(60) == 0
    assert is_running(lab.pid(0))
    lab.dstui("stop", lab.run_dir)
    assert not is_running(lab.pid(0))
    assert is_running(int(lab.read("neighbour")))
    assert follower.poll() is None


def test_attaching_to_the_log_of_a_recorded_job_joins_that_recording(lab):
    lab.start(sh(f"{JOB} &> train.log"), ranks=2)
    viewer = lab.spawn([DSTUI, "train.log"])
    lab.order(0, "print('hello')")
    wait_for(lambda: "hello" in viewer.output.read_text())
    viewer.terminate()
    viewer.wait(60)
    assert f"dstui {lab.run_dir}" in viewer.output.read_text()
    assert len(list((lab.folder / "state/dstui/runs").iterdir())) == 1


def test_finished_logs_get_no_gauges_and_no_recording(lab):
    log = lab.write("train.log", logs.kills(-7))
    assert "SIGBUS" in lab.dstui("train.log").stderr
    assert not (lab.folder / "state").exists()
    session = Session.open([log], keep_lines=True)
    session.poll()
    snapshot = take_snapshot(session)
    assert (snapshot.gauges, snapshot.gauges_title) == ((), "not recorded")


def test_logs_that_appear_or_are_rewritten_later_are_read(lab):
    lab.write("logs/one.log", "step 1 loss 2.0\n")
    session = Session.open([lab.folder / "logs"])

    def cause():
        session.poll()
        return session.diagnose().cause

    assert cause() is None
    later = lab.write("logs/deep/down/training.log", logs.kills(-9))
    wait_for(lambda: cause() == "host_oom")
    later.write_text("a longer log of the next run\n" * 50 + logs.kills(-11))
    wait_for(lambda: cause() == "native_crash")


def test_a_folder_of_several_jobs_is_not_stopped(lab):
    for name in "ab":
        lab.spawn(sh(f"mkdir -p logs {name}; cd {name}; {JOB} &> ../logs/{name}.log"))
    pids = [int(wait_for(lambda name=name: lab.read(f"{name}/pid-1"))) for name in "ab"]
    lab.spawn([DSTUI, "--run-dir", lab.run_dir, "logs"])
    wait_for(lambda: (recording := lab.recording()) and recording.samples)
    done = lab.dstui("stop", lab.run_dir)
    still_running = list(map(is_running, pids))
    for name in "ab":
        lab.write(f"{name}/do-all", "sys.exit(0)")
    assert (done.returncode, still_running) == (2, [True, True])
    assert "several jobs" in done.stderr
