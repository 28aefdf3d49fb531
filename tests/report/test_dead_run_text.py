"""The text says once that a run was dead, and the JSON keeps both its note and its warning."""

import pytest

from dstui.report import paragraphs
from dstui.report.as_text import to_text
from dstui.session.session import Session
from tests.support import logs


@pytest.mark.parametrize("ending", ["", logs.traceback(logs.CUDA_OOM, 1, [("/work/train.py", "main")])])
def test_a_dead_run_is_stated_once(tmp_path, ending):
    log = tmp_path / "train.log"
    log.write_text("".join(f"step {n} loss {2.5 + 1 / n if n < 30 else 'nan'}\n" for n in range(1, 60)) + ending)
    session = Session([log])
    session.poll()
    diagnosis = session.diagnose()
    text = to_text(paragraphs.whole(diagnosis), width=1000)
    assert text.count("its loss stays NaN") == 1
    assert "since step 30" in text and "The loss was about 2.537 before. No checkpoint from before it is known." in text
    assert "since step 30" in diagnosis.notes[0] and diagnosis.warnings[0].kind == "dead_run"
