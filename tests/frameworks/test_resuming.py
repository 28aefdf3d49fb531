"""Each real framework fails in step 14, goes on from its checkpoint of step 10, and ends as an unbroken run does."""

import shutil

import pytest

from tests.frameworks.catalog import FRAMEWORKS, Framework, from_truth_file
from tests.support.harness import DSTUI

pytestmark = pytest.mark.timeout(900)

PLAIN = Framework(
    "deepspeed", "trl", "deepspeed --num_gpus 2 --master_port {port} train.py --save_dir out", from_truth_file
)


def each(*names):
    chosen = [one for one in (PLAIN, *FRAMEWORKS) if one.name in names]
    return pytest.mark.parametrize("framework", chosen, indirect=True, ids=lambda one: one.name)


def unbroken_end(lab, framework, command):
    job = lab.spawn(command)
    assert job.wait(280) == 0, job.output.read_text()
    truth = framework.truth(lab.folder, "")
    for folder in ("out", "lightning_logs"):
        shutil.rmtree(lab.folder / folder, ignore_errors=True)
    (lab.folder / "truth").unlink(missing_ok=True)
    return truth


def resumed_end(lab, framework, command, **faults):
    lab.env |= faults
    job = lab.spawn([DSTUI, "--run-dir", str(lab.run_dir), "--resume", "1", "--", *command])
    assert job.wait(560) == 0, job.output.read_text()
    assert list(lab.folder.glob("fault-*"))
    return framework.truth(lab.folder, "")


@each("deepspeed", "trl_cli", "llamafactory", "lightning", "swift", "axolotl")
def test_a_killed_rank_costs_nothing_but_time(lab, framework, command):
    """An attempt that started over would be killed in its 14th pass too."""
    expected = unbroken_end(lab, framework, command)
    assert resumed_end(lab, framework, command, FAULTS="kill@14") == expected


@each("llamafactory", "trl_cli")
def test_a_smaller_batch_survives_the_resume(lab, framework, command):
    """LLaMA-Factory has transformers 4.57, whose Trainer takes the batch from the checkpoint, and TRL has 5.27."""
    expected = unbroken_end(lab, framework, command)
    assert resumed_end(lab, framework, command, FITS="2", FITS_FROM="14") == pytest.approx(expected, abs=5e-3)
