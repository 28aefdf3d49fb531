import json
import re
import shutil
import sys

import pytest

from dstui.charts.cells import width_of
from dstui.rundir.run_directory import latest_attempts
from dstui.rundir.status_file import read_status
from tests.support.harness import DSTUI, ROOT, Lab, wait_for

pytestmark = pytest.mark.slow

JOB = """import sys
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
for step in range(1, int(flags.get("--steps", 10)) + 1):
    print(f"step {step} loss {4 - step * float(flags['--lr']):.4f}")
if "--fail" in flags:
    raise ValueError("bad batch")
"""
SECRETS = ("swordfish-of-the-first", "marlin-of-the-second")


def record(lab, name, *arguments, script="job.py"):
    lab.dstui("--run-dir", name, "--", sys.executable, script, *arguments)
    attempt = latest_attempts(lab.folder / name)[0]
    wait_for(lambda: (status := read_status(attempt)) and status.final)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("compare"))
    lab.write("job.py", JOB)
    lab.write("other.py", JOB)
    record(lab, "good", "--lr", "1e-1", "--output_dir", "a", "--api_key", SECRETS[0], "--tag", "\x1b[31m" + "長" * 40)
    record(lab, "other", "--lr", "0.3", "--fail", "1", script="other.py")
    record(lab, "bad", "--lr", "0.2", "--steps", "5", "--fail", "1", "--api_key", SECRETS[1])
    shutil.copy(latest_attempts(lab.folder / "good")[0].console, lab.folder / "good.log")
    history = [{"step": step, "loss": 3 / step} for step in (2, 4, 6)]
    (lab.folder / "out").mkdir()
    lab.write("out/trainer_state.json", json.dumps({"global_step": 6, "log_history": history}))
    yield lab
    lab.close()


