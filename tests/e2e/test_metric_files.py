"""A job that prints no progress, and writes it to a file."""

import sys
from pathlib import Path

import pytest

from dstui.session.metrics import metrics_of
from dstui.session.session import Session
from tests.support.harness import wait_for

pytestmark = pytest.mark.slow

EVENTS = Path(__file__).parents[1] / "logs" / "real" / "lightning.tfevents"
WRITES_EVENTS = f"""
import os, shutil, time
os.makedirs("logs/version_1")
shutil.copy({str(EVENTS)!r}, f"logs/version_1/events.out.tfevents.{{int(time.time())}}.host.{{os.getpid()}}.0")
raise KeyError("name")
"""
LINE = '{"current_steps": %d, "total_steps": 90, "loss": 0.5}\n'
APPENDS = """
import sys, time
time.sleep(0.1)  # a file's time is coarser than the recorder's
with open("out/trainer_log.jsonl", "a") as file:
    file.write(sys.argv[3])
"""
APPENDS_AND_PRINTS = f"""
import os, time
time.sleep(0.1)
for step in (1, 2, 3):
    with open("out/trainer_log.jsonl", "a") as file:
        file.write({LINE!r} % step)
    while not os.path.exists(f"after-{{step}}") and not os.path.exists("do-all"):
        time.sleep(0.01)
    if step == 1:
        print("step 1 loss 0.5", flush=True)
"""


def test_the_step_of_a_failure_comes_from_tensorboards_events(lab):
    lab.write("train.py", WRITES_EVENTS)
    lab.run([sys.executable, "train.py"])
    found = lab.diagnosis()
    assert (found["step"], found["progress"]["step"], round(found["progress"]["loss"], 3)) == (20, 20, 0.798)


def test_an_earlier_runs_files_are_not_this_runs(lab):
    lab.write("out/trainer_log.jsonl", LINE % 80)
    lab.write("out/events.out.tfevents.1700000000.host.7.0", "").write_bytes(EVENTS.read_bytes())
    lab.write("train.py", "raise KeyError('name')")
    lab.run([sys.executable, "train.py", "--output_dir", "out"])
    assert lab.diagnosis()["progress"] is None


def test_a_resumed_run_appends_to_the_file_and_may_leave_half_a_line(lab):
    lab.write("out/trainer_log.jsonl", LINE % 80)
    lab.write("train.py", APPENDS)
    lab.run([sys.executable, "train.py", "--output_dir", "out", LINE % 51 + (LINE % 52)[:30]])
    assert lab.diagnosis()["progress"] == {"step": 51, "total": 90, "loss": 0.5, "seconds_left": None}


def test_a_file_is_read_on_after_the_log_has_shown_a_step(lab):
    lab.write("out/trainer_log.jsonl", "")
    lab.write("train.py", APPENDS_AND_PRINTS)
    lab.start([sys.executable, "train.py", "--output_dir", "out"])
    session = Session(attempt=lab.attempt(), tracks_progress=True)

    def step():
        session.poll()
        return session.tracker.progress.step

    wait_for(lambda: step() == 1)
    lab.write("after-1", "")
    wait_for(lambda: step() and any(reader.shows_steps_and_losses for reader in session.readers))
    lab.write("after-2", "")
    wait_for(lambda: step() == 3)


SAVES_A_STATE = """
import json, os, sys, time
time.sleep(0.1)
os.mkdir("out")
with open("out/trainer_state.json", "w") as file:
    json.dump({"log_history": [{"step": step, "loss": float(sys.argv[1])} for step in (1, 2)]}, file)
for step in range(1, int(sys.argv[2]) + 1):
    print(f"step {step} loss 2.57")
"""


@pytest.mark.parametrize(
    ("saved", "printed", "shown", "problem"),
    [
        (9.0, 2, 2.57, "its losses are not those that this run has reported"),
        (2.5678, 2, 2.5678, None),
        (9.0, 0, 9.0, "nothing else shows that it is this run's"),
    ],
)
def test_a_state_outside_a_known_output_folder_must_have_the_logs_losses(lab, saved, printed, shown, problem):
    lab.write("train.py", SAVES_A_STATE)
    lab.run([sys.executable, "train.py", saved, printed])
    metrics = metrics_of(lab.run_dir)
    assert list(metrics.series["loss"].values) == [shown, shown]
    assert [problem in one for one in metrics.problems] == [True] * bool(problem)
