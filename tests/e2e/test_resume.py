"""`--resume` on a job without torch, which saves as the Trainer does."""

import os
import signal
import socket
import subprocess

import pytest

from tests.support.harness import sh, until_recorded, wait_for, with_tmpfs
from tests.support.resuming import (
    KILL,
    TELL,
    attempts,
    digests,
    notifications,
    refusal,
    run_resuming,
    saving_job,
    start_resuming,
    steps_of,
    watch_of,
)

pytestmark = pytest.mark.slow
WAIT = "Path('waits').touch(); time.sleep(600)"
# Each attempt has its own watcher, so the news of a very short one could overtake that of its start.
UNTIL_TOLD = "while not (Path('told').exists() and Path('told').read_text().endswith('\\n}\\n')): time.sleep(0.05)"
# Two deaths by SIGTERM that the recorder finds in one look would be a stop of every rank.
DIES_LATER = f"""
if not is_first_rank and "DSTUI_CHECKPOINT" not in os.environ:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    Path("waits").touch()
    os.system({until_recorded('"event":"Exited"')!r})
    time.sleep(0.1)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    time.sleep(600)
"""


def test_it_goes_on_from_the_whole_checkpoint_beside_a_torn_one_and_says_so(lab):
    lab.write("at-save-30", KILL)
    lab.write("at-35", UNTIL_TOLD)
    done = run_resuming(lab, saving_job(lab), "--notify", TELL)
    assert done.returncode == 0, done.stderr
    assert steps_of(attempts(lab)[1]) == list(range(21, 41))
    assert lab.read("starts").split()[1::2] == ["-", str(lab.folder / "out/checkpoint-20")]
    resumed, finished = notifications(lab)
    assert all(part in resumed["text"] for part in ("SIGKILL", "out/checkpoint-20", "Lost: 10 steps"))
    assert (resumed["event"], resumed["run_again"]["step"], finished["event"]) == ("failure", 20, "finish")
    assert watch_of(lab, 2).course.course == "went on"
    assert not list(lab.folder.rglob(".dstui-spare-*"))


@pytest.mark.long
def test_it_works_with_no_viewer_and_the_count_starts_anew_with_a_newer_checkpoint(lab):
    lab.write("at-15", f"Path('waits').touch(); time.sleep(1); {KILL}")
    lab.write("at-33", "os.abort()")
    viewer = start_resuming(lab, saving_job(lab), times=1)
    wait_for(lambda: (lab.folder / "waits").exists() and watch_of(lab, 1).watching)
    os.killpg(viewer.pid, signal.SIGKILL)
    wait_for(lambda: watch_of(lab, 3).ended)
    assert [steps_of(attempt)[0] for attempt in attempts(lab)] == [1, 11, 31]
    assert lab.diagnosis()["outcome"] == "succeeded"
    ends = [watch_of(lab, number).retried.time - watch_of(lab, number).watching.time for number in (1, 2)]
    assert ends[0] >= 5 and ends[1] >= 10


def test_the_same_error_at_the_same_step_is_given_up(lab):
    lab.write("always-25", "raise ValueError('a bad sample')")
    lab.write("always-24", f"if 'DSTUI_CHECKPOINT' in os.environ:\n    {UNTIL_TOLD}")
    done = run_resuming(lab, saving_job(lab), "--notify", TELL, times=5)
    assert (done.returncode, len(attempts(lab))) == (1, 2)
    assert refusal(lab) == "it has failed with the same error at step 25 twice"
    last = notifications(lab)[-1]
    assert "gives up" in last["text"] and last["not_run_again"] == refusal(lab)


@pytest.mark.long
def test_it_is_given_up_after_so_many_tries_without_a_newer_checkpoint(lab):
    lab.write("at-12", KILL)
    lab.write("at-17", KILL)
    assert run_resuming(lab, saving_job(lab), times=1).returncode == 137
    assert refusal(lab) == "it has been resumed 1 time without saving a newer checkpoint"


