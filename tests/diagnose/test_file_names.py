"""A number in a file's name is a job id or a rank only where something shows it."""

import os
import time

import pytest

from tests.support.logs import CUDA_OOM, LOST_PEER, diagnosis_of, kills, start, traceback

STEPS = "step 1 loss 1.5\n"
CANCELLED = "slurmstepd: error: *** JOB {} ON gpu-7 CANCELLED AT 2025-03-01T12:00:00 DUE TO TIME LIMIT ***\n"


@pytest.mark.parametrize(
    "names",
    [
        "node-001.out node-002.out",
        "gpu_101.err gpu_102.err",
        "seed_1234.out seed_4321.out",
        "train-20250301.out train-20250302.out",
        "checkpoint-500.out checkpoint-1000.out",
        "slurm-1234_5.out slurm-1234_6.out",
        "slurm-1234-100.out slurm-1234-101.out",
    ],
)
def test_a_higher_number_does_not_hide_the_other_node(names):
    culprit = start(2, nodes=2) + traceback(CUDA_OOM, 1) + kills(1)
    victim = start(2, nodes=2, node=1) + traceback(LOST_PEER, 2) + kills(1)
    found = diagnosis_of(dict(zip(names.split(), (culprit, victim), strict=True)))
    assert (found.cause, found.ranks, len(found.files)) == ("gpu_oom", (1,), 2)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("slurm-{}.out", ""),
        ("slurm-{}_5.out", ""),
        ("train.o{}", ""),
        ("train-{}.out", CANCELLED),
        ("llama-7-{}.err", "SLURM_JOB_ID={}\n"),
        ("train_{}_3.out", "Job ID: {}\n"),
    ],
)
def test_a_job_id_leaves_the_earlier_job_out(name, said):
    found = diagnosis_of({name.format(998): said.format(998) + traceback(CUDA_OOM), name.format(1002): STEPS})
    assert (found.outcome, found.files) == ("incomplete", (name.format(1002),))


def ranks_named(names, launcher=""):
    """The first file has the failure."""
    failed, *others = names.split()
    logs = {failed: traceback(CUDA_OOM)} | dict.fromkeys(others, STEPS)
    return diagnosis_of(logs | {"launcher.log": launcher} if launcher else logs).ranks


@pytest.mark.parametrize(
    "names",
    [
        "lora_rank16.log",
        "lora-rank-8.log",
        "lora_rank1.log lora_rank2.log",
        "r16_rank16.log",
        "rank64_alpha128.log",
        "rank16.log rank8.log rank32.log",
        "rank2.log rank1.log rank4.log",
        "llama_rank2.log llama_rank1.log",
        "lowrank4.log",
        "lora_rank16/train.log",
        "node_rank1.log node_rank0.log",
        "node1/rank1.log node1/rank0.log node0/rank0.log node0/rank1.log",
    ],
)
def test_a_name_that_may_mean_something_else_gives_no_rank(names):
    assert ranks_named(names) == ()


@pytest.mark.parametrize(
    ("names", "rank"),
    [
        ("20250301120000_rank16.log", 16),
        ("out/1/rank.08/stderr", 8),
        ("rank3.log", 3),
        ("lora_rank16_rank1.log", 1),
        ("lora_rank16/rank1.log lora_rank16/rank0.log", 1),
        ("train_lora_rank1.log train_lora_rank0.log", 1),
        ("train_rank8.log train_rank9.log train_rank10.log", 8),
        ("node1/rank1.log node0/rank0.log", 1),
    ],
)
def test_a_ranks_own_file_names_it(names, rank):
    assert ranks_named(names) == (rank,)


@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        ("train_rank1.log", (1,)),
        ("lora_rank1.log", ()),
        ("rank3.log", ()),
        ("lora_rank16/attempt_0/1/stderr.log", (1,)),
    ],
)
def test_the_world_size_bears_a_name_out_or_refutes_it(name, ranks):
    assert ranks_named(name, start(2) + kills(1)) == ranks


def test_a_file_with_the_launchers_lines_is_no_ranks_own():
    assert diagnosis_of({"rank1.log": start(2) + traceback(CUDA_OOM) + kills(1)}).ranks == ()


def test_an_old_lora_run_is_no_quiet_rank(lab):
    os.utime(lab.write("logs/lora_rank16.log", traceback(CUDA_OOM)), (0, time.time() - 3 * 86_400))
    lab.write("logs/lora_rank32.log", STEPS)
    assert lab.diagnosis("logs")["files"] == ["lora_rank32.log"]


@pytest.mark.parametrize(
    ("name", "cause"), [("train-7.out", "scheduler_kill"), ("node-007.out", None), ("slurm-1234_7.out", None)]
)
def test_slurm_is_asked_only_about_what_can_be_a_job_id(lab, name, cause):
    now = int(time.time())
    lab.write("bin/sacct", f"#!/bin/sh\necho '7|TIMEOUT|{now - 60}|{now}|01:00|{lab.folder}'\n").chmod(0o755)
    lab.env["PATH"] = str(lab.folder / "bin")
    assert lab.diagnosis(lab.write(name, STEPS))["cause"] == cause
