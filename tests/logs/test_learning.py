import math
import random

import pytest

from dstui.logs.learning.skim import dead_run_in
from dstui.logs.metrics.record import Record
from dstui.logs.metrics.reported import Reported
from dstui.logs.progress_tracker import ProgressTracker

NAN, INF = math.nan, math.inf


def noisy(step, level=2.0, spread=0.1):
    return round(level + random.Random(step).uniform(-spread, spread), 4)


def bar(step, more=""):
    return f"\r 10%|#         | {step}/90000 [00:10<01:30,  9.00it/s{more}]"


def trainer(numbers, steps=200, every=1, more=""):
    """`numbers` gives a step's loss and gradient norm. The bar is stale until a record has it drawn again."""
    text = bar(0)
    for step in range(every, steps + 1, every):
        loss, norm = numbers(step)
        text += (
            f"\r   \r{{'loss': {loss}, 'grad_norm': {norm}, 'learning_rate': 1e-05{more}, 'epoch': 0.1}}\n{bar(step)}"
        )
    return text + "\n"


def lines(loss, steps=400, ranks=1):
    return "".join(f"step {step} loss {loss(step)}\n" * ranks for step in range(1, steps + 1))


def from_step(first, loss, norm):
    return lambda step: (noisy(step), noisy(-step)) if step < first else (loss, norm)


def overflows(is_skipped, steps=100, ranks=1):
    text = ""
    for step in range(1, steps + 1):
        for rank in range(ranks if is_skipped(step) else 0):
            text += f"[deepspeed] OVERFLOW! Rank {rank} Skipping step. Attempted loss scale: 1, reducing to 1\n"
        text += f"step {step} loss {noisy(step)}\n"
    return text


def overflows_on_a_bar(first, steps):
    overflow = "[Rank 0] [deepspeed] OVERFLOW! Skipping step. Gradients are non-finite\n"
    return "".join(bar(step) + "\n" * (step % 5 == 0) + overflow * (step >= first - 1) for step in range(steps))


def engine(skipped):
    return "".join(f"[Rank 0] step={step}, skipped={skipped(step)}, lr=[1e-05]\n" for step in range(10, 200, 10))


def megatron(skipped):
    line = " iteration {}/ 900 | learning rate: 1.0E-04 | loss scale: 1.0 | number of skipped iterations: {} |\n"
    return "".join(line.format(step, skipped(step)) for step in range(10, 200, 10))


def findings(text):
    tracker, found = ProgressTracker(), []
    for line in text.encode().splitlines(keepends=True):
        tracker.feed(line)
        found.append(tracker.dead_run)
    return found


