import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import logs
from tests.support.harness import ROOT

pytestmark = pytest.mark.slow

DOCUMENTED = re.search(r"```toml\n(.*?)```", (ROOT / "docs" / "signatures.md").read_text(), re.DOTALL)[1]
FILE = "config/dstui/signatures/mine.toml"


def test_the_documented_signature_passes_its_check_and_decides_a_diagnosis(lab):
    lab.write(FILE, DOCUMENTED)
    done = lab.dstui("signatures")
    assert (done.returncode, done.stdout.split(" in ")[0]) == (0, "1 signature")
    found = lab.diagnosis(lab.write("a.log", logs.traceback("RuntimeError: shard /s/1.tar was evicted from scratch")))
    assert (found["cause"], found["fixes"][0]["title"]) == ("input_missing", "Stage the data again")
    assert "/s/1.tar" in found["fixes"][1]["title"]


def test_a_harmless_signature_silences_an_exception(lab):
    lab.write(FILE, '[[signature]]\nid = "x"\nrole = "harmless"\nliteral = "telemetry is down"')
    assert lab.diagnosis(lab.write("a.log", logs.traceback("OSError: telemetry is down")))["outcome"] == "incomplete"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("RuntimeError: shard", "RuntimeError: file", "no match for its example"),
        ("Nothing was", "shard x was", "matches its counter-example"),
        ('"input_missing"', '"gremlins"', "cause must be one of"),
        ("(?P<path>", "(?P<path", "regex is wrong"),
        ("literal =", "litteral =", "unknown key, litteral"),
        ('"scratch-evicted"', "7", "id must be text"),
        ("[[signature]]", "[[signature", "line 1"),
    ],
)
def test_a_wrong_signature_is_named_and_does_not_break_a_diagnosis(lab, old, new, complaint):
    lab.write(FILE, DOCUMENTED.replace(old, new))
    done = lab.dstui("signatures")
    assert done.returncode == 1
    assert "mine.toml" in done.stdout
    assert complaint in done.stdout
    assert lab.diagnosis(lab.write("a.log", logs.kills(-7)))["cause"] == "shm_exhausted"


def signature(cause="gpu_oom", more=""):
    return (
        f'[[signature]]\nid = "mine"\nrole = "cause"\ncause = "{cause}"\nliteral = "gave up on"\n'
        "regex = 'gave up on (?P<name>.+?)(?: after (?P<tries>\\d+) tries)?$'\n"
        f'examples = ["RuntimeError: gave up on x"]\n{more}'
    )


def gave_up(lab, name="x", script="train.py"):
    text = logs.start(2) + logs.traceback(f"RuntimeError: gave up on {name}", 1) + logs.kills(1, script=script)
    return lab.diagnosis(lab.write("a.log", text))


def test_a_signature_of_the_first_release_still_gives_its_advice_first(lab):
    lab.write(FILE, signature("input_missing", 'advice = "Ask for {more}. It helps."'))
    assert lab.dstui("signatures").returncode == 0
    first = gave_up(lab)["fixes"][0]
    assert (first["title"], first["detail"]) == ("Ask for {more}", "It helps.")


def test_a_headline_and_fixes_take_the_values_of_the_message_and_of_the_job(lab):
    more = """headline = "Nothing came of {name}"
[[signature.fixes]]
title = "Try more often than {tries} times"
[[signature.fixes]]
title = "Name it"
variables = { WANTED = "{name}", job = 3 }
[[signature.fixes]]
title = "Go on without it"
effect = "result"
options = { "--skip" = "{name}", "--lenient" = true }
"""
    lab.write(FILE, signature(more=more))
    found = gave_up(lab, "shard-7", "train.py --epochs 2")
    assert found["summary"].startswith("Nothing came of shard-7 on rank 1")
    by_variables, by_options = found["fixes"][:2]
    assert by_variables["command"] == "WANTED=shard-7 job=3 deepspeed --num_gpus 2 train.py --epochs 2"
    assert by_options["command"] == "deepspeed --num_gpus 2 train.py --epochs 2 --skip shard-7 --lenient"
    assert gave_up(lab, "x after 5 tries")["fixes"][0]["title"] == "Try more often than 5 times"


def test_a_fix_edits_a_copy_of_the_deepspeed_config(lab):
    lab.write(FILE, signature(more='[[signature.fixes]]\ntitle = "Shard"\nconfig.zero_optimization.stage = "{name}"'))
    config = lab.write("ds.json", '{"zero_optimization": {"stage": 2}}')
    command = gave_up(lab, "3", "train.py --deepspeed_config ds.json")["fixes"][0]["command"]
    assert json.loads(Path(command.split()[-1]).read_text()) == {"zero_optimization": {"stage": 3}}
    assert json.loads(config.read_text()) == {"zero_optimization": {"stage": 2}}


def test_a_jobs_text_stays_one_word_in_a_fixs_command(lab):
    lab.write(FILE, signature(more='[[signature.fixes]]\ntitle = "Show it"\ncommand = "printf %s {name} {{name}}"'))
    name = "a'b\"; touch owned; $(touch owned) `touch owned`"
    command = gave_up(lab, name)["fixes"][0]["command"]
    done = subprocess.run(["bash", "-c", command], cwd=lab.folder, capture_output=True, text=True)
    assert done.stdout == name + "{name}"
    assert not (lab.folder / "owned").exists()


@pytest.mark.parametrize(
    ("more", "complaint"),
    [
        ('headline = "No {such} group"', "no group for {such}"),
        ('fixes = "restart"', "[[signature.fixes]] table"),
        ('[[signature.fixes]]\ndetail = "x"', "fix 1 lacks title"),
        ('[[signature.fixes]]\ntitle = "x"\neffect = "magic"', "effect must be one of"),
        ("[[signature.fixes]]\ntitle = 'x'\ncommand = 'ls \"{name}\"'", "must not stand in quotes"),
        ('[[signature.fixes]]\ntitle = "x"\ncommand = "ls"\nvariables.A = "1"', "either a command"),
        ('[[signature.fixes]]\ntitle = "x"\nvariables."A B" = "1"', "name of a variable"),
        ('[[signature.fixes]]\ntitle = "x"\noptions.lr = 1', "with its dashes"),
        ('[[signature.fixes]]\ntitle = "x"\nconfig.a = [1]', "config.a cannot be"),
        ("""[[signature.fixes]]\ntitle = 'x'\ncommand = 'echo "$(ls "{name}")"'""", "must not stand in quotes"),
        ("[[signature.fixes]]\ntitle = 'x'\ncommand = 'echo $(( {name} ))'", "must not stand in quotes"),
        ('only_from.OSError = "a{99999999999999}"', "regex is wrong"),
        ('only_from.OSError = "("', "regex is wrong"),
        ('yields_to = "gremlins"', "yields_to must be one of"),
    ],
)
def test_a_wrong_headline_or_fix_is_named(lab, more, complaint):
    lab.write(FILE, signature(more=more))
    done = lab.dstui("signatures")
    assert (done.returncode, complaint in done.stdout) == (1, True), done.stdout


def test_an_exception_that_a_signature_calls_a_crash_is_given_no_signal(lab):
    lab.write(FILE, signature("native_crash"))
    found = gave_up(lab)
    assert found["cause"] == "native_crash"
    assert "SIG" not in found["summary"]
