"""After each fault the job is unharmed, the recording opens, and the user is told what is missing."""

import os
import shlex
import shutil
import signal
import subprocess

import pytest

from dstui.probes import procfs
from dstui.rundir.event_file import read_watch
from tests.support.harness import DSTUI, is_running, sh, small_job, unshared, wait_for, with_tmpfs

pytestmark = pytest.mark.slow


def ends_well(lab, viewer):
    lab.finish()
    assert viewer.wait(60) == 0, viewer.output.read_text()
    assert lab.diagnosis()["outcome"] == "succeeded"


def dies_and_is_named(lab, viewer, path=None):
    lab.order(1, "segfault()")
    viewer.wait(60)
    found = lab.diagnosis(path)
    assert (found["cause"], found["ranks"]) == ("native_crash", [1])
    return found


def helper(lab, name):
    if name == "recorder":
        return lab.recording().recorders[-1].recorder.pid
    return wait_for(lambda: read_watch(lab.attempt().watch).watching).watcher.pid


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("name", ["recorder", "watcher"])
def test_a_helper_that_is_killed_or_stopped_in_mid_write_is_back_once_with_two_viewers(lab, name, number):
    viewer = lab.start(small_job(), ranks=2)
    second = lab.spawn([DSTUI, lab.run_dir])
    pid = helper(lab, name)
    os.kill(pid, number)
    with (lab.attempt().events if name == "recorder" else lab.attempt().watch).open("a") as file:
        file.write('{"event":"Sample","ti' * (number == signal.SIGKILL))
    wait_for(
        lambda: (
            (found := procfs.stat(helper(lab, name)))
            and found.state in "RS"
            and (found.id.pid == pid) == (number == signal.SIGSTOP)
        )
    )
    since = lab.recording().last_time
    wait_for(lambda: lab.recording().samples[-1].time > since)
    notes = dies_and_is_named(lab, viewer)["notes"]
    assert second.wait(60) == 0
    assert sum("Nothing was recorded" in note for note in notes) == (name == "recorder" and number == signal.SIGKILL)


def on_small_disk(lab, size):
    """The run directory is on it. Returns the viewer, and that directory as seen from here."""
    lab.run_dir.mkdir()
    hold = ["sh", "-c", '"$@"; echo "status=$?"; exec sleep 250', "sh"]
    viewer = lab.spawn(with_tmpfs([*hold, DSTUI, "--run-dir", "run", "--", *small_job()], size, "run"))
    lab.run_dir = lab.folder / f"/proc/{viewer.pid}/root{lab.run_dir}"
    lab.wait_for_ranks(2)
    return viewer


def test_another_writer_fills_the_disk_and_the_job_can_still_print(lab):
    viewer = on_small_disk(lab, "24m")
    subprocess.run(["cp", "/dev/zero", lab.run_dir / "filler"], capture_output=True)
    assert shutil.disk_usage(lab.run_dir).free == 0
    lab.order(0, "print('x' * 500_000); publish('printed', 1)")
    wait_for(lambda: lab.read("printed"))
    lab.order(1, "segfault()")
    said = wait_for(lambda: "status=" in (text := viewer.output.read_text()) and text)
    assert ("Rank 1 died of SIGSEGV" in said, "x" * 500_000 in said, "only 2" in said) == (True, True, True)


def test_output_that_outgrows_the_disk_gives_up_its_middle(lab):
    viewer = on_small_disk(lab, "24m")
    lab.order(0, "for n in range(400): print('x' * 100_000); time.sleep(0.02)\npublish('printed', 1)")
    wait_for(lambda: lab.read("printed"), describe=lambda: viewer.output.read_text()[-2000:])
    lab.finish()
    said = wait_for(lambda: "status=" in (text := viewer.output.read_text()[-3000:]) and text)
    assert ("status=0" in said, "of the output were given up" in said) == (True, True)


def test_a_run_directory_that_becomes_read_only(lab):
    viewer = lab.spawn([*unshared(), DSTUI, "--run-dir", "run", "--", *small_job()])
    lab.wait_for_ranks(2)
    inside = [
        "nsenter",
        f"--target={viewer.pid}",
        "--mount",
        *["--user", "--preserve-credentials"] * bool(os.geteuid()),
    ]
    subprocess.run([*inside, "mount", "--bind", "-o", "ro", lab.run_dir, lab.run_dir], check=True)
    dies_and_is_named(lab, viewer)


def test_a_run_directory_that_is_deleted(lab):
    viewer = lab.start(small_job(), ranks=2)
    helpers = [helper(lab, "recorder"), helper(lab, "watcher")]
    shutil.rmtree(lab.run_dir)
    lab.order("all", "print('still here'); publish(f'done-{RANK}', 1); sys.exit(0)")
    wait_for(lambda: lab.read("done-0") and lab.read("done-1"))
    viewer.wait(60)
    assert ("Traceback" in viewer.output.read_text(), "is gone" in viewer.output.read_text()) == (False, True)
    wait_for(lambda: not any(map(is_running, helpers)))


