"""The watcher on real processes."""

import json
import os
import shlex
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from dstui.rundir.event_file import read_watch
from tests.support.harness import DSTUI, is_running, sh, small_job, wait_for, with_tmpfs
from tests.support.launchers import deepspeed

pytestmark = pytest.mark.slow

NOTIFY = ["--notify", "cat > .message; mv .message message-$(ls message-* 2>/dev/null | wc -l)"]
STEPS = "for step in range(1, 5): print(f'step {step} loss 0.{step}'); time.sleep(0.2)"
STUCK = "def prepare_batch():\n  while not Path('go').exists(): time.sleep(0.5)\nprepare_batch()"


def start(lab, *options, command=None, ranks=3):
    viewer = lab.spawn([DSTUI, "--run-dir", str(lab.run_dir), *options, "--", *(command or small_job(ranks))])
    lab.wait_for_ranks(ranks)
    return viewer


def message(lab, number=0):
    return json.loads(
        wait_for(lambda: lab.read(f"message-{number}"), 120, lambda: lab.attempt().recorder_log.read_text())
    )


def watch(lab):
    return read_watch(lab.attempt().watch)


@pytest.mark.torch
def test_a_real_hang_is_named_notified_and_stopped(lab, torch_environment):
    lab.env |= {"FAULT": "hang", "FAULT_RANK": "2"}
    options = ["--hang-after", "10", "--on-hang", "stop", *NOTIFY]
    viewer = start(lab, *options, command=deepspeed(3, "train.py"), ranks=0)
    wait_for(lambda: watch(lab).watching)
    os.kill(viewer.pid, signal.SIGSTOP)  # so that nothing depends on it but the exit status
    sent = wait_for(
        lambda: next(
            (m for m in (json.loads(p.read_text()) for p in lab.folder.glob("message-*")) if m["event"] == "hang"), None
        ),
        200,
    )
    lab.wait_for_end()
    os.kill(viewer.pid, signal.SIGCONT)
    assert viewer.wait(60) == 124
    line = lab.read("train.py").splitlines().index("        time.sleep(250)") + 1
    for found in (sent, lab.diagnosis()):
        assert (found["outcome"], found["cause"], found["ranks"]) == ("hung", "collective_timeout", [2])
        assert f"rank 2 is in maybe_fail, train.py:{line}; ranks 0 and 1 wait in " in found["summary"]


def test_a_hang_clears_when_progress_resumes(lab):
    viewer = start(lab, "--hang-after", "2", *NOTIFY)
    lab.order(1, STUCK)
    lab.order(0, STEPS)
    wait_for(lambda: watch(lab).hung)
    assert lab.dstui("diagnose", lab.run_dir).returncode == 1
    assert "HUNG" in wait_for(lambda: "HUNG" in (line := lab.dstui("status").stdout) and line)
    lab.order(
        0,
        "for step in range(5, 999): print(f'step {step} loss 1'); time.sleep(0.1); assert not Path('do-all').exists() "
        "or sys.exit(0)",
    )
    wait_for(lambda: lab.diagnosis()["outcome"] == "running")
    lab.write("go", "")
    lab.finish()
    assert (viewer.wait(60), "no progress for" in viewer.output.read_text()) == (0, True)
    events = [json.loads(path.read_text())["event"] for path in sorted(lab.folder.glob("message-*"))]
    assert events[-2:] == ["hang", "finish"]


def test_a_stopped_rank_is_named_and_a_later_timeout_keeps_the_stacks(lab):
    viewer = start(lab, "--hang-after", "2")
    lab.order(0, STEPS)
    os.kill(lab.pid(2), signal.SIGSTOP)
    wait_for(lambda: watch(lab).hung)
    found = lab.diagnosis()
    assert (found["ranks"], found["confidence"], found["fixes"][0]["command"]) == (
        [2],
        "certain",
        f"kill -CONT {lab.pid(2)}",
    )
    lab.order(
        0,
        "raise RuntimeError('[gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 9ms for recv operation to "
        "complete')",
    )
    wait_for(lambda: not is_running(lab.pid(0)))
    os.kill(lab.pid(2), signal.SIGCONT)
    viewer.wait(60)
    found = lab.diagnosis()
    assert (found["outcome"], found["cause"], found["ranks"]) == ("failed", "collective_timeout", [2])