def test_a_stop_during_the_pause_ends_it_for_good(lab):
    lab.write("at-15", KILL)
    viewer = start_resuming(lab, saving_job(lab))
    wait_for(lambda: watch_of(lab, 1).pausing)
    assert "will not be run again" in lab.dstui("stop", lab.run_dir).stderr
    assert viewer.wait(30) == 137
    assert (len(attempts(lab)), refusal(lab), watch_of(lab, 1).ended) == (1, "it was stopped", True)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("os.kill(os.getpid(), signal.SIGTERM)", "stopped from outside, by SIGTERM"),
        ("raise KeyboardInterrupt", "stopped from outside, by SIGINT"),
        ("print('step 16/40 loss nan'); os.abort()", "its loss diverged"),
        ("parser.error('unrecognized arguments: --x')", "(bad_arguments)"),
        ("import not_installed", "(import_error)"),
        ("raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')", "the memory would fill again"),
        (
            "print('slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-02T03:04:05 DUE TO TIME LIMIT ***');"
            "os.kill(os.getpid(), signal.SIGTERM)",
            "the scheduler ended it",
        ),
    ],
)
def test_what_a_restart_cannot_get_past_is_not_resumed(lab, code, reason):
    lab.write("at-15", code)
    done = run_resuming(lab, saving_job(lab))
    assert done.returncode != 0 and len(attempts(lab)) == 1
    assert reason in refusal(lab) and "Not resumed" in done.stderr


@pytest.mark.parametrize(
    ("code", "resumed"),
    [
        ("os.kill(os.getpid(), signal.SIGTERM)", True),
        ("os.kill(os.getppid(), signal.SIGTERM); time.sleep(0.5); os.killpg(0, signal.SIGTERM)", False),
    ],
)
def test_a_signal_to_one_rank_is_a_fault_and_one_to_the_launcher_is_a_stop(lab, code, resumed):
    lab.write("each-15", DIES_LATER)
    both_seen = until_recorded('"local_rank":0', '"local_rank":1')
    lab.write("at-15", f"os.system({both_seen!r})\nwhile not Path('waits').exists(): time.sleep(0.05)\n{code}")
    command = saving_job(lab, ranks=2)
    run_resuming(lab, command, "--resume-as-is")
    assert len(attempts(lab)) == (2 if resumed else 1)


@pytest.mark.long
def test_a_disk_that_is_still_full_is_not_tried_again(lab):
    (lab.folder / "out").mkdir()
    lab.write("at-15", "Path('out/filler').write_bytes(bytes(8 << 20))")
    run_resuming(lab, saving_job(lab), before=with_tmpfs([], "4m", "out"))
    assert len(attempts(lab)) == 1 and "is still full" in refusal(lab)


def test_a_hang_that_was_stopped_is_resumed(lab):
    lab.write("at-25", WAIT)
    done = run_resuming(lab, saving_job(lab), "--hang-after", "2", "--on-hang", "stop")
    assert done.returncode == 0 and steps_of(attempts(lab)[1])[0] == 21


@pytest.mark.long
def test_a_leak_is_resumed(lab, limited):
    leak = "args.kept = getattr(args, 'kept', []) + [bytearray(b'x') * (4 << 20)]; time.sleep(0.25)"
    for step in range(1, 71):
        lab.write(f"always-{step}", leak)
    command = limited(220, saving_job(lab, "--max_steps", "70"))
    done = run_resuming(lab, command)
    assert done.returncode == 0, done.stderr
    assert "Attempt 1 failed (host_oom)" in done.stderr and steps_of(attempts(lab)[1])[0] > 30


@pytest.mark.long
def test_it_waits_for_the_port(lab):
    with socket.create_server(("127.0.0.1", 0)) as server:
        lab.env["MASTER_PORT"] = str(server.getsockname()[1])
        lab.write("at-15", KILL)
        viewer = start_resuming(lab, saving_job(lab))
        wait_for(lambda: (pausing := watch_of(lab, 1).pausing) and pausing.obstacle)
        assert len(attempts(lab)) == 1
    assert viewer.wait(60) == 0
    assert f"port {lab.env['MASTER_PORT']} is still in use" in viewer.output.read_text()


@pytest.mark.long
def test_it_waits_for_an_old_rank(lab):
    orphan = """os.system("LOCAL_RANK=1 sh -c 'until [ -e go ]; do sleep 0.1; done' &")"""
    lab.write("at-15", f"{orphan}; time.sleep(0.5); {KILL}")
    viewer = start_resuming(lab, saving_job(lab))
    wait_for(lambda: (pausing := watch_of(lab, 1).pausing) and pausing.obstacle)
    assert len(attempts(lab)) == 1
    lab.write("go", "")
    assert viewer.wait(60) == 0


