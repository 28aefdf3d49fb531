"""The files in real_metrics are those of one real Trainer job under DeepSpeed, with two ranks."""

import csv
import json
import math
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from dstui.common.errors import InputError
from dstui.logs.metrics.event_series import EventSeries
from dstui.logs.metrics.json_lines import JsonSeries
from dstui.logs.metrics.log_series import LogSeries
from dstui.logs.metrics.monitor import MonitorCsv
from dstui.logs.metrics.saved_state import SavedState
from dstui.session.metrics import MetricReader, _after, _Part, metrics_of
from dstui.session.session import Session
from tests.support import metric_files as write
from tests.support.harness import DSTUI

REAL = Path(__file__).with_name("real_metrics")
OTHERS = REAL.parents[1] / "logs/real"
STATE = REAL / "checkpoint-20/trainer_state.json"
EVENTS = REAL / "runs/events.out.tfevents.1700000000.host.1.0"


def points(metrics, name="loss"):
    return dict(zip(metrics.series[name].steps, metrics.series[name].values, strict=True))


def of_log(tmp_path, text):
    (tmp_path / "train.log").write_text(text)
    return metrics_of(tmp_path / "train.log")


def events(folder, began, values):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"events.out.tfevents.{began}.host.1.0"
    path.write_bytes(b"".join(write.event(*value) for value in values))
    os.utime(path, (began + 50, began + 50))
    return path


def losses(steps, value):
    return [(step, "train/loss", value) for step in steps]


