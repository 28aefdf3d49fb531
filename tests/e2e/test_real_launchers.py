"""Real DeepSpeed, torchrun and accelerate on CPU."""

import os
import shlex
import signal
import sys
from datetime import datetime

import pytest

from tests.support.harness import DSTUI, is_running, sh, wait_for, with_tmpfs
from tests.support.launchers import deepspeed, free_port, torchrun

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("torch_environment")]


def verdict(diagnosis):
    return diagnosis["cause"], diagnosis["ranks"], diagnosis["confidence"]


def seconds_off(lab, diagnosis):
    return abs(datetime.fromisoformat(diagnosis["moment"]).timestamp() - float(lab.read("fault-time")))


def test_a_full_shm_kills_rank_2_silently_behind_a_wrapper(lab):
    lab.env |= {"FAULT": "shm", "FAULT_RANK": "2"}
    lab.write("step1.sh", f"mkdir out\n{shlex.join(deepspeed(4, 'train.py'))} &> out/training.log\ntrue\n")
    lab.write(
        "pipeline.py", "import os\nos.system('bash step1.sh')\nprint('---=== Finished Step 1 in 0:00:09 ===---')\n"
    )
    done = lab.run(with_tmpfs([sys.executable, "pipeline.py"]))
    diagnosis = lab.diagnosis()
    assert verdict(diagnosis) == ("shm_exhausted", [2], "certain")
    assert (diagnosis["exit_code"], diagnosis["step"]) == (-7, 7)
    assert seconds_off(lab, diagnosis) < 2
    assert diagnosis["files"] == ["console.log", "out/training.log"]
    assert "Finished Step 1" in done.stdout
    assert "rank 2 died of SIGBUS" in done.stderr
    assert done.returncode == 1


@pytest.mark.parametrize("launch", [deepspeed, torchrun])
@pytest.mark.long
def test_any_one_of_eight_silent_ranks_is_named(lab, launch):
    for rank in range(8):
        number = (signal.SIGKILL, signal.SIGSEGV)[(rank + (launch is torchrun)) % 2]
        for old in lab.folder.glob("pid-*"):
            old.unlink()
        lab.run_dir = lab.folder / f"run-{rank}"
        viewer = lab.start(launch(8, "rank.py", "--worker"), ranks=8)
        os.kill(lab.pid(rank), number)
        viewer.wait(60)
        diagnosis = lab.diagnosis()
        assert (diagnosis["ranks"], diagnosis["exit_code"]) == ([rank], -number)
        assert diagnosis["cause"] == ("terminated" if number == signal.SIGKILL else "native_crash")
        assert sum(process.seen.role == "rank" for process in lab.recording().processes) == 8


def test_a_healthy_job_with_loader_workers_succeeds(lab):
    done = lab.run(deepspeed(2, "train.py", "--num_workers", "2"))
    assert (done.returncode, lab.diagnosis()["outcome"]) == (0, "succeeded")
    ranks = [(p.seen.rank, p.status) for p in lab.recording().processes if p.seen.role == "rank"]
    assert sorted(ranks) == [(0, 0), (1, 0)]
    assert lab.diagnosis(lab.attempt().console)["outcome"] == "succeeded"


def test_accelerate_names_the_rank_that_raised(lab):
    lab.env |= {"FAULT": "raise"}
    options = ["--multi_gpu", "--num_processes", "2", "--main_process_port", free_port()]
    assert lab.run(["accelerate", "launch", *options, "train.py"]).returncode == 1
    diagnosis = lab.diagnosis()
    assert verdict(diagnosis) == ("user_exception", [1], "certain")
    assert "label 7 is not in the vocabulary" in diagnosis["summary"]
    assert seconds_off(lab, diagnosis) < 2


def test_the_victim_that_prints_and_exits_first_is_not_blamed(lab):
    lab.env |= {"FAULT": "raise", "FAULT_RANK": "0", "FAULT_STEP": "0", "TEARDOWN": "1", "EXIT_DELAY": "20"}
    lab.run(torchrun(2, "train.py"))
    for path in (lab.run_dir, lab.attempt().console):
        assert verdict(lab.diagnosis(path))[:2] == ("user_exception", [0])


