"""A job without torch goes on making steps with a loss of 0."""

import json
import re

import pytest

from tests.support.harness import wait_for
from tests.support.resuming import KILL, TELL, attempts, notifications, refusal, run_resuming, saving_job

pytestmark = pytest.mark.slow
DIE = (
    "import builtins; builtins.print = lambda text, show=print, **named: "
    "show(text.replace('loss ', 'loss 0.0 was '), **named)"
)
UNTIL_WARNED = (
    "[time.sleep(0.1) for _ in range(200) if not any('NaN' in one.read_text() for one in Path().rglob('watch.jsonl'))]"
)
UNTIL_TOLD = "[time.sleep(0.1) for _ in range(200) if not Path('told').exists()]"


def test_it_is_told_while_it_runs_and_a_later_crash_is_not_resumed(lab):
    lab.write("at-24", DIE)
    lab.write("at-38", UNTIL_TOLD)
    lab.write("at-39", KILL)
    done = run_resuming(lab, saving_job(lab), "--notify", f"{TELL}; touch told")
    before = str(lab.folder / "out/checkpoint-20")
    alert = notifications(lab)[0]
    assert (alert["event"], alert["outcome"], alert["warnings"][0]["kind"]) == ("alert", "running", "dead_run")
    assert "at step 25" in alert["text"] and before in alert["text"]
    assert f"--resume_from_checkpoint {before}" in alert["warnings"][0]["command"]
    assert f"--resume_from_checkpoint {before}" in done.stderr
    assert "stopped learning at step 25" in notifications(lab)[-1]["text"]
    assert (done.returncode, len(attempts(lab))) == (137, 1)
    assert "dead already since step 25" in refusal(lab) and before in refusal(lab)
    diagnosis = lab.diagnosis()
    assert "dead already since step 25" in diagnosis["notes"][0]
    commands = " ".join(fix["command"] or "" for fix in diagnosis["fixes"])
    assert before in commands and "checkpoint-30" not in commands


def test_a_loss_that_stays_nan_is_told_once(lab):
    lab.write("at-24", DIE.replace("0.0", "nan"))
    lab.write("at-26", UNTIL_WARNED)
    lab.write("at-38", UNTIL_TOLD)
    lab.dstui("--run-dir", lab.run_dir, "--notify", TELL, "--", *saving_job(lab))
    wait_for(lambda: '"finish"' in lab.read("told"))
    alert, finish = notifications(lab)
    assert [warning["kind"] for warning in alert["warnings"]] == ["loss", "dead_run"]
    assert "stopped learning at step 25" in alert["text"] and "stopped learning at step 25" in finish["text"]


def test_a_log_alone_that_ends_well_has_the_warning_and_a_fix_in_its_own_values(lab):
    launch = "[INFO] [runner.py:568:main] cmd = python -u -m deepspeed.launcher.launch --world_info=e30= train.py"
    steps = "".join(f"step {step}/30 loss {2.5 if step < 12 else 'nan'}\n" for step in range(1, 31))
    lab.write("train.log", f"{launch} --learning_rate 3e-4 --max_grad_norm 0\n{steps}")
    diagnosis = json.loads(lab.dstui("diagnose", "--json", "train.log").stdout)
    assert (diagnosis["outcome"], diagnosis["cause"]) == ("succeeded", None)
    assert "at step 12" in diagnosis["warnings"][0]["text"] and "Clip gradients" in diagnosis["notes"][0]
    clipped, halved = (fix["command"] for fix in diagnosis["fixes"][:2])
    assert "--max_grad_norm 1.0" in clipped and "--learning_rate 0.00015" in halved


def test_a_run_that_died_in_an_earlier_attempt_is_not_resumed_from_what_that_saved(lab):
    lab.write("at-35", KILL)
    lab.dstui("--run-dir", lab.run_dir, "--", *saving_job(lab))
    lab.write("at-32", KILL)
    lab.dstui("resume", lab.run_dir)
    first, _ = attempts(lab)
    assert lab.dstui("resume", lab.run_dir, "--dry-run").returncode == 0
    first.console.write_bytes(re.sub(rb"(step [23]\d/40 loss )\S+", rb"\g<1>0.0000", first.console.read_bytes()))
    refused = lab.dstui("resume", lab.run_dir, "--dry-run")
    assert "dead already since step 20" in refused.stderr and "out/checkpoint-10" in refused.stderr