def command(*arguments):
    return subprocess.run([DSTUI, "metrics", *map(str, arguments)], capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(("path", "error"), [(REAL, 0), (EVENTS.parent, 1e-7), (REAL / "train.log", 6e-4)])
def test_every_source_agrees_with_the_saved_state(path, error):
    metrics, history = metrics_of(path), json.loads(STATE.read_text())["log_history"]
    for name in ("loss", "eval_loss", "grad_norm", "learning_rate"):
        saved = {row["step"]: row[name] for row in history if name in row}
        assert points(metrics, name) == pytest.approx(saved, rel=error, abs=0)
    assert not metrics.problems
    assert not {"train_loss", "train_runtime", "step"} & set(metrics.series)


@pytest.mark.parametrize("path", [REAL / "monitor", REAL / "monitor.tfevents"])
def test_deepspeeds_samples_become_steps(path):
    metrics = metrics_of(path)
    assert list(points(metrics)) == list(points(metrics, "learning_rate")) == list(range(1, 21))
    assert points(metrics)[1] == pytest.approx(6.294945)


def test_one_row_of_samples_shows_no_batch(tmp_path):
    (tmp_path / "Train_Samples_lr.csv").write_text("step,lr\n64,0.1\n")
    with pytest.raises(InputError, match="counts samples"):
        metrics_of(tmp_path)


@pytest.mark.parametrize(
    ("name", "count", "loss"),
    [
        ("trainer_log.jsonl", 10, 4.941),
        ("logging.jsonl", 11, 4.945),
        ("llamafactory.log", 10, 4.941),
        ("swift.log", 11, 4.945),
        ("axolotl.log", 10, 4.968),
        ("deepspeed_chat.log", 20, 4.763),
        ("spawn.log", 20, 1.466),
    ],
)
def test_other_real_writers(name, count, loss):
    found = points(metrics_of(OTHERS / name))
    assert (len(found), max(found), found[20]) == (count, 20, pytest.approx(loss, abs=1e-3))


def test_steps_from_0_are_counted_from_1(tmp_path):
    (tmp_path / "version_0").mkdir()
    shutil.copy(OTHERS / "lightning.tfevents", tmp_path / "version_0" / EVENTS.name)
    assert list(points(metrics_of(tmp_path), "eval_loss")) == [10, 20]


@pytest.mark.parametrize(
    ("path", "reader"),
    [
        (EVENTS, EventSeries),
        (STATE, SavedState),
        (OTHERS / "trainer_log.jsonl", JsonSeries),
        (REAL / "monitor/Train_Samples_lr.csv", lambda: MonitorCsv("Train_Samples_lr.csv")),
        (REAL / "train.log", LogSeries),
    ],
)
def test_a_file_cut_at_any_length_gives_its_whole_records(path, reader):
    data, whole, growing = path.read_bytes(), reader(), reader()
    whole.feed(data)
    for index in range(len(data)):
        growing.feed(data[index : index + 1])
        for name, column in growing.table.columns.items():
            assert column == whole.table.columns[name].up_to(column.steps[-1])
    assert growing.table.columns == whole.table.columns != {}
    assert not getattr(growing, "damaged", 0)


@pytest.mark.parametrize("path", [EVENTS, STATE, OTHERS / "trainer_log.jsonl"])
def test_damage_is_named_and_the_rest_is_shown(tmp_path, path):
    data = path.read_bytes()
    middle = len(data) * 3 // 4 if path == EVENTS else len(data) // 3  # events begin with long texts
    (tmp_path / path.name).write_bytes(data[:middle] + b"\xff" * 60 + data[middle + 60 :])
    metrics = metrics_of(tmp_path)
    assert points(metrics).items() <= points(metrics_of(path)).items()
    assert {2, 20} <= set(points(metrics))
    assert metrics.problems == (f"{tmp_path / path.name} is damaged; its sound records are shown.",)


@pytest.mark.parametrize("name", write.WRITERS)
def test_a_long_file_keeps_every_point(tmp_path, name):
    metrics = metrics_of(write.write(tmp_path / name, 700))
    assert (set(metrics.series), metrics.problems) == (set(write.NAMES), ())
    for series in write.NAMES:
        assert points(metrics, series) == {step: write.value_at(step) for step in range(1, 701)}


def test_a_long_file_of_tensors(tmp_path):
    events(tmp_path, 1000, [(step, "loss", step / 2, True) for step in range(1, 5200)])
    assert points(metrics_of(tmp_path)) == {step: step / 2 for step in range(1, 5200)}


def test_a_resume_across_event_files_drops_what_was_abandoned(tmp_path):
    events(tmp_path / "a", 1000, [*losses(range(1, 9), 2.0), (4, "eval/loss", 3.0), (8, "eval/loss", 3.0)])
    events(tmp_path / "b", 2000, losses([5, 6], 1.0))
    metrics = metrics_of(tmp_path)
    assert points(metrics) == {1: 2, 2: 2, 3: 2, 4: 2, 5: 1, 6: 1}
    assert points(metrics, "eval_loss") == {4: 3}
    assert [(mark.kind, mark.step) for mark in metrics.marks] == [("resume", 4)]


def test_a_resume_beats_the_state_of_an_abandoned_checkpoint(tmp_path):
    os.utime(shutil.copy(STATE, tmp_path), (1000, 1000))
    events(tmp_path, 2000, losses([12, 14], 1.0))
    assert points(metrics_of(tmp_path)) == {
        **{s: v for s, v in points(metrics_of(STATE)).items() if s <= 10},
        12: 1,
        14: 1,
    }


def test_only_the_latest_experiment_is_shown(tmp_path):
    os.utime(shutil.copy(STATE, tmp_path), (1000, 1000))
    events(tmp_path / "a", 1000, losses(range(1, 30), 2.0))
    events(tmp_path / "b", 2000, losses([5, 10], 1.0))
    metrics = metrics_of(tmp_path)
    assert (list(metrics.series), points(metrics)) == (["loss"], {5: 1, 10: 1})
    assert "Only the latest experiment" in metrics.problems[0]


def test_a_resume_in_an_appended_log(tmp_path):
    first = write.bar(0, 9) + "".join(write.logged(step, 9, {"loss": 2.0, "epoch": step}) for step in range(1, 8))
    second = write.bar(0, 9) + "".join(write.logged(step, 9, {"loss": 1.0, "epoch": step}) for step in (4, 5))
    metrics = of_log(tmp_path, f"{first}\nKilled\n{second}")
    assert points(metrics) == {1: 2, 2: 2, 3: 2, 4: 1, 5: 1}
    assert ("resume", 3) in [(mark.kind, mark.step) for mark in metrics.marks]


def test_a_later_attempt_goes_on_from_its_checkpoint():
    def part(steps, value, saved_step=None):
        series = EventSeries()
        series.feed(b"".join(write.event(step, "loss", value) for step in steps))
        return _Part(series.table.columns, saved_step=saved_step)

    joined = _after(part(range(1, 9), 2.0), part([6], 1.0, saved_step=3))
    assert dict(zip(*joined.columns["loss"], strict=True)) == {1: 2, 2: 2, 3: 2, 6: 1}
    assert [(mark.kind, mark.step) for mark in joined.marks] == [("resume", 3)]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            " iteration 7/ 100 | learning rate: 1.0E-04 | lm loss: 2.5E+00 | loss scale: 8.0 | grad norm: 1.5 |",
            {"loss": 2.5, "grad_norm": 1.5, "learning_rate": 1e-4, "loss scale": 8},
        ),
        ("10:00:01 train.py:40 step=7 loss=2.5 lr=1e-4 acc=0.5", {"loss": 2.5, "learning_rate": 1e-4, "acc": 0.5}),
        ("step 7: train loss 2.5, val loss 3.5", {"loss": 2.5, "eval_loss": 3.5}),
        ("step:7 - actor/pg_loss:2.5 - critic/rewards/mean:0.5", {"loss": 2.5, "critic/rewards/mean": 0.5}),
        ("Training:  7%|#   | 7/100 [00:01<00:09, 9.00it/s, loss=2.5, reward=0.5]", {"loss": 2.5, "reward": 0.5}),
        ("validation loss at iteration 7 | lm loss value: 3.5E+00 |", {"eval_loss": 3.5}),
    ],
)
def test_the_values_of_a_line(tmp_path, line, expected):
    metrics = of_log(tmp_path, line + "\n")
    assert {name: points(metrics, name) for name in metrics.series} == {n: {7: v} for n, v in expected.items()}