@pytest.mark.parametrize(
    "fault", ["mv a.log a.log.1; touch a.log", ": > a.log", "echo new > b; mv b a.log", "rm a.log"]
)
def test_a_log_that_is_rotated_truncated_replaced_or_deleted(lab, fault):
    viewer = lab.start(sh(f"{shlex.join(small_job())} >> a.log 2>&1"), ranks=2)
    lab.order(0, "print('step 1 loss 1.0'); publish('printed', 1)")
    wait_for(lambda: lab.read("printed") and lab.recording().logs.get(1) and lab.recording().logs[1].sizes)
    subprocess.run(fault, shell=True, cwd=lab.folder, check=True)
    since = lab.recording().last_time
    wait_for(lambda: lab.recording().samples[-1].time > since + 1)
    lab.order(1, "raise KeyError('afterwards')")
    viewer.wait(60)
    found = lab.diagnosis()
    assert (found["ranks"], found["cause"]) == ([1], "user_exception"), found
    assert found["step"] == 1 or "earlier lines are gone" in " ".join(found["notes"])


def test_without_inotify_a_log_is_still_followed(lab, terminal):
    log = lab.write("a.log", "first\n")
    script = 'echo 0 > /proc/sys/user/max_inotify_instances && exec "$@"'
    if subprocess.run(command := ["unshare", "--user", "--map-root-user", "sh", "-c", script, "sh", "true"]).returncode:
        pytest.skip("needs user namespaces, for an inotify limit of its own")
    terminal.open([*command[:-1], DSTUI, log])
    terminal.shows("first")
    log.write_text("first\nsecond\n")
    terminal.shows("second")


def test_a_gpu_that_drops_out_or_a_driver_that_never_answers(lab, gpus):
    gpus("100 81920 9 30 60 0", "100 81920 9 30 60 0")
    viewer = lab.start(small_job(), ranks=2)
    wait_for(lambda: lab.recording().samples[-1].gpus)
    gpus("100 81920 9 30 60 0 busy=block", "100 81920 9 30 60 0 memory=15")
    wait_for(lambda: "GPU 1 is lost." in [warning["text"] for warning in lab.diagnosis()["warnings"]])
    ends_well(lab, viewer)
    wait_for(lambda: not is_running(lab.recording().started.helpers[0]))


def test_a_pid_that_is_used_again_is_not_taken_for_the_job(lab):
    script = f"""
        {DSTUI} --run-dir run -- sh -c 'echo $$ > pid; exec sleep 250' &
        until [ -s pid ] && grep -qs Sample run/hosts/*/1/events.jsonl; do sleep 0.1; done
        kill -9 -1; wait; while [ -e /proc/$(cat pid) ]; do sleep 0.1; done; pid=$(cat pid)
        echo $((pid - 1)) > /proc/sys/kernel/ns_last_pid || exit 77
        sleep 250 & [ $! = $pid ] && {DSTUI} stop run && {DSTUI} diagnose run && kill -0 $pid && echo spared
    """
    done = subprocess.run(
        [*unshared("--pid", "--fork", "--mount-proc"), *sh(script)],
        cwd=lab.folder,
        env=lab.env,
        capture_output=True,
        text=True,
    )
    if done.returncode == 77:
        pytest.skip("needs the right to choose the next pid")
    assert ("spared" in done.stdout, "The recording stops" in done.stdout) == (True, True), done.stderr


@pytest.mark.parametrize("jump", [-7200, 7200])
def test_a_clock_that_jumps(lab, jump):
    # Setting the real clock would hit the whole machine, so every Python process of this test gets a shifted one.
    shifted = (
        f"import os, time\nreal = time.time\ntime.time = lambda: real() + {jump} * "
        f"os.path.exists('{lab.folder}/jumped')"
    )
    lab.env |= {"PYTHONPATH": str(lab.write("site/sitecustomize.py", shifted).parent)}
    viewer = lab.spawn([DSTUI, "--run-dir", "run", "--hang-after", "600", "--on-hang", "stop", "--", *small_job()])
    lab.wait_for_ranks(2)
    lab.order(0, "print('step 1 loss 1.0')")
    lab.write("jumped", "")
    count = len(lab.recording().samples)
    wait_for(lambda: len(lab.recording().samples) > count + 1)
    assert dies_and_is_named(lab, viewer)["step"] == 1
    assert 0 < lab.recording().last_time - lab.recording().started.time < 300


def test_a_proc_that_hides_other_users(lab):
    if os.geteuid():
        pytest.skip("needs root, to become another user")
    lab.folder.chmod(0o777)
    nobody = (
        "setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps +dac_read_search --ambient-caps +dac_read_search"
    )
    hidden = [*unshared("--pid", "--fork"), "sh", "-c", f'mount -t proc -o hidepid=2 proc /proc && {nobody} "$@"', "sh"]
    lab.order(1, "time.sleep(1); segfault()")
    done = lab.run(["env", *small_job()], before=hidden)
    assert (done.returncode, "Rank 1 died of SIGSEGV" in done.stderr) == (1, True), done.stderr


def test_as_process_1_it_reaps_orphans_and_passes_on_the_status(lab):
    script = "(sleep 0.1 &); sleep 1; until ! grep -qs '^State:.Z' /proc/[0-9]*/status; do sleep 0.1; done; exit 6"
    assert lab.run(sh(script), before=unshared("--pid", "--fork", "--mount-proc")).returncode == 6


def test_a_viewer_that_is_given_a_relative_path_brings_back_both_helpers(lab):
    viewer = lab.start(small_job(), ranks=2)
    viewer.kill()
    old = {name: helper(lab, name) for name in ("watcher", "recorder")}
    for pid in old.values():
        os.kill(pid, signal.SIGKILL)
    lab.spawn([DSTUI, "run"])
    wait_for(lambda: all(helper(lab, name) != pid and is_running(helper(lab, name)) for name, pid in old.items()))
    since = lab.recording().last_time
    wait_for(lambda: lab.recording().samples[-1].time > since)
