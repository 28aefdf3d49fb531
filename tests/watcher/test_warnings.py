import math
import random

import pytest

from dstui.logs.progress_tracker import ProgressTracker
from dstui.records.events import STATE, Gpu, Sample, Usage
from dstui.records.watch import Cleared, Warned
from dstui.watcher.gauge_warnings import GaugeWarnings
from dstui.watcher.training_warnings import TrainingWarnings
from dstui.watcher.warning_board import WarningBoard

TOTAL = 64 << 30


def watched(share_at, seconds, phase="training"):
    """The events, each with the second at which it came."""
    events, noise = [], random.Random(1)
    warnings = GaugeWarnings(WarningBoard(lambda event: events.append((second, event))))
    for second in range(seconds):
        used = int(TOTAL * (share_at(second) + noise.gauss(0, 0.0003)))
        warnings.add(Sample(second, memory=Usage(used, TOTAL, used)), phase, phase == "training", ())
    return events


@pytest.mark.parametrize(("life", "tooth"), [(40, 0), (600, 0), (7200, 0), (14_400, 0.1)])
def test_a_leak_is_warned_about_once_with_the_time_left(life, tooth):
    ((second, warning),) = watched(lambda t: 0.2 + (0.8 - tooth) * t / life + tooth * (t % 300 > 280), life)
    assert warning.seconds_left == pytest.approx(life - second, rel=0.25)
    assert life - second > life / 5


@pytest.mark.parametrize(
    "share_at",
    [
        lambda t: 0.92 * (1 - math.exp(-t / 10)),
        lambda t: 0.92 * (1 - math.exp(-t / 300)),
        lambda t: min(0.65, t / 60),
        lambda t: 0.5 + 0.4 * (t > 700),
        lambda t: 0.4 + 0.28 * (t % 200) / 200,
        lambda t: 0.5 + 0.45 * (t % 400 > 390),
    ],
)
def test_warm_up_a_step_and_a_sawtooth_are_no_leak(share_at):
    assert watched(share_at, 2400) == []


def test_loading_the_model_is_no_leak():
    assert watched(lambda t: min(0.88, t / 100), 300, phase="loading the model") == []


def test_a_warning_is_cleared_when_the_growth_ends():
    assert [type(event) for _, event in watched(lambda t: min(0.85, t / 100), 200)] == [Warned, Cleared]


def test_an_unwell_gpu_of_the_job():
    events = []
    warnings = GaugeWarnings(WarningBoard(events.append))
    unwell = (Gpu(0, throttles=("heat",), ecc_errors=1, xids=(13, 31, 43, 79, 121)), Gpu(1, ecc_errors=5))
    for second in range(60):
        warnings.add(Sample(second, gpus=unwell if second < 30 else (Gpu(0),)), None, True, {"0"})
    assert [getattr(event, "text", event.kind) for event in events] == [
        "GPU 0 has 1 uncorrected ECC error.",
        "GPU 0 reported Xid 79.",
        "GPU 0 is slowed by heat.",
        "throttle:0",
    ]


def trained(lines):
    """Each line comes with the seconds that it took."""
    events, tracker, now = [], ProgressTracker(), 0
    warnings = TrainingWarnings(WarningBoard(events.append))
    for seconds, line in lines:
        now += seconds
        tracker.feed(f"{line}\n".encode())
        warnings.look(now, tracker)
    return [(type(event), event.kind) for event in events]


def test_a_nan_loss_until_it_recovers():
    losses = ["1.0", "nan", "NaN", "inf", *["0.9"] * 6]
    assert trained((1, f"step {n} loss {loss}") for n, loss in enumerate(losses)) == [
        (Warned, "loss"),
        (Cleared, "loss"),
    ]


def test_a_loss_scale_that_sinks_but_not_one_that_is_always_1():
    overflows = [(1, f"OVERFLOW! Attempted loss scale: {2**n}, reducing to {2 ** (n - 1)}") for n in range(16, 0, -1)]
    assert (trained(overflows[:8]), trained(overflows)) == ([], [(Warned, "loss_scale")])
    assert trained([(1, "iteration 5/ 9 | lm loss: 2.0 | loss scale: 1.0 |")]) == []


def test_a_lasting_drop_in_throughput_but_not_pauses():
    def run(seconds_at):
        return trained((seconds_at(step), f"step {step} loss 1.0") for step in range(900))

    assert run(lambda step: 90 if step % 50 == 0 else 1) == []
    assert run(lambda step: 2 if 300 < step < 500 else 1) == [(Warned, "throughput"), (Cleared, "throughput")]


def warned_of(*readings, ours=frozenset({"0"})):
    """Each reading is of GPU 0, beside a sound one."""
    events = []
    warnings = GaugeWarnings(WarningBoard(events.append))
    for second, reading in enumerate(readings):
        warnings.add(Sample(second, gpus=(Gpu(0, **reading), Gpu(1))), None, True, ours)
    return events


def test_a_gpu_that_answers_with_an_error_for_a_while():
    warning, cleared = warned_of({"problem": "faulty", "missing": {STATE: "reset required"}}, {})
    assert (warning.kind, warning.evidence) == ("faulty:0", "NVML says: reset required.")
    assert (type(cleared), cleared.kind) == (Cleared, "faulty:0")


def test_a_failed_remap_is_told_before_the_errors_that_led_to_it():
    (warning,) = warned_of({"remap_failed": True, "ecc_errors": 2})
    assert warning.kind == "ecc:0" and "No reset mends" in warning.evidence


@pytest.mark.parametrize("reading", [{"ecc_errors": 1}, {"remap_failed": True}, {"problem": "lost"}])
def test_an_old_fault_waits_until_the_jobs_gpus_are_known(reading):
    assert warned_of(reading, reading, ours=()) == []
    assert len(warned_of({}, reading, ours=())) == len(warned_of(reading)) == 1