LATE = "".join(f"{{'loss': {9 - tenth}.0, 'epoch': 0.{tenth}}}\n" for tenth in (2, 4, 6, 8))


@pytest.mark.parametrize(
    "text",
    [
        f"Num Epochs = 1\nTotal optimization steps = 50\n{LATE}",
        f"{write.bar(0, 45)}{write.bar(45, 45)}\n{LATE}{{'train_runtime': 9.0, 'train_loss': 5.0, 'epoch': 0.9}}\n",
    ],
)
def test_dictionaries_apart_from_their_bar_get_their_step_from_the_epoch(tmp_path, text):
    assert points(of_log(tmp_path, text)) == {10: 7, 20: 5, 30: 3, 40: 1}


def test_a_step_is_not_guessed(tmp_path):
    with pytest.raises(InputError, match="no step for 4 lines"):
        of_log(tmp_path, write.bar(44, 50) + LATE)


def test_a_growing_log_leaves_earlier_metrics_alone(tmp_path):
    log = tmp_path / "train.log"
    log.write_text("step 1 loss 2.0\n")
    session = Session.open([log])
    session.poll()
    reader = MetricReader(session)
    assert (reader.poll(), reader.poll()) == (True, False)
    before = reader.metrics
    log.write_text("step 1 loss 2.0\nstep 2 loss nan\n")
    assert reader.poll()
    assert (points(before), math.isnan(points(reader.metrics)[2])) == ({1: 2}, True)
    assert (reader.offset_of(2), reader.step_before(20), reader.unread) == (31, 1, 0)