def test_torchrun_restarts_clear_a_failure_only_when_they_succeed(lab):
    viewer = lab.start(torchrun(2, "--max-restarts", "1", "rank.py"), ranks=2)
    first = lab.pid(1)
    lab.order(1, "segfault()")
    wait_for(lambda: lab.pid(1) != first and is_running(lab.pid(0)))
    lab.wait_for_ranks(2)
    assert lab.diagnosis()["outcome"] == "running"
    lab.finish()
    assert viewer.wait(60) == 0
    assert "SIGSEGV" in " ".join(lab.diagnosis()["notes"])


@pytest.mark.long
def test_ranks_outlive_a_killed_launcher_and_can_be_stopped(lab):
    viewer = lab.start(deepspeed(2, "rank.py"), ranks=2)
    os.kill(next(p.seen.parent for p in lab.recording().processes if p.seen.role == "rank"), signal.SIGKILL)
    wait_for(lambda: lab.recording().job.status == 0)
    assert lab.diagnosis()["outcome"] == "running"
    assert lab.dstui("stop", lab.run_dir).returncode == 0
    assert viewer.wait(60) == 1
    assert not any(is_running(lab.pid(rank)) for rank in range(2))


def test_attaching_through_tee_finds_the_ranks(lab):
    lab.spawn(sh(f"mkdir logs; {shlex.join(deepspeed(2, 'rank.py'))} 2>&1 | tee logs/training.log"))
    lab.pid(1)
    viewer = lab.spawn([DSTUI, "--run-dir", lab.run_dir, "logs"])
    lab.wait_for_ranks(2)
    lab.order(0, "segfault()")
    viewer.wait(60)
    diagnosis = lab.diagnosis()
    assert verdict(diagnosis) == ("native_crash", [0], "certain")
    assert "PYTHONFAULTHANDLER=1 deepspeed --num_gpus 2 --master_port" in diagnosis["fixes"][0]["command"]


def test_a_cuda_oom_behind_a_wrapper_gets_the_launch_command_with_a_smaller_batch(lab):
    oom = "CUDA out of memory. Tried to allocate 1.00 GiB"
    lab.write("main.py", f"import time\ntime.sleep(1)\nraise RuntimeError({oom!r})\n")
    command = shlex.join(deepspeed(1, "main.py", "--model_name_or_path", "my model", "--zero_stage", "0"))
    lab.write("run.sh", f"{command} &> training.log\n")
    lab.run(["bash", "run.sh"])
    diagnosis = lab.diagnosis()
    assert verdict(diagnosis) == ("gpu_oom", [0], "certain")
    assert diagnosis["fixes"][0]["command"].startswith(f"{command} --per_device_train_batch_size 8")
    assert "run.sh" in diagnosis["fixes"][0]["detail"]


@pytest.mark.long
def test_a_batch_configuration_that_does_not_add_up(lab):
    lab.run(deepspeed(2, "train.py", "--train_batch_size", "30"))
    for path in (lab.run_dir, lab.attempt().console):
        diagnosis = lab.diagnosis(path)
        assert (diagnosis["cause"], diagnosis["confidence"]) == ("ds_config_error", "certain")
        assert diagnosis["fixes"][0]["title"].startswith("Set train_batch_size to 8")


@pytest.mark.long
def test_a_full_disk_at_checkpoint_time(lab):
    (lab.folder / "out").mkdir()
    lab.run(with_tmpfs(deepspeed(2, "train.py", "--output_dir", "out"), size="300k", at="out"))
    for path in (lab.run_dir, lab.attempt().console):
        diagnosis = lab.diagnosis(path)
        assert (diagnosis["cause"], diagnosis["fixes"][0]["command"]) == ("disk_full", "df -h out /tmp ~")


def test_a_real_oom_kill_is_certain_when_recorded_and_likely_from_the_log(lab, limited):
    lab.env |= {"FAULT": "oom"}
    lab.run(limited(2500, torchrun(2, "train.py")))
    assert verdict(lab.diagnosis()) == ("host_oom", [1], "certain")
    assert verdict(lab.diagnosis(lab.attempt().console)) == ("host_oom", [1], "likely")


@pytest.mark.long
def test_per_rank_log_files_name_the_rank(lab):
    lab.env |= {"FAULT": "raise", "FAULT_STEP": "0"}
    lab.run(
        sh(shlex.join(deepspeed(2, "--enable_each_rank_log", "logs", "train.py")) + " &> logs.txt; mv logs.txt logs")
    )
    for path in (lab.run_dir, "logs"):
        assert verdict(lab.diagnosis(path))[:2] == ("user_exception", [1])