def test_a_client_of_another_machine_is_declined(lab):
    job = " ".join(saving_job(lab))
    lab.write("ssh", f"#!/bin/sh\n{job}\n").chmod(0o755)
    os.symlink("/bin/sh", lab.folder / "docker")
    lab.write("at-15", KILL)
    run_resuming(lab, ["./docker", "ssh"], "--resume-as-is")
    assert refusal(lab) == "it runs through docker, so dstui cannot show that its ranks are gone"


@pytest.mark.parametrize(
    "quirks",
    [["--seconds", "0.002", "--keep", "2"], ["--seconds", "0.1"], ["--seconds", "0.1", "--quirk", "noisy"]],
    ids=["too fast to stop", "in time", "other losses each time"],
)
def test_a_script_that_starts_over_is_ended_and_its_checkpoints_are_as_they_were(lab, quirks):
    lab.write("at-35", KILL)
    lab.write("always-38", WAIT)
    viewer = start_resuming(lab, saving_job(lab, "--quirk", "forgets", *quirks))
    wait_for(lambda: watch_of(lab, 1).pausing)
    before = digests(lab.folder / "out")
    assert viewer.wait(60) == 137
    assert before and before.items() <= digests(lab.folder / "out").items()
    assert len(attempts(lab)) == 2 and "started over" in lab.diagnosis()["summary"]


@pytest.mark.long
def test_a_counter_that_restarts_is_no_proof(lab):
    lab.write("at-25", KILL)
    assert run_resuming(lab, saving_job(lab, "--quirk", "counts anew")).returncode == 0
    assert steps_of(attempts(lab)[1]) == list(range(1, 21))
    assert not list(lab.folder.rglob(".dstui-spare-*"))


def test_a_script_whose_source_ignores_the_flag_is_not_started(lab):
    command = saving_job(lab)
    source = lab.read("saving.py").replace("DSTUI_CHECKPOINT", "HOME")
    source = source.replace("load(args.resume_from_checkpoint) if args.resume_from_checkpoint else ", "")
    lab.write("saving.py", f"{source}print(args.resume_from_checkpoint)\n")
    lab.write("at-25", KILL)
    run_resuming(lab, command)
    assert len(attempts(lab)) == 1 and "saving.py ignores --resume_from_checkpoint" in refusal(lab)


@pytest.mark.long
def test_a_wrapper_reads_the_variable(lab):
    job = " ".join(saving_job(lab))
    lab.write("run.sh", f'{job} ${{DSTUI_CHECKPOINT:+--resume_from_checkpoint "$DSTUI_CHECKPOINT"}}\nexit $?\n')
    lab.write("at-25", KILL)
    assert run_resuming(lab, ["bash", "run.sh"]).returncode == 0
    assert steps_of(attempts(lab)[1])[0] == 21


def test_a_command_is_run_as_it_is_only_on_request(lab):
    job = " ".join(saving_job(lab))
    command = sh(f"last=$(ls -d out/checkpoint-* | tail -1); {job} ${{last:+--resume_from_checkpoint $last}}; exit $?")
    lab.write("at-25", KILL)
    run_resuming(lab, command)
    assert len(attempts(lab)) == 1 and "--resume-as-is" in refusal(lab)
    assert lab.dstui("resume", lab.run_dir, "--resume-as-is").returncode == 0
    assert steps_of(attempts(lab)[1])[0] == 21


@pytest.mark.long
def test_a_job_that_has_saved_nothing_starts_again(lab):
    lab.write("at-5", KILL)
    lab.write("config/dstui/settings.toml", "resume = 1\n")
    assert lab.run(saving_job(lab)).returncode == 0
    assert steps_of(attempts(lab)[1]) == list(range(1, 41))


def test_the_checkpoint_of_another_experiment_is_neither_used_nor_overwritten(lab):
    lab.spawn(saving_job(lab, "--max_steps", "30")).wait()
    before = digests(lab.folder / "out")
    lab.write("at-5", KILL)
    run_resuming(lab, saving_job(lab))
    assert len(attempts(lab)) == 1 and "another run" in refusal(lab)
    assert digests(lab.folder / "out") == before


