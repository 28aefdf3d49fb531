"""Each folder that `make test-gpu` has kept, once it is copied into gpu/ here, is a test that needs no GPU."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.gpu_recordings import check
from tests.support.harness import ROOT

COMMITTED = Path(__file__).with_name("gpu")
FOLDER = Path(os.environ.get("GPU_RECORDINGS", COMMITTED))
NONE = pytest.param(None, id="none", marks=pytest.mark.skip(reason=f"{FOLDER} holds no recording of a GPU"))
FOUND = [
    pytest.param(path.parent, id=str(path.parent.relative_to(FOLDER))) for path in sorted(FOLDER.rglob("expected.json"))
]


@pytest.mark.parametrize("recording", FOUND or [NONE])
def test_a_recording_gives_what_was_expected(lab, recording):
    shutil.copytree(recording, lab.folder, dirs_exist_ok=True)
    is_rehearsal = json.loads(lab.read("expected.json"))["rehearsal"]
    assert not (is_rehearsal and FOLDER == COMMITTED), "a rehearsal is no recording of a GPU"
    check(lab)


@pytest.mark.parametrize("wrong", [{"verdict": {"cause": "gpu_oom"}}, {"verdict": {}, "words": ["on the logits"]}])
def test_another_answer_fails_the_replay(lab, wrong):
    shutil.copytree(min((ROOT / "tests/rundir/format_1").glob("*/run.json")).parent, lab.run_dir)
    lab.write("expected.json", json.dumps(wrong))
    with pytest.raises(AssertionError, match='"schema": 1'):
        check(lab)
