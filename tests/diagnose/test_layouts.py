"""Folders and files as launchers and schedulers leave them."""

import os
import time
from datetime import timedelta

import pytest

from tests.support.logs import (
    CUDA_OOM,
    LOST_PEER,
    NOON,
    diagnosis_of,
    kills,
    start,
    success,
    torchrun_failure,
    traceback,
)

TOMORROW = NOON + timedelta(days=1)
OOM_KILL = "[812.4] Out of memory: Killed process {} ({}) total-vm:9000kB, anon-rss:8000kB\n"
STEPS = "".join(f"step {step} loss 1.{step}\n" for step in range(1, 20))


def test_of_appended_runs_the_latest_is_diagnosed_and_the_others_listed():
    found = diagnosis_of(start(2) + traceback(CUDA_OOM, 0) + kills(1) + start(2, TOMORROW) + kills(-7, at=TOMORROW))
    assert found.cause == "shm_exhausted"
    assert any("2025-03-01" in note and "gpu_oom" in note for note in found.notes)


def test_a_traceback_belongs_to_the_kills_that_follow_it_where_no_start_was_printed():
    found = diagnosis_of(kills(-7) + traceback(CUDA_OOM, 1) + kills(1, at=TOMORROW))
    assert (found.cause, found.ranks) == ("gpu_oom", (1,))
    assert any("shm_exhausted" in note for note in found.notes)


def test_a_later_run_that_prints_no_start_still_replaces_the_failed_one():
    assert diagnosis_of(traceback(CUDA_OOM, 0) + torchrun_failure((0, 0, 1)) + STEPS).outcome == "incomplete"


def test_a_restart_that_fails_too_does_not_hide_the_first_crash():
    crash = torchrun_failure((1, 1, -11)).partition("Traceback")[0].replace("901", "555")
    assert (
        diagnosis_of(
            crash + traceback("RuntimeError: Gloo connectFullMesh failed") + torchrun_failure((1, 1, 1))
        ).exit_code
        == -11
    )


def test_of_several_slurm_jobs_the_last_is_read_with_both_its_files():
    found = diagnosis_of(
        {
            "slurm-998.err": traceback(CUDA_OOM),
            "slurm-1002.out": start(2) + kills(1),
            "slurm-1002.err": traceback("KeyError: 1", 1),
        }
    )
    assert (found.cause, found.files) == ("user_exception", ("slurm-1002.out", "slurm-1002.err"))
    assert any("slurm-998.err" in note for note in found.notes)


def test_per_rank_files_of_an_earlier_launch_are_left_out():
    found = diagnosis_of(
        {
            "20250301090000_rank0.log": traceback(CUDA_OOM),
            "20250301120000_rank0.log": traceback(LOST_PEER),
            "20250301120001_rank1.log": traceback("KeyError: 1"),
        }
    )
    assert (found.cause, found.ranks) == ("user_exception", (1,))


def test_a_days_old_file_is_an_earlier_run(lab):
    old = lab.write("logs/old.log", traceback(CUDA_OOM))
    os.utime(old, (0, time.time() - 3 * 86_400))
    lab.write("logs/new.log", STEPS)
    assert lab.diagnosis("logs")["outcome"] == "incomplete"


def test_the_node_with_the_cause_wins_over_the_node_with_its_victims():
    victims = start(2, nodes=2) + traceback(LOST_PEER, 0) + traceback(LOST_PEER, 1) + kills(1)
    culprit = start(2, nodes=2, node=1) + traceback(CUDA_OOM, 3) + kills(1)
    for logs in ({"node-0.log": victims, "node-1.log": culprit}, {"node-0.log": culprit, "node-1.log": victims}):
        found = diagnosis_of(logs)
        assert (found.cause, found.ranks) == ("gpu_oom", (3,))


def test_under_pdsh_the_silent_death_on_one_host_wins():
    def on(host, text):
        return "".join(f"{host}: {line}\n" for line in text.splitlines())

    starts = on("node0", start(2, nodes=2)) + on("node1", start(2, nodes=2, node=1))
    found = diagnosis_of(starts + on("node0", traceback(LOST_PEER, 0) + kills(1)) + on("node1", kills(-9, [300, 1])))
    assert (found.cause, found.hosts, [suspect.rank for suspect in found.suspects]) == ("host_oom", ("node1",), [3])


@pytest.mark.parametrize(("pid", "ranks", "confidence"), [(901, (1,), "certain"), (55, (), "likely")])
def test_a_kernel_log_confirms_a_kill_only_by_pid(pid, ranks, confidence):
    found = diagnosis_of({"dmesg.txt": OOM_KILL.format(pid, "python"), "train.log": start(2) + kills(-9)})
    assert (found.cause, found.ranks, found.confidence) == ("host_oom", ranks, confidence)


@pytest.mark.parametrize(
    ("log", "cause"), [(success(1), None), (STEPS, None), (traceback("KeyError: 1") + kills(1), "user_exception")]
)
def test_a_kernel_logs_other_kills_change_nothing(log, cause):
    assert diagnosis_of({"dmesg.txt": OOM_KILL.format(55, "chrome"), "train.log": log}).cause == cause
