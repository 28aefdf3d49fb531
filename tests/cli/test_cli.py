import json
import os
import subprocess
import sys

import pytest

from tests.support import logs
from tests.support.harness import unshared, with_tmpfs

FIELDS = (
    "schema outcome cause confidence summary ranks suspects hosts moment step exit_code evidence alternatives fixes"
)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--pid 0", 2, "no pid"),
        ("--", 2, "no command after --"),
        ("-- no-such-program", 127, "no-such-program: command not found"),
        ("-- ./blank.log", 126, "Permission denied"),
        ("--bogus -- true", 2, "--bogus"),
        ("deepspeed main.py --x", 2, "put -- before it"),
        ("missing", 2, "missing: No such file"),
        ("empty", 2, "no log files in empty"),
        ("model.bin", 2, "binary"),
        ("diagnose", 2, "PATH"),
        ("diagnose missing --json", 2, "No such file"),
        ("diagnose empty", 2, "no log files"),
        ("diagnose blank.log", 2, "blank.log is empty"),
        ("diagnose model.bin", 2, "binary"),
        ("diagnose -", 2, "stdin is empty"),
        ("diagnose /dev/zero", 2, "neither a file nor a folder"),
        ("diagnose future", 2, "upgrade dstui"),
        ("stop empty", 2, "no run directory"),
    ],
)
def test_bad_input_gets_one_line(lab, arguments, status, message):
    (lab.folder / "empty").mkdir()
    (lab.folder / "model.bin").write_bytes(bytes(range(256)) * 9)
    lab.write("blank.log", "")
    lab.write("future/run.json", '{"application": "dstui", "format": 99}')
    done = lab.dstui(*arguments.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert message in done.stderr


def test_an_unreadable_folder_gets_one_line(lab):
    (lab.folder / "locked").mkdir(mode=0)
    no_privilege = [*unshared(), "unshare", "--user"] if os.geteuid() == 0 else []
    done = lab.dstui("diagnose", "locked", before=no_privilege)
    assert (done.returncode, done.stderr) == (2, "dstui: cannot read locked: Permission denied\n")


def test_standard_input_gives_one_json_object(lab):
    done = lab.dstui("diagnose", "--json", "-", input=logs.kills(-7))
    found = json.loads(done.stdout)
    assert set(FIELDS.split()) <= set(found)
    assert (done.returncode, found["cause"], found["moment"]) == (1, "shm_exhausted", "2025-03-01T12:00:00.000")
    assert (found["evidence"][0]["file"], found["evidence"][0]["line"]) == ("stdin", 3)


def test_no_failure_exits_0(lab):
    assert lab.dstui("diagnose", lab.write("a.log", logs.success(1))).returncode == 0


def test_diagnose_loads_no_screen(lab):
    log = lab.write("a.log", logs.kills(-9))
    code = f"import sys; from dstui.cli.main import main; main(['diagnose', '{log}']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert "dstui.diagnose.verdict" in modules
    assert not {"textual", "rich", "pynvml", "watchdog", "psutil"}.intersection(modules)


@pytest.mark.parametrize("command", [["diagnose"], []])
def test_logs_and_recordings_are_read_without_proc(lab, command):
    lab.write("a.log", logs.kills(-9))
    lab.run(["sh", "-c", "cat a.log; exit 1"])
    for path in ("a.log", lab.run_dir):
        done = lab.dstui(*command, path, before=with_tmpfs([], at="/proc"))
        assert "host memory ran out" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("dstui do", "doctor"),
        ("dstui --not", "--notify"),
        ("dstui doctor --c", "--collective"),
        ("dstui --on-hang s", "stop"),
    ],
)
def test_bash_completes(lab, typed, expected):
    script = lab.dstui("completion", "bash").stdout
    call = f'COMP_WORDS=({typed}); COMP_CWORD={typed.count(" ")}; _dstui; echo "${{COMPREPLY[@]}}"'
    assert subprocess.run(["bash", "-c", script + call], capture_output=True, text=True).stdout.strip() == expected
