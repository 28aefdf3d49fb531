"""`dstui resume`, and a new start that goes on where the same command was cut off."""

import os
import shutil
import signal
import subprocess

import pytest

from tests.support.harness import DSTUI, is_running, wait_for
from tests.support.resuming import KILL, attempts, run_resuming, saving_job, start_resuming, steps_of, watch_of

pytestmark = pytest.mark.slow
WAIT = "Path('waits').touch(); time.sleep(600)"


def waiting_job(lab):
    lab.write("at-25", WAIT)
    viewer = start_resuming(lab, saving_job(lab))
    wait_for(lambda: (lab.folder / "waits").exists() and watch_of(lab, 1).watching)
    return viewer


def test_the_dry_run_prints_a_command_that_works_from_anywhere_and_starts_nothing(lab):
    lab.write("at-25", KILL)
    lab.env["NCCL_DEBUG"] = "it's on"
    lab.run(saving_job(lab))
    del lab.env["NCCL_DEBUG"]
    lab.write("at-21", "print('debug:', os.environ['NCCL_DEBUG'])")
    command = subprocess.check_output([DSTUI, "resume", lab.run_dir, "--dry-run"], cwd="/", env=lab.env, text=True)
    assert len(attempts(lab)) == 1
    output = subprocess.check_output(command, shell=True, cwd="/", env=lab.env, text=True)
    assert output.startswith("step 21/40") and "debug: it's on" in output


def test_it_resumes_once_with_the_status_of_the_job(lab):
    lab.write("at-15", KILL)
    lab.write("at-25", "raise SystemExit(7)")
    lab.run(saving_job(lab))
    assert [lab.dstui("resume", lab.run_dir).returncode for _ in range(2)] == [7, 0]
    assert [steps_of(attempt)[0] for attempt in attempts(lab)] == [1, 11, 21]
    done = lab.dstui("resume", lab.run_dir)
    assert (done.returncode, done.stderr) == (2, "dstui: not resumed: it has finished\n")


def test_a_running_job_is_refused_and_a_stopped_one_is_resumed_by_one_of_two(lab):
    viewer = waiting_job(lab)
    assert lab.dstui("resume", lab.run_dir).returncode == 2
    again = run_resuming(lab, saving_job(lab))
    assert again.returncode == 2 and "still runs" in again.stderr
    lab.dstui("stop", lab.run_dir)
    viewer.wait(30)
    both = [lab.spawn([DSTUI, "resume", str(lab.run_dir)]) for _ in range(2)]
    assert sorted(one.wait(60) for one in both) == [0, 2]
    assert len(attempts(lab)) == 2


def test_input_that_cannot_be_resumed_is_refused_with_its_reason(lab):
    lab.write("at-25", KILL)
    lab.run(saving_job(lab))
    shutil.copytree(lab.run_dir, lab.folder / "copy")
    shutil.rmtree(lab.folder / "out")
    for path, reason in (("copy", "a copy"), ("saving.py", "no run directory"), ("none", "none"), ("run", "no check")):
        done = lab.dstui("resume", path)
        assert done.returncode == 2 and reason in done.stderr and "Traceback" not in done.stderr


def test_a_file_named_resume_still_opens(lab):
    lab.write("resume", "step 3/10 loss 1.5\n")
    done = lab.dstui("--plain", "resume")
    assert done.returncode == 0 and "step 3/10" in done.stdout


def test_a_new_start_goes_on_after_the_schedulers_sigterm(lab):
    viewer = waiting_job(lab)
    viewer.terminate()
    assert viewer.wait(30) == 143
    assert run_resuming(lab, saving_job(lab)).returncode == 0
    assert steps_of(attempts(lab)[1])[0] == 21
    finished = run_resuming(lab, saving_job(lab))
    assert "its last attempt has finished" in finished.stderr and steps_of(attempts(lab)[2])[0] == 1


def test_a_new_start_goes_on_after_everything_was_killed_at_once(lab):
    viewer = waiting_job(lab)
    recording = lab.recording()
    pids = viewer.pid, watch_of(lab, 1).watching.watcher.pid, recording.started.recorder.pid, recording.job.pid
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not any(map(is_running, pids)))
    assert run_resuming(lab, saving_job(lab)).returncode == 0
    assert steps_of(attempts(lab)[1])[0] == 21


@pytest.mark.parametrize("how", ["stop", "ctrl-c", "another command", "edited config"])
def test_a_new_start_begins_anew(lab, how):
    lab.write("quirks.json", "{}")
    lab.write("at-25", WAIT)
    command = saving_job(lab, "--quirk", "quirks.json")
    viewer = start_resuming(lab, command)
    wait_for(lambda: (lab.folder / "waits").exists() and watch_of(lab, 1).watching)
    if how == "stop":
        lab.dstui("stop", lab.run_dir)
    else:
        viewer.send_signal(signal.SIGINT if how == "ctrl-c" else signal.SIGTERM)
    viewer.wait(30)
    if how == "edited config":
        lab.write("quirks.json", '{"rate": 2}')
    assert run_resuming(lab, [*command, "--keep", "9"] if how == "another command" else command).returncode == 0
    assert steps_of(attempts(lab)[1])[0] == 1


@pytest.mark.parametrize("prefix", [["timeout", "600"], ["sh", "-c", 'sleep 0.3 && exec "$@"', "sh"]])
def test_a_script_without_a_launcher_is_found_behind_a_prefix(lab, prefix):
    lab.write("at-25", "os.abort()")
    lab.run([*prefix, *saving_job(lab)])
    assert lab.dstui("resume", lab.run_dir).returncode == 0
    assert steps_of(attempts(lab)[1])[0] == 21 and list(lab.recording().started.command[: len(prefix)]) == prefix


@pytest.mark.parametrize("prefix", [[], ["env", "A=1"], ["nice", "-n", "1", "nohup"], ["timeout", "600"]])
def test_a_python_that_is_a_shim_at_first_hides_no_script(lab, prefix):
    python, *script = saving_job(lab)
    lab.write("shims/python3", f'#!/bin/sh\nsleep 0.3\nexec {python} "$@"\n').chmod(0o755)
    lab.write("at-25", "os.abort()")
    typed = [*prefix, "shims/python3", *script]
    lab.run(typed)
    resumed = [*typed, "--resume_from_checkpoint", str(lab.folder / "out/checkpoint-20")]
    assert lab.dstui("resume", lab.run_dir, "--dry-run").stdout.split()[-len(resumed) :] == resumed


def test_a_new_start_after_a_dead_run_neither_resumes_nor_overwrites(lab):
    dead = "[print(f'step {later}/40 loss nan') for later in range(26, 40)]"
    lab.write("at-25", f"{dead}; {KILL}")
    run_resuming(lab, saving_job(lab))
    again = run_resuming(lab, saving_job(lab))
    assert (again.returncode, len(attempts(lab))) == (2, 1) and "checkpoint-20" in again.stderr
