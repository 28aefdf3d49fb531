import pytest

from dstui.session.session import Session
from tests.support.logs import CUDA_OOM, kills, start, traceback


@pytest.fixture
def diagnosed(lab, monkeypatch):
    """Call it with a script's words, to diagnose its log where the job's files lie."""
    monkeypatch.chdir(lab.folder)
    monkeypatch.setenv("HF_HOME", str(lab.folder / "hf"))

    def diagnose(script, error=CUDA_OOM, gpus=2, frames=(("/w/train.py", "<module>"),), before="", status=1):
        failure = traceback(error, 0, frames) if error else ""
        session = Session(
            [lab.write("train.log", start(gpus) + before + failure + kills(status, [300] * gpus, script))]
        )
        session.poll()
        return session

    return diagnose
