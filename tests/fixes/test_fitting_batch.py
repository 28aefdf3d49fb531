"""After an OOM, the message's figures and the model's shape give the micro batch that should fit."""

import json

import pytest

from dstui.common.words import GIB
from dstui.fixes.fitting_batch import fitting_batch
from dstui.job.footprint import activations_of, loaded_states
from dstui.logs.oom_message import OomMessage
from tests.support.models import LLAMA_8B, trainer_job

# On 8 ranks the states take 15 GiB of each GPU, and each sequence of 4096 tokens adds 7 GiB.
SHARDED = "torchrun t.py --model_name_or_path m --bf16 --deepspeed z3.json --gradient_checkpointing"
UNSHARDED = "torchrun t.py --model_name_or_path m --bf16 --gradient_checkpointing --max_seq_length 4096"


def job_with(folder, batch, flags="--max_seq_length 4096", ranks=8):
    return trainer_job(folder, f"{SHARDED} --per_device_train_batch_size {batch} {flags}", ranks=ranks)


def message(wanted, allocated, free):
    return OomMessage(wanted=int(wanted * GIB), total=80 * GIB, allocated=allocated * GIB, cached=0, free=free * GIB)


def test_it_goes_straight_to_a_batch_that_fits(tmp_path):
    job = job_with(tmp_path, 32)
    found = fitting_batch(job, message(wanted=31.3, allocated=51, free=28))
    assert found.size == 8
    assert loaded_states(job).total + activations_of(job, found.size).expected < 79 * GIB
    assert found.low <= found.size <= found.high < 32
    assert f"79.0 GiB that torch can get is an estimated {found.low} to {found.high}" in found.sentence


@pytest.mark.parametrize(("batch", "steps", "size"), [(21, 1, 7), (21, 8, 8), (23, 1, 1), (9, 1, 3)])
def test_it_keeps_the_global_batch_and_at_least_halves(tmp_path, batch, steps, size):
    job = job_with(tmp_path, batch, f"--max_seq_length 4096 --gradient_accumulation_steps {steps}")
    assert fitting_batch(job, message(wanted=18, allocated=62, free=17)).size == size


def test_another_process_leaves_less_room(tmp_path):
    assert fitting_batch(job_with(tmp_path, 32), message(wanted=1, allocated=39, free=0)).size == 2


def test_a_message_above_the_formula_corrects_it(tmp_path):
    job = job_with(tmp_path, 32, "--max_seq_length 128")
    assert fitting_batch(job, message(wanted=200, allocated=60, free=19)).size == 4


def test_a_maximum_length_does_not_prove_that_1_will_not_fit(tmp_path):
    found = fitting_batch(job_with(tmp_path, 8, "--max_seq_length 131072"), message(wanted=9, allocated=75, free=4))
    assert (found.size, found.low) == (1, 0)
    assert "may not fit" in found.sentence


@pytest.mark.parametrize(
    ("batch", "ranks", "wanted", "reason"),
    [(1, 8, 9, "1 already"), (4, 8, 400, "request is 100.0 GiB"), (4, 1, 9, "states take at least")],
)
def test_even_1_will_not_fit(tmp_path, batch, ranks, wanted, reason):
    found = fitting_batch(job_with(tmp_path, batch, ranks=ranks), message(wanted, allocated=35, free=4))
    assert found.size == 0
    assert reason in found.sentence


def test_without_a_length_only_a_huge_request_says_more_than_halving(tmp_path):
    job = job_with(tmp_path, 64, flags="")
    assert fitting_batch(job, message(wanted=2, allocated=78, free=1)) is None
    assert fitting_batch(job, message(wanted=256, allocated=20, free=59)).size == 4


@pytest.mark.parametrize("script", ["t.py", "unread.py"])
def test_states_that_no_rank_shares_take_their_room(tmp_path, script):
    """They are 48 GiB. Of the second script it is unknown how it shares them."""
    model = LLAMA_8B | {"num_hidden_layers": 10}
    line = f"{UNSHARDED} --per_device_train_batch_size 32".replace("t.py", script)
    job = trainer_job(tmp_path, line, {"m/config.json": json.dumps(model)}, ranks=8)
    found = fitting_batch(job, message(wanted=31.3, allocated=60, free=19))
    assert found.size == 2
    assert loaded_states(job).total + activations_of(job, found.low).expected < 79 * GIB


def test_states_that_fit_only_in_16_bits_count_with_their_gradients_and_moments(tmp_path):
    job = trainer_job(tmp_path, f"{UNSHARDED} --per_device_train_batch_size 32")
    found = fitting_batch(job, message(wanted=31.3, allocated=50, free=29))
    assert 8 * job.model.parameters + activations_of(job, found.size).expected < 79 * GIB


def test_a_message_without_figures_says_nothing(tmp_path):
    assert fitting_batch(job_with(tmp_path, 32), OomMessage()) is None
