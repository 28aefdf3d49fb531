import re

import pytest

from tests.support import logs
from tests.support.harness import ROOT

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
