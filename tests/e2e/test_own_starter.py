"""The user's own program starts the ranks, with a script that its command does not name."""

import sys

import pytest

from tests.support import logs

pytestmark = pytest.mark.slow

STARTER = """
import os, subprocess, sys
variables = os.environ | {{"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}}
sys.exit(subprocess.call([sys.executable, "worker.py", *{arguments}], env=variables))
"""
WORKER = f"""
import pathlib, sys, time
while '"role":"rank"' not in "".join(path.read_text() for path in pathlib.Path().glob("run/hosts/*/1/events.jsonl")):
    time.sleep(0.05)
sys.exit({logs.traceback(logs.CUDA_OOM)!r})
"""


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [("sys.argv[1:]", "start.py --batch_size 4"), ("[]", "The job builds the command of its ranks itself")],
)
def test_the_fix_knows_the_typed_command(lab, arguments, advice):
    lab.write("start.py", STARTER.format(arguments=arguments))
    lab.write("worker.py", WORKER)
    lab.dstui("--run-dir", lab.run_dir, "--", sys.executable, "start.py", "--batch_size", "8")
    said = " ".join(lab.dstui("diagnose", lab.run_dir).stdout.split())
    assert advice in said
    assert "The log does not show the command" not in said