DEAD = {
    "nan": (lambda: lines(lambda step: noisy(step) if step < 50 else NAN, 60), ("nan", 50, 49)),
    "filtered nan": (lambda: trainer(from_step(2, 0.0, NAN), 10), ("hidden nan", 2, 1)),
    "rare logs": (lambda: trainer(from_step(550, 0.0, NAN), 800, every=100), ("hidden nan", 600, 500)),
    "gradient": (lambda: trainer(lambda step: (noisy(step), INF if step > 30 else 1), 45), ("gradient", 31, 30)),
    "zero": (lambda: trainer(from_step(30, 0.0, 0.0), 45), ("zero", 30, 29)),
    "zero with a stale norm": (lambda: trainer(from_step(30, 0.0, 1.414), 45), ("zero", 31, 30)),
    "frozen": (lambda: lines(lambda step: noisy(step) if step < 50 else 7.625, 80), ("frozen", 50, 49)),
    "never moved": (lambda: lines(lambda step: 10.3735, 60), ("frozen", 1, None)),
    "jump": (lambda: lines(lambda step: noisy(step, 2 if step < 50 else 7), 200), ("jump", 50, 49)),
    "explosion": (lambda: lines(lambda step: 4.1 if step < 2 else noisy(step) * 1e15, 15), ("jump", 2, 1)),
    "jump, then nan": (lambda: lines(lambda n: noisy(n, 2 if n < 50 else 7) if n < 60 else NAN, 70), ("nan", 50, 49)),
    "overflows": (lambda: overflows(lambda step: step >= 60, ranks=2), ("skipped", 60, 59)),
    "overflows on the bar": (lambda: overflows_on_a_bar(60, 80), ("skipped", 60, 59)),
    "nan on a bar": (
        lambda: "".join(bar(n, f", loss={noisy(n) if n < 30 else NAN}") for n in range(1, 60)) + "\n",
        ("nan", 30, 29),
    ),
    "records in a block": (
        lambda: bar(9) + "".join(f"\n{{'loss': 0.0, 'grad_norm': nan, 'epoch': 0.{n}}}" for n in range(9)) + "\n",
        ("hidden nan", None, None),
    ),
    "engine": (lambda: engine(lambda step: max(3, step - 97)), ("skipped", 101, 100)),
    "megatron": (lambda: megatron(lambda step: 10 * (step > 100)), ("skipped", 101, 100)),
}
SOUND = {
    "one overflow in ten": lambda: overflows(lambda step: step % 10 == 0, ranks=8),
    "scale search": lambda: overflows(lambda step: step < 20) + "\n" + engine(lambda step: min(step, 19)),
    "scale search in norms": lambda: trainer(lambda step: (noisy(step), NAN if step < 18 else 1.0), 60),
    "one nan on many ranks": lambda: lines(lambda step: NAN if step == 9 else noisy(step), 20, ranks=8),
    "policy": lambda: trainer(lambda step: (0.0 if step < 60 else noisy(step), 0.0), more=", 'reward': 0.5"),
    "preference": lambda: trainer(lambda step: (0.6931, noisy(step)), 100, more=", 'rewards/chosen': 0.0"),
    "plateau": lambda: lines(lambda step: f"{2 + 3 * 0.95**step:.3f}"),
    "constant with few digits": lambda: lines(lambda step: 2.3),
    "overfitted": lambda: trainer(lambda step: (round(0.8**step, 4), noisy(step) / 1000)),
    "overfitted without norms": lambda: lines(lambda step: round(0.8**step, 4)),
    "bar": lambda: "".join(bar(step, f", loss={noisy(step // 50)}") for step in range(1, 400)) + "\n",
    "spike": lambda: lines(lambda step: noisy(step, 9.5 if 50 < step < 90 else 2)),
    "slow recovery": lambda: lines(lambda step: noisy(step, 2 + (step > 50) * 7 * 0.99 ** (step - 50))),
    "second training": lambda: lines(lambda step: noisy(step, 0.5), 60) + lines(lambda step: noisy(step, 6), 250),
    "two jobs in one log": lambda: "".join(
        f"step {n}00/90000 loss {noisy(n, 0.2)}\n" if n < 20 else f"step {n}00/70000 loss {noisy(n)}\n"
        for n in range(1, 60)
    ),
    "stage": lambda: lines(lambda n: noisy(n, 1 if n < 50 else 6)).replace("step 50 ", "Stage 2\nstep 50 "),
}


@pytest.mark.parametrize("name", DEAD)
def test_a_dead_run_and_where_it_began(name):
    write, expected = DEAD[name]
    data = write().encode()
    for dead in (findings(write())[-1], dead_run_in(lambda start, size: data[start : start + size], len(data))):
        assert (dead.sign, dead.step, dead.last_alive) == expected


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_run_is_never_called_dead(name):
    assert not any(findings(SOUND[name]()))


def test_it_clears_when_the_run_recovers():
    found = findings(lines(lambda step: NAN if 10 < step < 20 else noisy(step), 30))
    assert [step for step, dead in enumerate(found, 1) if dead] == list(range(15, 24))


@pytest.mark.slow
def test_a_long_log_is_read_only_in_places():
    data = lines(lambda step: f"{2 + step % 7 / 10} {'x' * 100}" if step < 71_234 else NAN, 200_000).encode()
    sizes = []

    def read(start, size):
        sizes.append(size)
        return data[start : start + size]

    assert dead_run_in(read, len(data)).step == 71_234
    assert sum(sizes) < len(data) / 8


