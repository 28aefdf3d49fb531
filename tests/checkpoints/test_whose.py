"""Which checkpoints are a run's own, and what its diagnosis says about them."""

import shutil
import sys
from datetime import datetime

import pytest

from dstui.checkpoints.search import paths_below
from dstui.records.watch import Follows
from dstui.report.as_json import diagnosis_record
from dstui.rundir.event_file import append_event
from dstui.rundir.lineage import name_in_run
from dstui.session.session import Session
from tests.support import checkpoints as write
from tests.support import logs
from tests.support.harness import ROOT

JOB = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from tests.support.checkpoints import *
def train(first, last):
    print(trainer_lines(first, last), end="", flush=True)
exec(Path("steps.py").read_text())
raise ValueError("no more")
"""


def run(lab, code, *flags):
    lab.write("train.py", JOB)
    lab.write("steps.py", code)
    assert lab.run([sys.executable, "train.py", *flags]).returncode == 1
    return session_of(lab.run_dir)


def session_of(path):
    session = Session.open([path])
    session.poll()
    return session


def steps(session):
    found = session.checkpoints()
    return [one.step for one in found.own], [one.step for one in found.others]


@pytest.mark.slow
def test_other_experiments_in_the_same_folder(lab):
    out = lab.folder / "out"
    write.shift(write.trainer(out, 5), -1)  # an earlier run of the very same command
    meanwhile = "trainer('out', 500); trainer('out', 12, seed=1); trainer('out', 14, total=900)"
    torn = "cut(trainer('out', 30) / 'rng_state_1.pth')"
    session = run(
        lab, f"train(1, 30); trainer('out', 10); trainer('out', 20); {meanwhile}; {torn}", "--output_dir", "out"
    )
    assert steps(session) == ([10, 20, 30], [5, 12, 14, 500])
    found = lab.diagnosis()
    assert found["checkpoint"] == {"path": f"{out}/checkpoint-20", "step": 20}
    problem = "rng_state_1.pth is cut short"
    assert found["torn_checkpoints"] == [{"path": f"{out}/checkpoint-30", "step": 30, "problem": problem}]
    assert "The work since is lost: 10 steps" in " ".join(found["notes"])

    write.shift(write.trainer(out, 20), 60)  # a later run writes over it
    assert steps(session) == ([10, 30], [5, 12, 14, 20, 500])
    write.shift(out / "checkpoint-10/trainer_state.json", -60)
    assert session.checkpoints().own[0].problem == "some of its files are an earlier run's"

    shutil.copytree(lab.run_dir, lab.folder / "copy")
    assert steps(session_of(lab.folder / "copy")) == ([], [])


@pytest.mark.slow
def test_earlier_attempts_count_only_in_the_lineage(lab):
    (lab.folder / "scratch").mkdir()
    (lab.folder / "out").symlink_to("scratch")
    run(lab, "train(1, 25); trainer('out', 10); trainer('out', 20)", "--output_dir", "out")
    first = lab.attempt()
    assert steps(run(lab, "train(21, 23)", "--output_dir", "out")) == ([], [10, 20])
    append_event(lab.attempt().watch, Follows(0, (), name_in_run(first)))
    assert session_of(lab.run_dir).checkpoints().last_whole.path == f"{lab.folder}/out/checkpoint-20"
    named = run(lab, "train(11, 13)", "--output_dir", "out", "--resume_from_checkpoint", "out/checkpoint-10")
    assert steps(named) == ([10], [20])


@pytest.mark.slow
def test_a_script_without_an_output_folder(lab):
    write.shift(write.torch_file(lab.folder / "saves/ckpt_3.pt"), -60)
    session = run(lab, "train(1, 25); deepspeed('saves/engine', 20); torch_file('ckpt_10.pt')")
    assert steps(session) == ([10, 20], [3])


@pytest.mark.slow
def test_a_job_that_picks_by_itself_shows_that_by_its_steps(lab):
    write.shift(write.trainer(lab.folder / "out", 20), -60)
    source = "from transformers import Trainer, TrainingArguments\nTrainer(args=TrainingArguments('out'))"
    lab.write("train.py", f"{JOB}\n{source}.train(resume_from_checkpoint=True)")
    for first, expected in ((1, ([], [20])), (21, ([20], []))):
        lab.write("steps.py", f"train({first}, 25)")
        lab.run([sys.executable, "train.py", "--output_dir", "out"])
        assert steps(session_of(lab.run_dir)) == expected


@pytest.mark.slow
def test_a_save_under_way_is_not_torn(lab):
    lab.write("train.py", JOB)
    waits = "Path('pid-0').write_text('1'); import signal; signal.pause()"
    saves = "train(1, 20); trainer('out', 10); print('Saved checkpoint to out/checkpoint-10', flush=True)"
    lab.write(
        "steps.py",
        f"{saves}\ncut(trainer('out', 20) / 'scheduler.pt')\n{waits}",
    )
    lab.start([sys.executable, "train.py", "--output_dir", "out"])
    lab.pid(0)
    found = lab.diagnosis()
    assert (found["outcome"], found["checkpoint"]["step"], found["torn_checkpoints"]) == ("running", 10, [])


def log_alone(folder, text):
    (folder / "train.log").write_text(text + logs.traceback("ValueError: no more", 0))
    return session_of(folder / "train.log")


SAVES = "".join(
    f"{write.trainer_lines(step - 9, step)}Saving model checkpoint to out/checkpoint-{step}\n" for step in (10, 20)
) + write.trainer_lines(21, 25)


def test_the_disk_overrules_the_log(tmp_path):
    write.trainer(tmp_path / "out", 10)
    write.cut(write.trainer(tmp_path / "out", 20) / "model.safetensors")
    found = diagnosis_record(log_alone(tmp_path, SAVES).diagnose())
    assert (found["checkpoint"]["step"], found["torn_checkpoints"][0]["step"]) == (10, 20)
    shutil.rmtree(tmp_path / "out/checkpoint-20")
    found = log_alone(tmp_path, SAVES).diagnose()
    assert (found.checkpoint.step, "out/checkpoint-20 is no longer there" in " ".join(found.notes)) == (10, True)
    shutil.rmtree(tmp_path / "out/checkpoint-10")
    assert log_alone(tmp_path, SAVES).diagnose().checkpoint is None
    (tmp_path / "out").rmdir()  # as on another machine
    assert log_alone(tmp_path, SAVES).diagnose().checkpoint.step == 20


def test_a_log_alone_needs_a_sign_that_it_wrote_one(tmp_path):
    write.shift(write.torch_file(tmp_path / "out/ckpt_7.pt"), -3600)
    write.trainer(tmp_path / "out", 10)
    write.trainer(tmp_path / "out", 20, seed=1)
    assert steps(log_alone(tmp_path, SAVES)) == ([10], [7, 20])


def test_a_stamp_of_the_failure_is_not_the_start(tmp_path):
    write.shift(write.trainer(tmp_path / "out", 20), -60)
    stamped = f"[{datetime.now():%Y-%m-%d %H:%M:%S},000] [INFO] [launch.py:335:sigkill_handler] Killing subprocess 70\n"
    assert steps(log_alone(tmp_path, SAVES + stamped)) == ([20], [])


def test_the_log_names_the_one_that_it_resumes_from(tmp_path):
    write.megatron(tmp_path / "out", 10)
    write.megatron(tmp_path / "out", 20)
    assert steps(
        log_alone(tmp_path, "  successfully loaded checkpoint from out [ t 1/2, p 1/2 ] at iteration 10\n")
    ) == ([10], [20])


def test_weights_alone_are_no_last_checkpoint(tmp_path):
    folder = write.trainer(tmp_path / "out", 20, zero=False)
    for file in (*folder.glob("*.pt"), *folder.glob("*.pth")):
        file.unlink()
    found = log_alone(tmp_path, SAVES).diagnose()
    assert (found.checkpoint, "checkpoint-20 has weights alone" in " ".join(found.notes)) == (None, True)


def test_a_view_in_the_output_folder_is_no_checkpoint(tmp_path):
    original = write.trainer(tmp_path, 20)
    view = tmp_path / "run/fixes/view-0a1b2c3d/checkpoint-20"
    view.mkdir(parents=True)
    for file in original.iterdir():
        (view / file.name).symlink_to(file)
    assert list(paths_below(str(tmp_path))) == [str(original)]