def test_the_command(tmp_path):
    events(tmp_path, 1000, [*losses([1], 2.0), *losses([2], math.inf), (1, "=A1,\x1b[31mx", 0.5)])
    found = json.loads(command(tmp_path, "--json").stdout)
    assert (found["schema"], found["series"]) == (1, {"loss": [[1, 2], [2, None]], "=A1,x": [[1, 0.5]]})
    rows = list(csv.reader(command(tmp_path, "--csv").stdout.splitlines()))
    assert rows == [["series", "step", "value"], ["loss", "1", "2.0"], ["loss", "2", ""], ["'=A1,x", "1", "0.5"]]
    drawn = command(REAL, "--only", "loss").stdout
    assert ("eval_loss" in drawn, "grad_norm" in drawn) == (True, False)
    assert command(tmp_path / "missing").returncode == 2


@pytest.mark.parametrize("step", ["5", "5.0", '"5"'])
def test_a_step_as_other_tools_spell_it(tmp_path, step):
    (tmp_path / STATE.name).write_text(f'{{"log_history": [{{"loss": 2, "step": {step}}}]}}')
    assert points(metrics_of(tmp_path)) == {5: 2}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffstep;lr\r\n8;0,5\r\n16;2,5E-01\r\n;\r\n",
        '"step","lr"\n"8","0.5"\n"16","0.25"\n',
        "sep=,\nStep,lr,,\n8.0,0.5,,\n16.0,0.25,,\n,,,\n",
        "step\tlr\n8\t0.5\n16\t0.25\n",
    ],
)
def test_a_monitors_file_as_a_spreadsheet_saves_it(tmp_path, text):
    (tmp_path / "Train_Samples_lr.CSV").write_text(text)
    metrics = metrics_of(tmp_path)
    assert (points(metrics, "learning_rate"), metrics.problems) == ({1: 0.5, 2: 0.25}, ())


def test_a_monitors_row_that_is_not_understood_is_quoted(tmp_path):
    (tmp_path / "Train_Samples_lr.csv").write_text("step;lr\n8;0,5\n16;6.294.945\n24;0,1\n32;0,1\n")
    assert "'16;6.294.945'" in metrics_of(tmp_path).problems[0]


@pytest.mark.parametrize("name", ["trainer_log.JSONL", "copy.JSONL", "trainer_state.JSON", "copy.JSON"])
def test_carriage_returns_and_an_upper_case_extension(tmp_path, name):
    real = OTHERS / "trainer_log.jsonl" if name.endswith("L") else STATE
    (tmp_path / name).write_bytes(real.read_bytes().replace(b"\n", b"\r"))
    metrics = metrics_of(tmp_path / name)
    assert (points(metrics), metrics.problems) == (points(metrics_of(real)), ())


def test_a_monitors_last_row_without_a_line_break_is_named(tmp_path):
    (tmp_path / "Train_Samples_lr.csv").write_text("step,lr\n8,0.5\n16,0.4\n24,0.")
    metrics = metrics_of(tmp_path)
    assert points(metrics, "learning_rate") == {1: 0.5, 2: 0.4} and "line break" in metrics.problems[0]


@pytest.mark.parametrize("batch", ["eval step {} loss {}", "Validation batch {}/3 loss: {}"])
def test_the_loss_of_an_evaluations_first_batch_is_not_its_result(tmp_path, batch):
    batches = "".join(batch.format(number, 9.5 + number) + "\n" for number in (1, 2, 3))
    text = f"step 100 loss 2.0\n{batches}eval_loss: 3.5\nstep 110 loss 1.9\n{batches}step 120 loss 1.8\n"
    assert points(of_log(tmp_path, text + batch.format(3, 3.0) + "\n"), "eval_loss") == {100: 3.5, 120: 3}


@pytest.mark.parametrize("key", ["step", "global_step"])
def test_a_scripts_own_json_lines(tmp_path, key):
    (tmp_path / "metrics.jsonl").write_text(f'{{"{key}": 5, "loss": 2.5}}\n{{"{key}": 10, "loss": 2}}\n')
    metrics = metrics_of(tmp_path / "metrics.jsonl")
    assert (list(metrics.series), points(metrics)) == (["loss"], {5: 2.5, 10: 2})
