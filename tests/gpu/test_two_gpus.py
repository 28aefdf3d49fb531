"""A real ZeRO-2 job fails over NCCL. torchrun starts it, because the deepspeed launcher takes no UUIDs."""

import pytest

from dstui.session.session import Session
from dstui.views.take_snapshot import take_snapshot
from tests.support.harness import with_tmpfs
from tests.support.launchers import free_port

pytestmark = pytest.mark.needs("deepspeed", gpus=2)

STUCK = {"cause": "collective_timeout", "ranks": [1]}


def test_killed_rank(trial, lab):
    trial.run([*trial.torchrun(2), "ranks.py", "--fault", "kill"])
    trial.expect(verdict={"outcome": "failed", "ranks": [1], "exit_code": -9})
    found = lab.diagnosis()
    # Where the kernel's count of OOM kills cannot be read, one cannot be ruled out.
    assert found["cause"] == "terminated" or (found["cause"] == "host_oom" and found["confidence"] != "certain")
    session = Session.open([lab.run_dir])
    session.poll()
    assert [row.gpu for row in take_snapshot(session).ranks] == [str(card["index"]) for card in trial.machine.cards]


def test_hang_until_the_timeout(trial, lab):
    """RAS is off, so it is the Flight Recorder that names the collective."""
    lab.env["TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC"] = "2000"  # after a timeout torch waits four times this long
    job = [*trial.torchrun(2), "ranks.py", "--fault", "hang", "--timeout", "30"]
    trial.run(job, "--flight-recorder", "--hang-after", "5")
    trial.expect(verdict=STUCK | {"outcome": "failed"}, words=["rank 1 did not join all_reduce"])


def test_hang_named_by_ras(trial, lab):
    if trial.machine.software["nccl"] < [2, 24]:
        pytest.skip("needs NCCL 2.24, which brought RAS")
    lab.env |= {"NCCL_RAS_ENABLE": "1", "NCCL_RAS_ADDR": f"127.0.0.1:{free_port()}"}
    done = trial.run([*trial.torchrun(2), "ranks.py", "--fault", "hang"], "--hang-after", "5", "--on-hang", "stop")
    trial.expect(verdict=STUCK | {"outcome": "hung"}, words=["rank 1 did not join AllReduce"])
    assert done.returncode == 124


def test_small_shm(trial, lab):
    """One buffer of NCCL's takes 9.2 MiB. The variables leave it no way round /dev/shm."""
    lab.env |= {"NCCL_P2P_DISABLE": "1", "NCCL_NVLS_ENABLE": "0", "NCCL_CUMEM_HOST_ENABLE": "0"}
    trial.run([*trial.torchrun(2), "ranks.py"], before=with_tmpfs([], size="8m"))
    trial.expect(verdict={"outcome": "failed", "cause": "shm_exhausted"})
