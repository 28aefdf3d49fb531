"""A real Trainer job under DeepSpeed loses a rank, and ends with the losses of an unbroken run."""

import fcntl
import json

import pytest

from tests.support.harness import wait_for
from tests.support.resuming import attempts, digests, run_resuming, start_resuming, watch_of
from tests.support.trainer_runs import STEPS, printed_losses, saved_losses, trainer_job

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("torch_environment")]


@pytest.fixture
def unbroken(lab, tmp_path_factory, worker_id):
    """Call it with a stage of ZeRO. Each unbroken run is made once, by the first test that needs it."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent

    def losses(stage):
        with (shared / f"unbroken-{stage}.json").open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not file.seek(0, 2):
                assert lab.spawn(trainer_job(lab, stage, "unbroken")).wait() == 0
                json.dump(saved_losses(lab, "unbroken"), file)
            file.seek(0)
            return json.load(file)

    return losses


@pytest.mark.parametrize(
    ("stage", "fault"),
    [
        (2, "1 kill 13"),
        (2, "0 before 20 generation_config"),
        (2, "1 half 20 optim_states"),
        (2, "0 before 20 zero_to_fp32"),
        (2, "1 before 20 rng_state"),
        (2, "0 half 20 scheduler"),
        (2, "0 half 20 trainer_state"),
        (3, "1 half 20 optim_states"),
    ],
)
def test_a_rank_dies_between_saves_or_at_a_stage_of_one(lab, unbroken, stage, fault):
    lab.write("fault", fault)
    done = run_resuming(lab, trainer_job(lab, stage))
    assert done.returncode == 0, done.stderr
    assert (len(attempts(lab)), printed_losses(lab.attempt())) == (2, STEPS - 10)
    assert saved_losses(lab) == unbroken(stage)


def test_a_hang(lab, unbroken):
    lab.write("fault", "1 hang 23")
    done = run_resuming(lab, trainer_job(lab), "--hang-after", "10", "--on-hang", "stop")
    assert done.returncode == 0, done.stderr
    assert printed_losses(lab.attempt()) == STEPS - 20 and saved_losses(lab) == unbroken(2)


def test_a_smaller_batch_keeps_the_global_batch_and_the_place_in_the_data(lab, unbroken):
    lab.env |= {"FITS": "2", "FITS_FROM": "13"}
    done = run_resuming(lab, trainer_job(lab))
    assert done.returncode == 0, done.stderr
    del lab.env["FITS"]
    assert "--gradient_accumulation_steps 2" in done.stderr and printed_losses(lab.attempt()) == STEPS - 10
    assert saved_losses(lab) == pytest.approx(unbroken(2), rel=1e-4)


def test_a_script_that_ignores_the_flag_out_of_sight_is_stopped(lab):
    command = [*trainer_job(lab), "--save_total_limit", "2"]
    lab.write("recipe.py", "def run(trainer, args):\n    trainer.train()\n")
    passing_on = "trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)"
    lab.write("resumable.py", lab.read("resumable.py").replace(passing_on, "import recipe\nrecipe.run(trainer, args)"))
    lab.write("fault", "1 kill 23")
    viewer = start_resuming(lab, command)
    wait_for(lambda: watch_of(lab, 1).pausing, 200)
    before = digests(lab.folder / "out")
    assert viewer.wait(200) == 137
    assert len(before) > 20 and digests(lab.folder / "out") == before
    assert "started over" in lab.diagnosis()["summary"]