def test_a_long_checkpoint_pause_raises_nothing_and_the_lost_work_is_told(lab):
    viewer = start(lab, "--hang-after", "2", "--on-hang", "stop", ranks=1)
    saving = "print('Saving model checkpoint to out/checkpoint-4'); time.sleep(7)"
    lab.order(0, f"{STEPS}\n{saving}\nprint('step 9 loss 0.1'); raise KeyError('a')")
    assert viewer.wait(60) == 1
    found = lab.diagnosis()
    assert (found["cause"], found["checkpoint"]) == ("user_exception", {"path": "out/checkpoint-4", "step": 4})
    assert "The work since is lost: 5 steps" in " ".join(found["notes"])
    assert '"Hung"' not in lab.attempt().watch.read_text()


def test_a_job_that_never_starts_gets_a_warning_with_its_stacks_and_runs_on(lab):
    start(lab, "--hang-after", "1", "--on-hang", "stop", *NOTIFY, ranks=1)
    lab.order(0, STUCK)
    sent = message(lab)
    assert (sent["event"], sent["outcome"], sent["warnings"][0]["kind"]) == ("alert", "running", "start")
    assert "rank 0 is in" in sent["text"].lower()
    assert is_running(lab.pid(0))


def test_where_ptrace_is_refused_it_says_how_to_allow_it(lab):
    # A process that is not dumpable can be read only with a capability, which root gives up here.
    hide = "ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)"
    drop = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
    lab.spawn([*drop, DSTUI, "--run-dir", str(lab.run_dir), "--hang-after", "2", "--", *small_job(1)])
    lab.wait_for_ranks(1)
    lab.order(0, f"{hide}\n{STEPS}")
    wait_for(lambda: watch(lab).hung)
    found = lab.diagnosis()
    assert (found["ranks"], "ptrace_scope" in found["fixes"][0]["command"]) == ([], True)


@pytest.mark.long
def test_a_real_leak_is_warned_about_with_the_time_left(lab, limited):
    leak = (
        "kept, t0 = [], time.time()\nwhile True:\n  time.sleep(0.1)\n  while len(kept) < 15 * (time.time() - t0): "
        "kept.append(b'x' * (1 << 20))"
    )
    viewer = start(lab, *NOTIFY, command=limited(400, small_job(1)), ranks=1)
    lab.order(0, f"print('step 1 loss 1.0')\n{leak}")
    assert (message(lab)["event"], message(lab)["outcome"]) == ("alert", "running")
    viewer.wait(60)
    warned, death = watch(lab).warnings["host_memory"], lab.recording().processes[-1].exit
    assert warned.seconds_left == pytest.approx(death.time - warned.time, rel=0.25, abs=2)
    assert message(lab, 1)["cause"] == "host_oom"


def test_too_little_disk_for_the_next_checkpoint(lab):
    (lab.folder / "out").mkdir()
    options = ["--run-dir", str(lab.run_dir), "--", *small_job(1, "--output_dir", "out")]
    lab.spawn(with_tmpfs([DSTUI, *options], "10m", "out"))
    lab.wait_for_ranks(1)
    save = "os.mkdir('out/checkpoint-7'); Path('out/checkpoint-7/model.pt').write_bytes(bytes(6 << 20))"
    lab.order(0, f"{save}\nfor step in range(8, 45): print(f'step {{step}} loss 1'); time.sleep(0.3)")
    wait_for(lambda: "checkpoint_room" in watch(lab).warnings)
    assert lab.diagnosis()["checkpoint"]["step"] == 7


