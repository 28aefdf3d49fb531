import os
import shlex
import signal
import sys

import pytest

from dstui.rundir.event_file import read_watch
from tests.support.harness import DSTUI, JOBS, sh, wait_for

pytestmark = pytest.mark.slow

GREEDY = [sys.executable, str(JOBS / "launcher.py"), "1", sys.executable, str(JOBS / "greedy.py")]


def retrying(lab, count, command):
    return [DSTUI, "--run-dir", str(lab.run_dir), "--retry", str(count), "--", *command]


def run(lab, count, command):
    return lab.dstui(*retrying(lab, count, command)[1:])


def tries(lab):
    return [line.split() for line in lab.read("tries").splitlines()]


@pytest.mark.parametrize("command", [GREEDY, sh(f"true; {shlex.join(GREEDY)} 2>&1")])
def test_retries_find_the_batch_that_fits_and_keep_the_global_batch(lab, command):
    done = run(lab, 5, command)
    assert (done.returncode, tries(lab)) == (0, [["8", "1"], ["4", "2"], ["2", "4"]]), done.stderr
    assert "attempt 3: Lower the batch per GPU from 4 to 2" in done.stderr
    assert len(list(lab.run_dir.glob("hosts/*/*/console.log"))) == 3
    assert "Attempt 1 failed (gpu_oom)" in lab.diagnosis()["notes"][0]


def test_the_exit_status_is_the_last_attempts(lab):
    done = run(lab, 1, GREEDY)
    assert (done.returncode, len(tries(lab))) == (1, 2)
    assert "Not run again: all retries are used up." in done.stderr


def test_retries_go_on_without_a_viewer_in_the_jobs_environment(lab):
    lab.env |= {"OWN": "kept"}
    hold = lab.write("hold", "")
    viewer = lab.spawn(retrying(lab, 2, GREEDY))
    wait_for(lambda: tries(lab) and read_watch(lab.attempt().watch).watching)
    os.killpg(viewer.pid, signal.SIGKILL)
    hold.unlink()
    wait_for(lambda: lab.diagnosis()["outcome"] == "succeeded")
    assert tries(lab)[-1] == ["2", "4", "kept"]


def test_a_stopped_job_is_not_run_again(lab):
    lab.write("hold", "")
    viewer = lab.spawn(retrying(lab, 2, GREEDY))
    wait_for(lambda: tries(lab) and read_watch(lab.attempt().watch).watching)
    viewer.terminate()
    assert (viewer.wait(60), len(tries(lab))) == (143, 1)


def test_it_declines_to_overwrite_a_checkpoint(lab):
    done = run(lab, 2, [*GREEDY, "--saves", "runs/a/checkpoint-50"])
    assert (done.returncode, len(tries(lab))) == (1, 1)
    assert "could overwrite the checkpoint" in done.stderr


def test_it_names_the_wrapper_that_it_will_not_edit(lab):
    lab.write("run.sh", f"{shlex.join(GREEDY)}\nexit $?\n")
    run(lab, 2, ["bash", "run.sh"])
    assert len(tries(lab)) == 1
    assert f"the command is built by {lab.folder}/run.sh" in lab.diagnosis()["notes"][-1]


def test_a_change_that_a_wrapper_undoes_is_tried_once(lab):
    script = "import time; print(1, file=open('tries', 'a')); time.sleep(.5); [open('tries') for _ in range(99)]"
    done = run(lab, 5, sh(f"ulimit -Sn 50; {shlex.join([*GREEDY[:4], '-c', script])}; exit $?"))
    assert len(tries(lab)) == 2
    assert "every safe fix has been tried" in done.stderr


LOADER = """
import argparse, sys, time
parser = argparse.ArgumentParser()
parser.add_argument("-j", "--num_workers", type=int, default=2)
parser.add_argument("--persistent_workers", action="store_true")
parser.add_argument("-b", type=int)
parser.add_argument("--local_rank")
parser.add_argument("paths", nargs="*")
print(*sys.argv[1:], file=open("tries", "a"), flush=True)
time.sleep(0.3)  # so that the recorder sees it
if parser.parse_args().num_workers:
    raise RuntimeError(
        "DataLoader worker (pid 7) is killed by signal: Bus error. "
        "It is possible that dataloader's workers are out of shared memory."
    )
"""


@pytest.mark.parametrize(
    ("start", "before", "after"),
    [
        ("train.py", "--local_rank=0 -j4 --persistent_workers data/ -b 64", "--local_rank=0 -j0 data/ -b 64"),
        ("-m train", "--persistent_workers -b64 -- -a", "--num_workers 0 -b64 -- -a"),
    ],
)
def test_a_retry_changes_no_word_but_its_own(lab, start, before, after):
    lab.write("train.py", LOADER)
    done = run(lab, 2, [sys.executable, *start.split(), *before.split()])
    assert (done.returncode, tries(lab)) == (0, [before.split(), after.split()]), done.stderr


def test_it_declines_where_a_word_may_be_a_value_or_a_positional_argument(lab):
    lab.write("loader.py", LOADER)
    lab.write("train.py", "import loader")
    done = run(lab, 2, [sys.executable, "train.py", "--num_workers", "4", "--persistent_workers", "data/"])
    assert (done.returncode, len(tries(lab))) == (1, 1)
    diagnosis = lab.diagnosis()
    assert "Not run again: dstui cannot drop --persistent_workers" in diagnosis["notes"][-1]
    assert not any("train.py" in (fix["command"] or "") for fix in diagnosis["fixes"] if "workers" in fix["title"])


def test_the_key_shows_the_fix_and_then_reruns_with_it(lab, terminal):
    terminal.open([DSTUI, "--run-dir", lab.run_dir, "--", *GREEDY, "--per_device_train_batch_size", "4"])
    terminal.shows("FAILED", "Rerun")
    wait_for(lambda: lab.recording().ended)
    terminal.press("r")
    terminal.shows("Run the job again?", "+ --per_device_train_batch_size 2")
    assert len(tries(lab)) == 1
    terminal.press("y")
    terminal.shows("SUCCEEDED")
    terminal.press("q")
    terminal.shows("status=0")
    assert tries(lab) == [["4", "1"], ["2", "2"]]
