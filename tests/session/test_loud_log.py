"""Of a log that grows fast, the steps are read in places. What it is said to show stays the same."""

import os
from itertools import pairwise

import pytest

from dstui.logs.skimming import WHOLE_UP_TO
from dstui.session.session import Session
from tests.support import logs

pytestmark = pytest.mark.slow


def steps(first, count, loss=None):
    return "".join(
        f"step {step} loss {loss or 1 + 999 / step + step % 7 / 50} {'.' * 900}\n"
        for step in range(first, first + count)
    )


def test_a_loud_log_has_its_latest_step_and_the_diagnosis_of_one_read(tmp_path):
    log = tmp_path / "train.log"
    log.write_text(steps(1, 5000))
    live = Session([log], tracks_progress=True)
    live.poll()
    with log.open("a") as file:
        for first in range(5001, 7001, 500):
            advances = live.tracker.advances
            print(steps(first, 500), end="", file=file, flush=True)
            live.poll()
            assert live.tracker.progress.step == live.verdict().progress.step == first + 499
            assert advances < live.tracker.advances < advances + 100
        file.write(steps(7001, 500) + logs.traceback(logs.CUDA_OOM, 1, [("/work/train.py", "main")]))
    live.poll()
    whole = Session([log])
    whole.poll()
    assert (live.diagnose().cause, live.diagnose().step) == ("gpu_oom", 7500)
    assert live.diagnose() == whole.diagnose()


def test_a_loss_that_turns_to_nan_in_a_loud_log_is_a_dead_run(tmp_path):
    log = tmp_path / "train.log"
    log.write_text(steps(1, 5000))
    live = Session([log], tracks_progress=True)
    live.poll()
    assert not live.tracker.dead_run
    with log.open("a") as file:
        for first in range(5001, 7001, 500):
            print(steps(first, 500, "nan"), end="", file=file, flush=True)
            live.poll()
    assert live.tracker.dead_run.last_alive == 5000


@pytest.mark.parametrize(
    ("first", "ending"), [(12, ""), (670, logs.traceback(logs.CUDA_OOM, 1, [("/work/train.py", "main")]))]
)
def test_a_viewer_of_a_long_log_finds_the_dead_run_that_the_diagnosis_does(tmp_path, first, ending):
    log = tmp_path / "train.log"
    losses = (2.31 if step >= first else 2 + step % 7 / 9 for step in range(1, 700))
    noise = f"fetching {'x' * 990}\n" * 10
    log.write_text("".join(f"step {step} loss {loss:.3f}\n{noise}" for step, loss in enumerate(losses, 1)) + ending)
    live, whole = Session([log], tracks_progress=True), Session([log])
    live.poll()
    whole.poll()
    assert live.dead_run() == whole.dead_run()
    assert (whole.dead_run().sign, whole.dead_run().step) == ("frozen", first)


def follow(log, text, seconds_apart):
    """It returns a session that has read 512 KiB and then 256 KiB at a time, and how often it then advanced."""
    live, data = Session([log], tracks_progress=True), text.encode()
    assert len(data) < WHOLE_UP_TO
    log.touch()
    for number, (start, end) in enumerate(pairwise([0, *range(1 << 19, len(data), 1 << 18), len(data)])):
        with log.open("ab") as file:
            file.write(data[start:end])
        os.utime(log, (1e9 + number * seconds_apart,) * 2)
        live.poll()
        if not start:
            advances = live.tracker.advances
    return live, live.tracker.advances - advances


def read_at_once(log):
    whole = Session([log])
    whole.poll()
    return whole


def test_a_short_log_is_sampled_only_if_it_grows_fast(tmp_path):
    text = steps(1, 1200) + logs.traceback(logs.CUDA_OOM, 1, [("/work/train.py", "main")])
    fast, sampled = follow(tmp_path / "fast.log", text, seconds_apart=0.5)
    _, all_read = follow(tmp_path / "slow.log", text, seconds_apart=10)
    assert 3 * sampled < all_read
    assert fast.tracker.progress.step == fast.diagnose().step == 1200
    assert fast.diagnose() == read_at_once(tmp_path / "fast.log").diagnose()


@pytest.mark.parametrize("loss", ["nan", "0.0", "1.2345", "900"])
def test_a_short_log_that_grows_fast_shows_where_the_run_died(tmp_path, loss):
    live, _ = follow(tmp_path / "train.log", steps(1, 700) + steps(701, 500, loss), seconds_apart=0.5)
    assert (live.dead_run().last_alive, live.dead_run().step) == (700, 701)


def test_the_epochs_of_a_short_log_are_counted_however_fast_it_grows(tmp_path):
    epoch = "".join(f"step {step}/50 loss {2 + step % 7 / 50} {'.' * 900}\n" for step in range(1, 51))
    live, _ = follow(tmp_path / "train.log", "".join(f"Epoch {n}\n{epoch}" for n in range(1, 25)), seconds_apart=0.5)
    assert live.tracker.progress.step == live.verdict().progress.step == 24 * 50
