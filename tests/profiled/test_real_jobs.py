"""Faults are planted in real two-rank DeepSpeed jobs, one after the other, and `dstui profile` names each."""

import json
import os
import shutil
import subprocess

import pytest

from dstui.probes import procfs
from tests.support.harness import JOBS
from tests.support.launchers import free_port
from tests.support.slowed import CONFIG, plain_job, switch, timed_share, trainer_job

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("torch_environment"), pytest.mark.timeout(900)]
SECONDS = os.environ.get("PROFILE_SECONDS", "20")


def profile(lab, *target):
    done = lab.dstui("profile", *(target or [lab.run_dir]), "--seconds", SECONDS, "--json")
    assert (done.returncode, done.stderr) == (0, "")
    found = json.loads(done.stdout)
    print(found["summary"], found["shares"], [fix["title"] for fix in found["fixes"]], found["notes"])
    return found


def planted(lab, job, fault, bottleneck, ranks, function, *target):
    switch(lab, fault, job)
    found = profile(lab, *target)
    assert (found["bottleneck"], found["ranks"]) == (bottleneck, ranks)
    assert function in found["summary"] and found["fixes"]
    if bottleneck in ("data", "saving", "evaluation", "optimizer"):
        for rank in (0, 1):
            assert_near(lab, found, rank, bottleneck, found["shares"][str(rank)].get(bottleneck, 0))
    if bottleneck == "straggler":
        assert_near(lab, found, 1, "rescale", int(found["summary"].split(": ")[1].split("%")[0]) / 100)
    return found


def assert_near(lab, found, rank, phase, share):
    """One interval in twenty misses, and these tests have two dozen. So one and a half errors count too."""
    timed = timed_share(lab, rank, phase, found["began"], found["seconds"])
    print(f"  rank {rank}, {phase}: {share:.0%}, by its timer {timed:.0%}")
    assert abs(share - timed) <= max(0.1, 1.5 * max(found["errors"][str(rank)].values()))


def assert_blameless(lab, job, *target):
    switch(lab, "healthy", job)
    found = profile(lab, *target)
    if found["bottleneck"] == "cpu" and "See what else runs" in found["fixes"][0]["title"]:
        pytest.skip("other processes take this machine's cores")
    assert (found["bottleneck"], found["ranks"], found["fixes"]) == (None, [], [])


def test_a_plain_loop(lab):
    job = lab.start(plain_job(lab))
    found = planted(lab, job, "slow data", "data", [0, 1], "decode_row, slowed.py:")
    assert found["evidence"][0]["text"] == "time.sleep(0.05)"
    found = planted(lab, job, "slow workers", "data", [0, 1], "workers are in decode_row")
    assert "--num_workers" in found["fixes"][0]["command"]
    planted(lab, job, "slow data on one rank", "data", [1], "decode_row")
    planted(lab, job, "slow generator", "data", [0, 1], "endless")
    planted(lab, job, "sleeping rank", "straggler", [1], "rescale_targets, slowed.py:")
    planted(lab, job, "computing rank", "straggler", [1], "rescale_targets, slowed.py:")
    assert "--save_steps" in planted(lab, job, "saves", "saving", [0, 1], "save_checkpoint")["fixes"][0]["command"]
    found = planted(lab, job, "evaluations", "evaluation", [0, 1], "evaluate, slowed.py:")
    assert "--eval_steps" in found["fixes"][0]["command"]
    planted(lab, job, "large collectives", "communication", [0, 1], "main, slowed.py:")

    allowed = sorted(os.sched_getaffinity(0))
    hold_to(lab, allowed[:1])
    planted(lab, job, "healthy", "cpu", [0, 1], "2 ranks share 1 core")
    hold_to(lab, allowed)
    assert_blameless(lab, job)


def hold_to(lab, cores):
    for rank in (0, 1):
        for thread in procfs.numbered(f"/proc/{lab.pid(rank)}/task"):
            os.sched_setaffinity(thread, cores)


def test_a_trainer_that_dstui_did_not_start(lab):
    job = lab.spawn(trainer_job(lab))
    target = "--pid", job.pid
    try:
        found = planted(lab, job, "slow data", "data", [0, 1], "__getitem__, slowed_trainer.py:", *target)
        assert "--dataloader_num_workers" in found["fixes"][0]["command"]
        planted(lab, job, "sleeping rank", "straggler", [1], "rescale_targets", *target)
        found = planted(lab, job, "saves", "saving", [0, 1], "_save_checkpoint", *target)
        assert "- --save_steps 1" in found["fixes"][0]["diff"]
        found = planted(lab, job, "evaluations", "evaluation", [0, 1], "evaluate", *target)
        assert "- --eval_steps 10" in found["fixes"][0]["diff"]
        assert_blameless(lab, job, *target)
    finally:
        subprocess.run(["kill", "-9", *(lab.read(f"pid-{rank}") for rank in (0, 1))], check=False)


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_spawned_ranks_are_told_from_a_pool(lab, method):
    shutil.copy(JOBS / "spawned.py", lab.folder)
    job = lab.spawn(["python", "spawned.py", method, f"tcp://127.0.0.1:{free_port()}"])
    lab.pid(0), lab.pid(1)
    found = profile(lab, "--pid", job.pid)
    assert (found["bottleneck"], list(found["shares"])) == ("data", ["0", "1"]) and "read_batch" in found["summary"]


def test_too_many_threads(lab):
    lab.env["OMP_NUM_THREADS"] = lab.env["MKL_NUM_THREADS"] = str(4 * os.cpu_count())
    lab.env["MKL_DYNAMIC"] = "false"
    job = lab.start(plain_job(lab, "--width", "512"))
    found = planted(lab, job, "healthy", "cpu", [0, 1], "busy threads")
    assert f"OMP_NUM_THREADS={max(1, len(os.sched_getaffinity(0)) // 2)} " in found["fixes"][0]["command"]


def test_the_offloaded_optimizer(lab):
    zero = {"stage": 2, "reduce_bucket_size": 20_000_000, "offload_optimizer": {"device": "cpu"}}
    config = CONFIG | {"zero_optimization": zero, "optimizer": {"type": "AdamW"}}
    job = lab.start(plain_job(lab, "--width", "512", "--repeat", "1", "--optimizer_passes", "100", config=config))
    found = planted(lab, job, "healthy", "optimizer", [0, 1], "offloaded optimizer")
    assert '+ zero_optimization.offload_optimizer.device: "none"' in found["fixes"][-1]["diff"]
