import pytest

from dstui.logs.progress_tracker import ProgressTracker
from tests.support import logs

HF_BAR = "\r 29%|██▊       | 1428/5000 [6:15:51<15:39:45, 16.00s/it]"
EVAL_BAR = "\n\r {0}0%|█         | {0}/10 [00:01<00:09,  1.00it/s]\x1b[A"


def tracked(*texts):
    tracker = ProgressTracker()
    for text in texts:
        tracker.feed(text.encode())
    return tracker


def known(tracker):
    return {name: value for name, value in vars(tracker.progress).items() if value is not None and name != "phase"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HF_BAR, dict(step=1428, total=5000, steps_per_second=1 / 16, seconds_left=56385)),
        (
            "{'loss': 1.35, 'grad_norm': 0.5, 'learning_rate': 2e-05, 'epoch': 0.1}\n",
            dict(loss=1.35, gradient_norm=0.5, learning_rate=2e-5, epoch=0.1),
        ),
        ("{'loss': '1.35', 'grad_norm': '0.5', 'epoch': '2'}\n", dict(loss=1.35, gradient_norm=0.5, epoch=2)),
        ("[Rank 0] step=450, skipped=4, lr=[1e-05, 1e-05], mom=[(0.9, 0.95)]\n", dict(step=450, learning_rate=1e-5)),
        (
            "epoch=0/micro_step=20/global_step=10, RunningAvgSamplesPerSec=25.0, CurrSamplesPerSec=24.5\n",
            dict(step=10, samples_per_second=24.5),
        ),
        (
            "[deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 65536, reducing to 32768\n",
            dict(loss_scale=32768),
        ),
        ("Epoch: 0, Step: 7, Rank: 3, loss = 2.42\n", dict(epoch=0, step=7, loss=2.42)),
        ("epoch: 1|step: 4|ppo_ep: 1|act_loss: 0.25|cri_loss: 0.5\n", dict(epoch=1, step=4, loss=0.25)),
        (
            " iteration      199/  3178 | elapsed time per iteration (ms): 500.0 | learning rate: 1.0E-04 | lm loss: "
            "5.9E+00 | loss scale: 4096.0 | grad norm: 1.5 | samples per second: 64.0 |\n",
            dict(
                step=199,
                total=3178,
                steps_per_second=2,
                learning_rate=1e-4,
                loss=5.9,
                loss_scale=4096,
                gradient_norm=1.5,
                samples_per_second=64,
            ),
        ),
        (
            "\rEpoch 5:  50%|█████     | 16/32 [00:04<00:04,  4.00it/s, v_num=0, train_loss=3.55]",
            dict(epoch=5, step=5 * 32 + 16, steps_per_second=4, loss=3.55),
        ),
        ("step 3 | loss 0.5\n", dict(step=3, loss=0.5)),
        ("\rTraining: 120it [00:10, 12.00it/s]", dict(step=120, steps_per_second=12)),
        ("step 1,200/10,000 loss Infinity\n", dict(step=1200, total=10_000, loss=float("inf"))),
        ("steps: 10 loss: 2.5 iter time (s): 0.4\n", dict(step=10, loss=2.5)),
        ("step 28/1000\n", dict(step=28, total=1000)),
        ("\r120it [00:10, 12.00it/s]\nRouter loss: 0.001\nStep 10: Val Loss: 0.2\ntest loss: nan\n", {}),
        ("---=== Running Step 1 ===---\nloss scale: 65536\neval step 5 loss 0.1\n{'eval_loss': 0.2}\n", {}),
    ],
)
def test_formats(text, expected):
    assert known(tracked(text)) == pytest.approx(expected)
    assert logs.parse(text).progress.step == expected.get("step")


@pytest.mark.parametrize(
    ("bar", "phase"),
    [
        ("\rLoading checkpoint shards: 100%|██| 5/5 [00:34<00:00,  6.91s/it]", "loading the model"),
        ("\rmodel.safetensors:  40%|█ | 1.20G/3.00G [00:10<00:15, 120MB/s]", "downloading"),
        ("\rMap (num_proc=8):  10%|█ | 100/1000 [00:01<00:09, 99.00 examples/s]", "preparing data"),
        ("\rValidation DataLoader 0:  10%|█ | 1/10 [00:01<00:09, 1.00it/s]", "evaluating"),
        (EVAL_BAR.format(1), "evaluating"),
    ],
)
def test_other_bars_are_phases(bar, phase):
    tracker = tracked(HF_BAR, bar)
    assert (tracker.progress.step, tracker.progress.phase, tracker.advances, tracker.other_advances) == (
        1428,
        phase,
        1,
        1,
    )


def test_a_redrawn_bar_is_no_progress_and_does_not_end_a_save():
    tracker = tracked(HF_BAR, HF_BAR.replace("1428", "1429"), "\nSaving model checkpoint to out/checkpoint-1429\n")
    for second in range(52, 59):
        tracker.feed((HF_BAR + HF_BAR.replace("1428", "1429")).replace(":51<", f":{second}<").encode())
    assert (tracker.advances, tracker.progress.phase) == (2, "saving a checkpoint")


@pytest.mark.slow
def test_a_long_log_is_sampled_from_its_start_to_its_end():
    tracker = tracked("".join(f"step {step} loss {1 / step:.6f}\n" for step in range(1, 40_001)))
    steps = [point.step for _, point in tracker.points]
    assert (steps[0], steps[-1], steps == sorted(steps)) == (1, 40_000, True)
    assert any(15_000 < step < 25_000 for step in steps)


def test_the_evaluation_after_the_training_keeps_its_step():
    text = (
        "\r100%|██| 20/20 [00:09<00:00,  2.00it/s]\n{'train_runtime': 9.0}\n\r100%|██| 7/7 [00:01<00:00,  7.00it/s]\n"
    )
    assert tracked(text).progress.step == logs.parse(text).progress.step == 20


def test_a_counter_that_moves_is_activity_and_a_repeated_loss_without_a_step_is_progress():
    tracker = tracked(*(f"Validation batch {n}/40 val_loss=0.5\n" for n in range(5)), *["{'loss': 0.0}\n"] * 4)
    assert (tracker.other_advances, tracker.advances) == (5, 4)


def test_a_finished_bar_leaves_no_total_behind():
    tracker = tracked("\r100%|██| 4/4 [00:01<00:00,  4.00it/s]\n", "step 1 loss 0.5\n")
    assert (tracker.progress.total, tracker.progress.seconds_left) == (None, None)
