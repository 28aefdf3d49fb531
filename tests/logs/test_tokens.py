import random
from dataclasses import replace

import pytest

from dstui.logs.progress_tracker import ProgressTracker
from dstui.views.progress import tokens_label


def label_after(lines):
    """The job makes two steps a second, unless its log says otherwise."""
    tracker = ProgressTracker()
    for line in lines:
        tracker.feed(f"{line}\n".encode())
    return tokens_label(replace(tracker.progress, steps_per_second=tracker.progress.steps_per_second or 2))


def trainer(step, values):
    return f"\r  1%|  | {step}/90000 [00:10<09:00,  2.00it/s]\r{{'loss': '2.1', {values}, 'epoch': '0.{step}'}}"


@pytest.mark.parametrize("name", ["num_input_tokens_seen", "num_tokens", "total_tokens", "tokens/total"])
def test_a_total_gives_the_rate(name):
    lines = [trainer(step, f"'{name}': {step * 4096}, 'train_tokens_per_second': '5'") for step in (10, 20, 30)]
    assert label_after(lines[:2]) is None
    assert label_after(lines) == "8.2K tokens/s"


def test_a_total_of_four_digits_is_measured_over_enough_steps():
    lines = [trainer(step, f"'num_tokens': '{step * 50_000:.4g}'") for step in range(30_001, 30_800, 7)]
    assert label_after(lines[:20]) is None
    assert label_after(lines) in [f"{thousands:.3g}K tokens/s" for thousands in (100, 101, 102)] + ["99.7K tokens/s"]


def test_the_tokens_of_single_batches_are_no_total():
    for seed in range(20):
        sizes = random.Random(seed).choices(range(3500, 4097), k=12)
        assert not label_after(f"step {10 * n} loss 2.1 num_tokens={size}" for n, size in enumerate(sizes, 1))


@pytest.mark.parametrize(
    ("rest", "label"),
    [
        ("memory: 40.1GiB(50.6%)  tps: 5,432  tflops: 314.5  mfu: 31.80%", "5.4K tokens/s per GPU"),
        ("| tokens per gpu per second (tgs): 142.622 |", "143 tokens/s per GPU"),
        ("tokens_per_second_per_gpu:2100.5", "2.1K tokens/s per GPU"),
        ("| tok/sec: 162,400.25", "162K tokens/s"),
        ("tokens/s: 12.5k", "12.5K tokens/s"),
        ("| 98000 tok/s", "98.0K tokens/s"),
        ("| 300 tokens/s/gpu", None),
        ("max_tokens: 4096 eval_num_tokens: 900 eval_tokens_per_second: 70 tps: 9", None),
        ("tokens/s: nan", None),
    ],
)
def test_a_printed_figure(rest, label):
    assert label_after(f"step: {step}  loss: 2.1 {rest}" for step in (1, 2, 3)) == label


def test_megatrons_count_is_the_whole_jobs():
    line = (
        " iteration {}/ 900 | consumed tokens: {} | elapsed time per iteration (ms): 4000.0 | lm loss: 2.1E+00 |"
        " tokens per gpu per second (tgs): 8192.0 |"
    )
    assert label_after(line.format(step, step * 2_097_152) for step in (1, 2, 3)) == "524K tokens/s"