def test_a_webhook_is_tried_again_and_its_url_is_kept_nowhere(lab):
    bodies = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(503 if len(bodies) == 1 else 200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        lab.write("config/dstui/settings.toml", f'notify = "http://127.0.0.1:{server.server_port}/T0/s3cret"')
        lab.env |= {"no_proxy": "127.0.0.1"}
        done = lab.run([sys.executable, "-c", "raise KeyError('<!channel>')"])
        server.shutdown()
    assert (done.returncode, len(bodies), bodies[1]["event"]) == (1, 2, "failure")
    assert "&lt;!channel&gt;" in bodies[1]["text"]
    assert not any(b"s3cret" in path.read_bytes() for path in lab.run_dir.rglob("*") if path.is_file())


def test_a_notification_that_fails_is_told_and_changes_no_exit_status(lab):
    done = lab.dstui("--notify", "no-such-program", "--", "true")
    assert (done.returncode, "not delivered: the command exited with status 127" in done.stderr) == (0, True)


@pytest.mark.parametrize("pid_of", ["wrapper", "rank"])
def test_a_job_attached_by_pid_has_its_silent_death_named(lab, pid_of):
    job = lab.spawn(sh(f"until [ -e begin ]; do sleep 0.05; done; {shlex.join(small_job(3))} 2>&1 | tee a.log; true"))
    if pid_of == "rank":
        lab.write("begin", "")
    viewer = lab.spawn(
        [DSTUI, "--run-dir", lab.run_dir, *NOTIFY, "--pid", str(job.pid if pid_of == "wrapper" else lab.pid(0))]
    )
    wait_for(lab.recording)
    lab.write("begin", "")
    lab.wait_for_ranks(3)
    lab.order(0, "print('step 3 loss 0.5', flush=True)")
    wait_for(lambda: "step 3" in viewer.output.read_text())
    os.kill(lab.pid(1), signal.SIGKILL)
    assert viewer.wait(60) == 0
    for found in (lab.diagnosis(), message(lab)):
        assert (found["ranks"], found["exit_code"], found["confidence"]) == ([1], -9, "certain")
        assert "a.log" in found["files"]


def test_runs_are_found_again_and_pruned_only_when_asked(lab):
    lab.dstui("--", "false")
    lab.run(["true"])
    lab.spawn(small_job(2))
    lab.pid(1)

    def listed():
        runs = json.loads(lab.dstui("list", "--json").stdout)["runs"]
        return [
            run["outcome"]
            for run in runs
            if run["run"] or os.path.realpath(f"/proc/{run['pid']}/cwd") == str(lab.folder)
        ]

    assert listed() == ["running", "succeeded", "failed"]
    assert lab.dstui("status", lab.run_dir).stdout == "SUCCEEDED\n"
    assert "Nothing was deleted" in wait_for(
        lambda: "--yes" in (said := lab.dstui("prune", "--older-than", "0").stderr) and said
    )
    lab.dstui("prune", "--yes")
    assert len(listed()) == 3
    lab.dstui("prune", "--older-than", "0", "--yes")
    assert listed() == ["running", "succeeded"]


def test_p_shows_the_stacks_and_a_failure_sets_the_title_and_rings(lab, terminal):
    lab.start(small_job(3), ranks=3)
    lab.order(1, STUCK)
    terminal.open([DSTUI, lab.run_dir])
    terminal.shows("RUNNING", "Stacks")
    wait_for(lambda: terminal.fact("pane_title") == "dstui: RUNNING")
    terminal.press("p")
    terminal.shows("Rank 1 is in", "prepare_batch", "Ranks 0 and 2")
    lab.order(0, "segfault()")
    wait_for(lambda: terminal.fact("pane_title") == "dstui: FAILED rank 0")
    wait_for(lambda: terminal.fact("window_bell_flag") == "1")


@pytest.mark.parametrize(
    ("arguments", "settings", "words"),
    [
        (["--on-hang", "stop"], "", "needs --hang-after"),
        (["--hang-after", "0"], "", "above 0"),
        ([], "hang_after = 'soon'", "settings.toml: hang_after must be a number"),
        ([], "notify = ", "settings.toml: Invalid value"),
    ],
)
def test_wrong_options_are_refused_before_the_start(lab, arguments, settings, words):
    lab.write("config/dstui/settings.toml", settings)
    done = lab.dstui(*arguments, "--", "touch", "started")
    assert (done.returncode, words in done.stderr, (lab.folder / "started").exists()) == (2, True, False)