def job_on_a_gpu(lab, gpus):
    """It dies at step 15, once the recorder has seen it hold half of GPU 0."""
    gpus("100 81920 0 30 60 0")
    lab.write(
        "at-15", f"Path('pid-0').write_text(str(os.getpid()))\nwhile not Path('go').exists(): time.sleep(0.1)\n{KILL}"
    )
    viewer = start_resuming(lab, saving_job(lab))
    gpus(f"50000 81920 97 61 310 {lab.pid(0)}")
    wait_for(lambda: any(gpu.used > 1 << 30 for sample in lab.recording().samples for gpu in sample.gpus))
    return viewer


@pytest.mark.long
def test_a_gpu_that_is_still_lost_is_not_tried_again(lab, gpus):
    viewer = job_on_a_gpu(lab, gpus)
    gpus("100 81920 0 30 60 0 memory=15")
    lab.write("go", "")
    assert viewer.wait(60) == 137 and refusal(lab) == "GPU 0 is still lost"


@pytest.mark.long
def test_it_waits_for_its_gpu_to_be_free(lab, gpus):
    viewer = job_on_a_gpu(lab, gpus)
    lab.write("go", "")
    wait_for(lambda: (pausing := watch_of(lab, 1).pausing) and "of GPU 0 are still in use" in (pausing.obstacle or ""))
    gpus("100 81920 0 30 60 0")
    assert viewer.wait(60) == 0


@pytest.mark.long
def test_the_earliest_of_many_checkpoints_is_put_back_too(lab):
    lab.write("at-70", KILL)
    lab.write("always-72", WAIT)
    quirks = ("--quirk", "forgets", "--seconds", "0", "--save_steps", "1", "--max_steps", "80")
    viewer = start_resuming(lab, saving_job(lab, *quirks))
    wait_for(lambda: watch_of(lab, 1).pausing)
    before = digests(lab.folder / "out")
    assert viewer.wait(60) == 137 and before.items() <= digests(lab.folder / "out").items()


@pytest.mark.long
def test_a_torn_checkpoint_that_the_script_would_pick_is_renamed_and_kept(lab):
    command = saving_job(lab)
    lab.write("work.py", lab.read("saving.py"))
    lab.write(
        "transformers.py",
        "import glob, runpy, sys\n"
        "class Trainer:\n"
        "    def train(self, resume_from_checkpoint=False):\n"
        "        if resume_from_checkpoint:\n"
        "            sys.argv += ['--resume_from_checkpoint', max(glob.glob('out/checkpoint-*'))]\n"
        "        runpy.run_path('work.py')\n",
    )
    lab.write(
        "saving.py",
        "import glob\nfrom transformers import Trainer\ntrainer = Trainer()  # with TrainingArguments\n"
        "if glob.glob('out/checkpoint-*'):\n    trainer.train(resume_from_checkpoint=True)\n"
        "else:\n    trainer.train()\n",
    )
    lab.write("at-save-30", KILL)
    done = run_resuming(lab, command)
    assert done.returncode == 0, done.stderr
    assert steps_of(attempts(lab)[1]) == list(range(21, 41))
    assert [path.name for path in lab.folder.glob("out/.torn-30-*/*")] == ["model.safetensors"]


@pytest.mark.long
def test_a_job_that_was_started_from_a_checkpoint_may_repeat_its_first_losses(lab):
    subprocess.run(saving_job(lab, "--max_steps", "20"), cwd=lab.folder, check=True)
    lab.write("at-28", KILL)
    done = run_resuming(lab, saving_job(lab, "--resume_from_checkpoint", "out/checkpoint-20"))
    assert done.returncode == 0, done.stderr
    assert watch_of(lab, 2).course.course == "went on"


@pytest.mark.long
def test_resuming_by_hand_warns_of_a_checkpoint_that_has_failed_to_load(lab):
    lab.write("at-25", KILL)
    lab.write("at-24", "Path('at-21').write_text(Path('damage').read_text())")
    lab.write("damage", "raise RuntimeError('PytorchStreamReader failed reading file data/3: archive is corrupted')")
    assert run_resuming(lab, saving_job(lab)).returncode == 1
    assert "failed to load" in lab.dstui("resume", lab.run_dir, "--dry-run").stderr
