"""The manual's sbatch script under a real Slurm of two nodes."""

import json

import pytest

from tests.support.harness import ROOT, wait_for

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("torch_environment")]


def test_the_sbatch_script_runs_into_its_time_limit(lab, slurm):
    job = slurm(f"STEPS=9000 sbatch --parsable --time=1 {ROOT}/docs/examples/train.sbatch train.py")
    wait_for(lambda: slurm(f"squeue -h -t all -j {job} -o %T") == "TIMEOUT", 200, lambda: lab.read(f"slurm-{job}.out"))
    assert "The job reached its time limit" in lab.read(f"slurm-{job}.out")
    for found in (json.loads(slurm(f"dstui diagnose --json run-{job}")), lab.diagnosis(f"run-{job}")):
        assert (found["cause"], found["confidence"], found["ranks"]) == ("scheduler_kill", "certain", [])
        assert "TIMEOUT" in found["evidence"][0]["note"] and found["step"] > 1
        assert len(found["files"]) == 2
