"""A log or a run directory from a stranger is data."""

import gzip
import os
import shlex
import shutil

import pytest

from dstui.common.errors import InputError
from dstui.control.launch import rerun_warnings
from dstui.control.reviver import Reviver
from dstui.session.session import Session
from tests.support import logs
from tests.support.harness import is_running, sh, small_job, wait_for

pytestmark = pytest.mark.slow


def test_a_copy_of_a_live_run_stops_nothing_starts_nothing_and_opens_no_path(lab):
    lab.env |= {"HF_TOKEN": "hunter2", "NCCL_DEBUG": "WARN", "TORCH_HUB_URL": "https://me:hunter2@example.org"}
    lab.start(sh(f"{shlex.join(small_job())} > secret.log"), ranks=2)
    lab.order(0, "print('ValueError: from outside'); publish('printed', 1)")
    wait_for(lambda: lab.read("printed"))
    assert lab.recording().context.variables["NCCL_DEBUG"] == "WARN"
    assert not any(b"hunter2" in path.read_bytes() for path in lab.run_dir.rglob("*") if path.is_file())
    copy = shutil.copytree(lab.run_dir, lab.folder / "copy", ignore=shutil.ignore_patterns(".*", "watch.jsonl"))
    (attempt,) = copy.glob("hosts/*/1")
    (attempt / "orders.json").write_text('{"notify": "touch pwned", "hang_after": 0.1, "on_hang": "stop"}')
    (attempt / "console.log").unlink()
    (attempt / "console.log").symlink_to(lab.folder / "secret.log")

    assert lab.diagnosis(copy)["files"] == []
    assert "from outside" not in lab.dstui("report", copy).stdout
    assert (lab.dstui("stop", copy).returncode, is_running(lab.pid(0))) == (2, True)
    session = Session.open([copy])
    session.poll()
    with pytest.raises(InputError):
        rerun_warnings(session)
    Reviver([], None).tend(session.attempt, session.recording, [])
    assert not (attempt / "watch.jsonl").exists()


@pytest.mark.parametrize(
    "path", ["{0}/elsewhere/ds.json", "../../../elsewhere/ds.json", ".hidden/ds.json", "link.json", "auth.json"]
)
def test_a_log_gets_no_file_shown_that_it_names(lab, path):
    for name in ("elsewhere/ds.json", "a/b/c/.hidden/ds.json"):
        lab.write(name, '{"train_batch_size": 8, "mine": "private-words"}')
    lab.write("a/b/c/auth.json", '{"mine": "private-words"}')
    (lab.folder / "a/b/c/link.json").symlink_to(lab.folder / "elsewhere/ds.json")
    script = ["t.py", "--deepspeed_config", path.format(lab.folder)]
    lab.write("a/b/c/a.log", logs.start(2) + logs.traceback(logs.CUDA_OOM, 0) + logs.kills(1, script=script))
    report = lab.dstui("report", "a.log", before=["env", "-C", "a/b/c"]).stdout
    assert ("ran out of memory" in report, "private-words" in report) == (True, False)


def test_a_folder_with_a_loop_and_a_fifo_gets_its_verdict(lab):
    lab.write("logs/a.log", logs.start(2) + logs.kills(-7))
    os.mkfifo(lab.folder / "logs/b.log")
    (lab.folder / "logs/loop").symlink_to(lab.folder / "logs")
    (lab.folder / "logs/self.log").symlink_to("self.log")
    assert lab.diagnosis("logs")["cause"] == "shm_exhausted"


@pytest.mark.long
def test_an_early_cause_is_found_under_a_flood_with_and_without_hyperscan(lab):
    flood = ("Exception ignored in: <function a>\n" + logs.traceback("KeyError: 1")) * 60_000
    lab.write(
        "a.log", logs.start(2) + flood[:3_000_000] + "\n" + logs.traceback(logs.CUDA_OOM, 1) + flood + logs.kills(1)
    )
    found = lab.diagnosis("a.log")
    lab.env |= {"PYTHONPATH": str(lab.write("site/hyperscan.py", "raise ImportError").parent)}
    assert (found["cause"], found["ranks"]) == ("gpu_oom", [1])
    assert lab.diagnosis("a.log") == found


def test_a_gzip_bomb_is_cut_short_and_says_so(lab):
    member = gzip.compress(b"all is well\n" * 1_000_000)
    (lab.folder / "a.log.gz").write_bytes(member * 400)
    assert "unpacks to over 300 times" in " ".join(lab.diagnosis("a.log.gz")["notes"])
