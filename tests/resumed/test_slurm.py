"""A job under a real Slurm goes on after a failure and after a requeue."""

import shlex

import pytest

from tests.support.harness import wait_for
from tests.support.resuming import saving_job
from tests.support.resuming_on_nodes import both_fail

DSTUI = "dstui --run-dir run --resume 2 --"
GO_ON = "${DSTUI_CHECKPOINT:+--resume_from_checkpoint $DSTUI_CHECKPOINT}"
SRUN = "srun --task-prolog $PWD/prolog"


@pytest.mark.parametrize("starter", [f"{SRUN} {DSTUI}", f"{DSTUI} {SRUN}"], ids=["each", "around"])
def test_a_failure_and_then_a_requeue(lab, slurm, starter):
    both_fail(lab, 15)
    lab.write("each-25", "if first < 20: Path(f'waits-{is_first_rank}').touch(); time.sleep(600)")
    lab.write("prolog", "#!/bin/sh\necho export RANK=$SLURM_PROCID\necho export WORLD_SIZE=2\n").chmod(0o755)
    task = ["sh", "-c", f"exec {shlex.join(saving_job(lab, '--seconds', '0.1'))} {GO_ON}"]
    lab.write("job.sh", f"#!/bin/sh\n{starter} {shlex.join(task)}\n")
    job = slurm("sbatch --parsable --nodes 2 --requeue --open-mode append --output said job.sh")

    def until(condition):
        wait_for(
            lambda: condition() or slurm(f"squeue -h -t all -j {job} -o %T") == "FAILED", 200, lambda: lab.read("said")
        )
        assert condition(), lab.read("said")

    until(lambda: len(list(lab.folder.glob("waits-*"))) == 2)
    slurm(f"scontrol requeue {job}")
    until(lambda: slurm(f"squeue -h -j {job} -o %T") == "PENDING")
    slurm(f"scontrol update job {job} StartTime=now")
    until(lambda: slurm(f"squeue -h -t all -j {job} -o %T") == "COMPLETED")
    starts = [line.rpartition("-")[2] for line in lab.read("starts").splitlines()]
    assert starts == ["", "", "10", "10", "20", "20"], lab.read("said")