def compared(lab, *paths):
    done = lab.dstui("compare", *paths, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_two_recorded_runs(runs):
    found = compared(runs, "good", "bad")
    figures = [(run["run"], run["outcome"], run["step"], run["loss_at_common_step"]) for run in found["runs"]]
    assert figures == [("good", "succeeded", 10, 3.5), ("bad", "failed", 5, 3.0)]
    values = {one["name"]: one["values"] for one in found["differences"]}
    assert set(values) == {"lr", "steps", "fail", "api_key", "tag"}
    assert (values["lr"], values["steps"]) == (["1e-1", "0.2"], [None, "5"])
    assert not any(secret in json.dumps(found) for secret in SECRETS)


def test_a_log_and_an_output_folder_differ_in_nothing(runs):
    found = compared(runs, "good", "good.log", "out")
    assert found["differences"] == []
    assert [(run["step"], run["best_loss"]) for run in found["runs"]] == [(10, 3.0), (10, 3.0), (6, 0.5)]
    assert found["runs"][2]["outcome"] is None
    assert ["arguments" in run["not_compared"] for run in found["runs"]] == [False, True, True]


def test_eight_runs_fit_fifty_columns(runs):
    done = runs.dstui("compare", *["good", "bad", "good.log", "out"] * 2, before=("env", "COLUMNS=50"))
    assert max(map(width_of, done.stdout.splitlines())) <= 50
    assert "\x1b" not in done.stdout
    assert "Not compared" in done.stdout
    assert len(re.findall("succeeded|failed", done.stdout)) >= 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["good"], "two runs"), (["good", "gone"], "gone"), (["out", "out", "--only", "reward"], "have: loss")],
)
def test_unusable_input(runs, arguments, message):
    done = runs.dstui("compare", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def notes_on_changes(lab, path):
    return [note for note in lab.diagnosis(path)["notes"] if "went well" in note]


def test_a_failure_says_what_has_changed(runs):
    [note] = notes_on_changes(runs, "bad")
    assert "lr (1e-1 -> 0.2)" in note
    assert not any(secret in note for secret in SECRETS)
    paths = re.search("`dstui compare (.*)`", note)[1].split()
    assert [run["step"] for run in compared(runs, *paths)["runs"]] == [10, 5]


def test_another_script_and_a_copy_get_no_note(runs):
    shutil.copytree(runs.folder / "bad", runs.folder / "copy")
    assert notes_on_changes(runs, "other") == notes_on_changes(runs, "copy") == []


def test_an_earlier_job_of_the_same_directory_with_nothing_changed(lab):
    lab.write("job.py", JOB)
    record(lab, "run", "--lr", "0.1")
    lab.write("job.py", JOB + "raise ValueError('bad batch')")
    record(lab, "run", "--lr", "1e-1")
    [note] = notes_on_changes(lab, "run")
    assert "nothing that dstui records has changed" in note


def test_a_config_that_was_edited_after_the_run_is_unknown(lab):
    lab.write("job.py", "def never(): HfArgumentParser([TrainingArguments])\nprint('done')")
    for name in ("one", "two"):
        lab.write(f"{name}.json", json.dumps({"zero_optimization": {"stage": 2}}))
        lab.write(f"{name}.yaml", f"deepspeed: {name}.json\nseed: 1\n")
        record(lab, name, f"{name}.yaml")
    assert compared(lab, "one", "two")["differences"] == []
    lab.write("two.yaml", "seed: 2\n")
    lab.write("two.json", json.dumps({"zero_optimization": {"stage": 3}}))
    found = compared(lab, "one", "two")
    assert found["differences"] == []
    assert ["deepspeed" in run["not_compared"] for run in found["runs"]] == [False, True]


def test_a_job_that_ends_at_once_has_its_files_and_variables_recorded(lab):
    settings = lab.write("run.yaml", "seed: 1\n")
    lab.run(["true", "run.yaml"], before=("env", "NCCL_DEBUG=INFO"))
    lab.wait_for_end()
    assert lab.recording().copies == {str(settings): "seed: 1\n"}
    assert lab.recording().context.variables["NCCL_DEBUG"] == "INFO"
    assert (lab.recording().job.seen.argv, lab.recording().job.seen.cwd) == (("true", "run.yaml"), str(lab.folder))


def test_the_peak_is_that_of_the_jobs_gpu(lab, gpus):
    gpus("100 81920 0 40 100 0")
    hold = 'open(".gpus", "w").write(f"{sys.argv[1]} 81920 90 60 300 {os.getpid()}\\n")'
    lab.write("job.py", f"import os, sys, time\n{hold}\nwhile not os.path.exists('done'): time.sleep(0.05)")
    for name in ("2048", "4096"):
        (lab.folder / "done").unlink(missing_ok=True)
        job = lab.spawn([DSTUI, "--run-dir", name, "--", sys.executable, "job.py", name])
        used = f'"used":{int(name) << 20}'
        wait_for(lambda run=lab.folder / name, used=used: any(used in one.read_text() for one in run.rglob("*.jsonl")))
        lab.write("done", "")
        job.wait(60)
    found = compared(lab, "2048", "4096")
    assert [run["peak_gpu_memory"] for run in found["runs"]] == [2 << 30, 4 << 30]
    assert [one["name"] for one in found["differences"]] == ["arguments"]


def test_a_real_trainers_log_and_the_same_with_another_rate(lab):
    real = (ROOT / "tests/logs/real/trainer.log").read_bytes()
    (lab.folder / "a.log").write_bytes(real)
    for old, new in {"1e-3": "3e-4", "38983": "29500", "_dir out": "_dir two", "'out'": "'two'"}.items():
        real = real.replace(old.encode(), new.encode())
    (lab.folder / "b.log").write_bytes(real)
    found = compared(lab, "a.log", "b.log")["differences"]
    assert [(one["name"], one["values"]) for one in found] == [("learning_rate", ["1e-3", "3e-4"])]


DYING_JOB = """import sys
for step in range(1, 13):
    print(f"step {step} loss " + ("2.5 grad_norm 1.0" if step < 4 else "0.0 grad_norm nan"))
sys.exit(len(sys.argv) > 1)
"""


def test_a_dead_run_that_ended_with_0_has_neither_the_best_loss_nor_gone_well(lab):
    lab.write("job.py", DYING_JOB)
    record(lab, "dead")
    record(lab, "failed", "--fail")
    dead = compared(lab, "dead", "failed")["runs"][0]
    assert (dead["outcome"], dead["dead_run"], dead["loss"], dead["best_loss"]) == ("succeeded", {"step": 4}, None, 2.5)
    assert re.search("dead run +since 4", lab.dstui("compare", "dead", "failed").stdout)
    assert notes_on_changes(lab, "failed") == []
    assert "stopped learning" in lab.dstui("status", "dead").stdout
