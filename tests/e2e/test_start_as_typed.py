"""The job gets its input, and starts and prints whatever becomes of the home, the run directory and the disk."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile

import pytest

from tests.support.harness import DSTUI, JOBS, RANK, is_running, sh, small_job, wait_for, with_tmpfs

pytestmark = pytest.mark.slow

GREEDY = shlex.join([sys.executable, str(JOBS / "greedy.py")])
PRINTS = """
import sys, time
for block in range(int(sys.argv[1])):
    sys.stdout.write("".join(f"step {block * 1000 + n} loss 1.0 {'x' * 80}\\n" for n in range(1000)))
    time.sleep(0.03)
open("disk/checkpoint", "wb").write(bytes(int(sys.argv[2]) << 20))
open("printed", "w")
"""


def test_a_script_that_is_piped_in_runs(lab):
    done = lab.run([sys.executable, "-"], input="print('ran'); raise SystemExit(3)")
    assert (done.returncode, done.stdout) == (3, "ran\n")


def test_a_file_is_read_from_where_the_caller_left_it(lab):
    lab.write("lines", "one\ntwo\nthree\n")
    script = f"{{ read first; {DSTUI} -- sh -c 'read line; echo $line'; cat; }} < lines"
    assert subprocess.run(sh(script), cwd=lab.folder, env=lab.env, capture_output=True).stdout == b"two\nthree\n"


def test_a_pipes_writer_learns_that_the_job_has_stopped_reading(lab):
    job = shlex.join([DSTUI, "--run-dir", "run", "--", *sh(f"exec {shlex.join(RANK)} < /dev/null")])
    lab.spawn(sh(f"{{ yes; touch writer-ended; }} | {job}"))
    wait_for((lab.folder / "writer-ended").exists)
    assert is_running(lab.pid(0))


def test_a_rerun_rewinds_a_file_even_one_without_a_name(lab):
    lab.write("reads.py", "import sys; print(sys.stdin.read())\n" + (JOBS / "greedy.py").read_text())
    with tempfile.TemporaryFile("w+") as file:
        file.write("skipped data")
        file.seek(8)
        done = lab.dstui("--retry", "3", "--", sys.executable, "reads.py", stdin=file)
    assert (done.returncode, re.findall(r"^\w*data$", done.stdout, re.MULTILINE)) == (0, ["data"] * 3), done.stderr


def test_there_is_no_rerun_after_a_pipe(lab):
    done = lab.dstui("--retry", "3", "--", *shlex.split(GREEDY), input="data")
    assert (done.returncode, len(lab.read("tries").splitlines())) == (1, 1)
    assert "Not run again: its standard input was a pipe" in done.stderr


def test_a_rerun_ignores_the_same_signals(lab):
    lab.write("shows.py", "import signal; print(signal.getsignal(10).name)\n" + (JOBS / "greedy.py").read_text())
    done = lab.dstui("--retry", "1", "--", sys.executable, "shows.py", before=["env", "--ignore-signal=USR1"])
    assert re.findall(r"SIG_\w+", done.stdout) == ["SIG_IGN"] * 2


@pytest.mark.parametrize("home", ["missing", "", "relative", "a file", "unreadable", "another user's", "unset"])
def test_without_a_home_the_job_is_recorded_in_a_temporary_folder(lab, home):
    lab.env = {name: value for name, value in lab.env.items() if not name.startswith("XDG_") and name != "HOME"}
    lab.env["TMPDIR"], path, before = str(lab.write("tmp/.keep", "").parent), lab.folder / "home", []
    if home in ("unreadable", "another user's", "unset") and os.geteuid():
        pytest.skip("needs root, to be another user")
    if home in ("unreadable", "another user's"):
        path.mkdir(mode=0o700)
        os.chown(path, 54321, 54321)
    if home == "unreadable":
        before = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    if home == "a file":
        path.touch()
    if home == "unset":
        before = ["unshare", "--map-user=54321", "--map-group=54321"]
    else:
        lab.env["HOME"] = {"": "", "relative": "home"}.get(home, str(path))
    there_before = set(lab.folder.rglob("*"))
    done = lab.dstui("--", *sh("echo ran; exit 3"), before=before)
    assert (done.returncode, done.stdout) == (3, "ran\n"), done.stderr
    assert {made.relative_to(lab.folder).parts[0] for made in set(lab.folder.rglob("*")) - there_before} == {"tmp"}
    assert "failed" in lab.dstui("list", before=before).stdout


def test_settings_that_cannot_be_read_do_not_stop_the_start(lab):
    (lab.folder / "config/dstui/settings.toml").mkdir(parents=True)
    done = lab.run(["true"])
    assert (done.returncode, "settings.toml is not used" in done.stderr) == (0, True)


@pytest.mark.parametrize(
    "script",
    [
        "rm -rf out; mkdir out; echo one; sleep 0.5; echo two",
        "echo one; sleep 1; rm -rf out; sleep 0.5; mkdir out; echo two",
        "echo one; sleep 0.5; echo two; rm -rf out",
        "echo one; mv out old; sleep 0.5; echo two",
        "echo one; find out -name '*.log' -delete; sleep 0.5; echo two",
        "echo one; rm -rf state out; sleep 0.5; echo two",
    ],
)
@pytest.mark.parametrize("status", [0, 3])
def test_a_job_that_deletes_its_run_directory_keeps_its_output_and_its_status(lab, script, status):
    lab.env["TMPDIR"] = str(lab.write("tmp/.keep", "").parent)
    done = lab.dstui("--run-dir", "out/run", "--notify", "cat > told", "--", *sh(f"set -e; {script}; exit {status}"))
    assert (done.returncode, done.stdout) == (status, "one\ntwo\n"), done.stderr
    outcome = "failed" if status else "succeeded"
    assert json.loads(lab.read("told"))["outcome"] == outcome
    moved = re.search(r"See it again: +dstui (.*)", done.stderr)[1]
    assert lab.diagnosis(moved)["outcome"] == outcome
    assert [path.read_text() for path in lab.folder.glob("**/moved-*/hosts/*/1/console.log")] == ["one\ntwo\n"]


def test_such_a_job_can_still_be_signalled_and_diagnosed_by_its_old_name(lab):
    viewer = lab.spawn([DSTUI, "--run-dir", "out/run", "--", *sh(f"rm -rf out; exec {shlex.join(small_job())}")])
    lab.pid(1)
    wait_for(lambda: "running" in lab.dstui("diagnose", "out/run").stdout)
    viewer.send_signal(signal.SIGTERM)
    assert (viewer.wait(60), lab.diagnosis("out/run")["cause"]) == (143, "terminated")


def on_a_small_disk(lab, script):
    lab.write("prints.py", PRINTS)
    (lab.folder / "disk").mkdir()
    job = f"{DSTUI} --run-dir disk/run -- {sys.executable} prints.py"
    done = subprocess.run(
        with_tmpfs(sh("set -o pipefail; " + script.format(job=job)), "24m", "disk"),
        cwd=lab.folder,
        env=lab.env,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_copy_of_the_output_leaves_a_checkpoint_its_room_and_a_prompt_reader_misses_nothing(lab):
    output = on_a_small_disk(lab, "{job} 200 18 > stdout; cat stdout")
    assert output.count(b"\n") == output.count(b"step ") == 200_000


def test_a_slow_reader_is_told_in_one_line_what_was_given_up(lab):
    output = on_a_small_disk(lab, "{job} 200 16 | {{ until [ -e printed ]; do sleep 0.1; done; cat; }}")
    (notice,) = re.finditer(rb"\n\[dstui: ([\d,]+) bytes of output were given up here[^\n]*\n", output)
    whole = "".join(f"step {n} loss 1.0 {'x' * 80}\n" for n in range(200_000)).encode()
    before, after = output[: notice.start()], output[notice.end() :]
    assert whole.startswith(before) and whole.endswith(after)
    assert len(whole) - len(before) - len(after) - int(notice[1].replace(b",", b"")) in (0, 1)


def test_the_jobs_own_nul_bytes_pass(lab):
    done = lab.run(["head", "-c", "300000", "/dev/zero"])
    assert done.stdout == "\0" * 300_000
