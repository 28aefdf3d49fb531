"""What /proc shows of real processes that wait for a lock or a cache."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from dstui.probes import procfs
from dstui.probes.build_locks import locks_below
from dstui.probes.stacks import take_stacks
from dstui.probes.triton_cache import mount_type
from dstui.probes.waits import with_waits
from dstui.records.watch import REFUSED, Stack
from tests.support.hangs import old_lock
from tests.support.harness import wait_for

MOUNTS = """\
20 1 8:1 / / rw - ext4 /dev/sda1 rw
31 20 0:40 / /home rw shared:5 - autofs auto.home rw
32 31 0:41 / /home rw shared:6 - nfs4 files:/home rw
33 32 8:2 / /home/u/local\\040disk rw - xfs /dev/sdb rw
"""


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("path", "kind"), [("/home/u/.triton", "nfs4"), ("/home/u/local disk/t", "xfs"), ("/homework", "ext4")]
)
def test_the_mount_of_a_folder(path, kind):
    assert mount_type(path, MOUNTS) == kind


def test_a_lock_is_stale_only_without_a_builder(tmp_path):
    lock = old_lock(tmp_path / "[ops]" / "py311_cpu" / "adam")
    root = str(tmp_path / "[ops]")
    with lock.open():
        assert [one.is_stale for one in locks_below(root)] == [False]
    with running([shutil.copy(shutil.which("sleep"), tmp_path / "ninja"), "60"], cwd=lock.parent) as compiler:
        wait_for(lambda: procfs.stat(compiler.pid).name == "ninja")
        assert [one.builder for one in locks_below(root)] == [compiler.pid]
    assert [(one.path, one.is_stale, one.age // 3600) for one in locks_below(root)] == [(str(lock), True, 3)]


@pytest.mark.slow
@pytest.mark.parametrize(("pause", "waits"), [(0.1, True), (60, False)])
def test_without_frames_only_a_rank_that_polls_waits_for_a_lock(tmp_path, pause, waits):
    lock = old_lock(tmp_path / "ops" / "adam")
    code = f"import time\nprint(flush=True)\nwhile True: time.sleep({pause})"
    with running([sys.executable, "-c", code], cwd=tmp_path, env={"TORCH_EXTENSIONS_DIR": "ops"}) as rank:
        rank.stdout.readline()
        stack = Stack(0, rank.pid, "S", problem=REFUSED)
        expected = [str(lock)] if waits else []
        wait_for(lambda: [one.path for one in with_waits(stack, list).locks] == expected, 10)


def test_a_rank_that_stands_in_tritons_cache_at_exit_shows_its_folder(tmp_path):
    script = tmp_path / "triton" / "matmul_ext.py"
    script.parent.mkdir()
    script.write_text("import atexit, time\n@atexit.register\ndef put(): print(flush=True); time.sleep(60)")
    with running([sys.executable, script], env={"HOME": str(tmp_path)}) as rank:
        rank.stdout.readline()
        [stack] = take_stacks([(0, rank.pid)])
    if stack.problem == REFUSED:
        pytest.skip("needs ptrace")
    assert stack.triton.folder == f"{tmp_path}/.triton"