NOISE = f"fetching a shard {'x' * 480}\n"
FORMS = {  # of one step
    "lines": lambda step, loss: f"step {step} loss {loss}\n{NOISE * 2}",
    "rare lines": lambda step, loss: f"step {step} loss {loss}\n{NOISE * 20}",
    "rare records": lambda step, loss: f"{NOISE * 20}{bar(step - 1)}\r   \r{{'loss': {loss}}}\n{bar(step)}\n",
    "records and the engine": lambda step, loss: (
        f"{NOISE * 4}{bar(step)}\r{{'loss': {loss}}}\n[Rank 0] step={step}, skipped=0, lr=[1e-05]\n"
    ),
    "bar": lambda step, loss: bar(step, f", loss={loss}"),
}


def skimmed(form, loss, steps):
    data = "".join(FORMS[form](step, loss(step)) for step in range(1, steps + 1)).encode()
    return dead_run_in(lambda start, size: data[start : start + size], len(data))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "steps", "first", "sign"),
    [
        ("lines", 7000, 40, "frozen"),
        ("lines", 7000, 6850, "jump"),
        ("rare lines", 700, 12, "jump"),
        ("rare lines", 700, 670, "frozen"),
        ("rare records", 700, 12, "frozen"),
        ("rare records", 700, 333, "jump"),
        ("records and the engine", 3000, 1234, "jump"),
        ("bar", 6000, 5800, "frozen"),
    ],
)
def test_samples_find_the_step_wherever_the_run_died(form, steps, first, sign):
    dead_loss = {"frozen": lambda step: 2.31, "jump": lambda step: noisy(step, 7)}[sign]
    dead = skimmed(form, lambda step: noisy(step) if step < first else dead_loss(step), steps)
    assert (dead.sign, dead.step, dead.last_alive) == (sign, first, first - 1)


def test_the_high_losses_of_the_start_hide_no_jump():
    dead = skimmed("rare lines", lambda step: noisy(step, 2 + 9 * 0.95**step if step < 200 else 7), 2000)
    assert (dead.sign, dead.step) == ("jump", 200)


SLOW_CHANGES = {
    "steepening climb": lambda step: noisy(step, 1.002**step),
    "plateau": lambda step: f"{2 + 3 * 0.998**step:.2f}",
    "spike at the end": lambda step: noisy(step, 9 if step > 3980 else 2),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SLOW_CHANGES)
def test_samples_make_no_sign_of_a_slow_change(name):
    assert not skimmed("lines", SLOW_CHANGES[name], 4000)


def test_after_a_long_gap_no_loss_gets_the_step_from_before_it():
    tracker = ProgressTracker()
    tracker.judge_only(f"{lines(noisy, 30)}step 31/900\n".encode())
    tracker.skip_to(1 << 20)
    tracker.judge_only(("loss: nan\n" + "".join(f"step {step}/900\nloss: nan\n" for step in range(500, 510))).encode())
    assert tracker.dead_run.step == 500


def test_the_records_of_a_loud_log_are_judged():
    tracker = ProgressTracker()
    tracker.skip_to(1 << 30)
    for first in range(1, 400, 10):
        steps = (FORMS["rare records"](n, noisy(n) if n < 200 else NAN) for n in range(first, first + 10))
        tracker.feed("".join(steps).encode() + NOISE.encode() * 40, is_loud=True)
    assert 195 <= tracker.dead_run.last_alive < 200 <= tracker.dead_run.step <= 205


def test_skipped_steps_are_traced_back_across_the_samples():
    data = overflows_on_a_bar(2_345, 12_000).encode()
    assert dead_run_in(lambda start, size: data[start : start + size], len(data)).step == 2_345


def test_a_metric_file_with_a_record_for_each_value():
    reported = Reported(first_step=1)
    for step in range(1, 30):
        loss, norm = from_step(12, 0.0, NAN)(step)
        reported.take(Record(step, {"train/loss": loss}))
        reported.take(Record(step, {"train/grad_norm": norm}))
    assert (reported.tracker.dead_run.sign, reported.tracker.dead_run.step) == ("hidden nan", 12)
