"""What the recorder sees of real processes, and the verdict that follows."""

import os
import shlex
import signal
import stat
import sys

import pytest

from tests.support.harness import JOBS, RANK, is_running, sh, small_job, wait_for, with_tmpfs

pytestmark = pytest.mark.slow

JOB = shlex.join(small_job())


def failed(lab, viewer):
    viewer.wait(60)
    lab.wait_for_end()
    return lab.diagnosis()


@pytest.mark.parametrize(
    ("rank", "number", "cause"), [(0, 9, "terminated"), (5, 11, "native_crash"), (7, 15, "terminated")]
)
def test_the_silent_rank_is_named_and_workers_are_no_ranks(lab, rank, number, cause):
    viewer = lab.start(sh(shlex.join(sh(shlex.join(small_job(8, "--worker")) + "; true")) + "; true"), ranks=8)
    os.kill(lab.pid(rank), number)
    diagnosis = failed(lab, viewer)
    assert (diagnosis["cause"], diagnosis["ranks"], diagnosis["exit_code"]) == (cause, [rank], -number)
    ranks = sorted((p for p in lab.recording().processes if p.seen.role == "rank"), key=lambda p: p.exit.time)
    assert sorted(p.pid for p in ranks) == sorted(map(lab.pid, range(8)))
    assert ranks[0].seen.rank == rank
    assert viewer.returncode == 1


def test_ranks_are_found_when_the_shell_exports_their_variables_too(lab):
    lab.env |= {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
    viewer = lab.start(small_job(), ranks=2)
    lab.order(0, "segfault()")
    assert failed(lab, viewer)["ranks"] == [0]


@pytest.mark.slow
def test_brief_ranks_are_seen_that_a_settled_program_starts(lab):
    # A rank lives for 0.15 s in which the recorder sleeps. A recorder that waits for a core is not to blame.
    rank = """
import os, sys, time
def is_awake(thread):
    with open(f"/proc/{sys.argv[1]}/task/{thread}/stat") as file:
        return file.read().rpartition(")")[2].split()[0] != "S"
slept = 0
while slept < 15:
    time.sleep(0.01)
    slept += not any(map(is_awake, os.listdir(f"/proc/{sys.argv[1]}/task")))
"""
    lab.write("brief.py", rank)
    starts_ranks = """
import os, subprocess, sys, time
time.sleep(11)
for rank in "0123":
    variables = os.environ | {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "4"}
    subprocess.run([sys.executable, "-S", "brief.py", str(os.getppid())], env=variables)
"""
    lab.run([sys.executable, "-c", starts_ranks])
    assert [one.seen.rank for one in lab.recording().processes if one.seen.role == "rank"] == [0, 1, 2, 3]


def test_a_rank_that_is_a_shell_script_is_followed_into_its_python(lab):
    viewer = lab.start([sys.executable, str(JOBS / "launcher.py"), "2", *sh(shlex.join(RANK) + "; exit 1")], ranks=2)
    lab.order(1, "segfault()")
    assert viewer.wait(60) == 1
    diagnosis = lab.diagnosis()
    assert (diagnosis["cause"], diagnosis["ranks"], diagnosis["exit_code"]) == ("native_crash", [1], -11)
    # The launcher has ended only rank 0's shell.
    assert "some of its processes are still running" in viewer.output.read_text()


def test_a_silent_exit_is_unknown_but_has_its_rank(lab):
    viewer = lab.start(small_job(), ranks=2)
    lab.order(1, "sys.exit(3)")
    diagnosis = failed(lab, viewer)
    assert (diagnosis["cause"], diagnosis["ranks"], diagnosis["exit_code"]) == ("unknown", [1], 3)


def test_a_traceback_without_a_rank_prefix_goes_to_the_rank_that_died(lab):
    viewer = lab.start(small_job(3), ranks=3)
    lab.order(2, "raise KeyError('labels')")
    diagnosis = failed(lab, viewer)
    assert (diagnosis["cause"], diagnosis["ranks"]) == ("user_exception", [2])


def test_a_printed_traceback_is_no_failure_and_not_the_later_cause(lab):
    viewer = lab.start(small_job(), ranks=2)
    lab.order(0, "import traceback\ntry: 1/0\nexcept Exception: traceback.print_exc()")
    wait_for(lambda: "ZeroDivisionError" in viewer.output.read_text())
    assert lab.diagnosis()["outcome"] == "running"
    lab.order(1, "segfault()")
    assert failed(lab, viewer)["cause"] == "native_crash"


def test_a_full_shm_is_measured(lab):
    viewer = lab.start(with_tmpfs(small_job(4)), ranks=4)
    lab.order(2, "map_shm(128)")
    diagnosis = failed(lab, viewer)
    assert (diagnosis["cause"], diagnosis["ranks"], diagnosis["confidence"]) == ("shm_exhausted", [2], "certain")
    assert "of 64 MiB" in diagnosis["summary"]


def test_a_short_shm_peak_is_caught(lab):
    viewer = lab.start(with_tmpfs(small_job(1)), ranks=1)
    lab.order(0, "map_shm(48, hold=0.1); sys.exit(0)")
    assert failed(lab, viewer)["outcome"] == "succeeded"
    assert lab.recording().histories["shm"].peak() == 48 << 20


def test_sigbus_with_a_roomy_shm_is_not_blamed_on_it(lab):
    viewer = lab.start(with_tmpfs(small_job(), size="4g"), ranks=2)
    lab.order(1, "f = open('data', 'w+b'); f.truncate(9999); m = mmap.mmap(f.fileno(), 0); f.truncate(0); m[9000]")
    diagnosis = failed(lab, viewer)
    assert (diagnosis["cause"], diagnosis["exit_code"]) == ("native_crash", -7)
    assert "shm_exhausted" in [one["cause"] for one in diagnosis["ruled_out"]]


def test_a_real_oom_kill_under_a_nested_limit_is_certain(lab, limited):
    viewer = lab.start(limited(200, small_job()), ranks=2)
    lab.order(1, "held = [b'x' * (8 << 20) for _ in range(64)]")
    diagnosis = failed(lab, viewer)
    assert (diagnosis["cause"], diagnosis["ranks"], diagnosis["confidence"]) == ("host_oom", [1], "certain")
    assert "200 MiB limit" in diagnosis["summary"]
    assert not any("offload" in str(fix) or "batch" in fix["title"] for fix in diagnosis["fixes"])


def test_each_step_has_its_own_log_and_the_first_failure_stands(lab):
    script = f"mkdir one two; {JOB} &> one/training.log; rm pid-*; {JOB} 2>&1 | tee two/training.log; echo Finished"
    viewer = lab.start(sh(script), ranks=2)
    first = lab.pid(0)
    lab.order(0, "segfault()")
    wait_for(lambda: lab.pid(0) != first)
    lab.wait_for_ranks(2)
    lab.order(1, "open('model-of-step-one')")
    diagnosis = failed(lab, viewer)
    assert (diagnosis["cause"], diagnosis["ranks"], viewer.returncode) == ("native_crash", [0], 1)
    assert diagnosis["files"] == ["console.log", "one/training.log", "two/training.log"]
    assert 'printed "Finished" and exited 0' in " ".join(diagnosis["notes"])


@pytest.mark.parametrize(("second", "outcome"), [("--batch_size 2", "succeeded"), ("--task reward", "failed")])
def test_only_a_good_rerun_of_the_same_work_clears_a_failure(lab, second, outcome):
    viewer = lab.start(sh(f"{JOB} &> train.log; rm pid-*; {JOB} {second} &> train.log"), ranks=2)
    first = lab.pid(0)
    lab.order(0, "raise ValueError('first try')")
    wait_for(lambda: lab.pid(0) != first)
    lab.wait_for_ranks(2)
    lab.finish()
    diagnosis = failed(lab, viewer)
    assert (diagnosis["outcome"], viewer.returncode) == (outcome, int(outcome == "failed"))
    assert "ValueError" in diagnosis["summary"] + " ".join(diagnosis["notes"])


def test_what_an_earlier_run_left_in_an_appended_log_is_ignored(lab):
    lab.write("train.log", "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB\n")
    viewer = lab.start(sh(f"{JOB} >> train.log 2>&1"), ranks=2)
    lab.order(0, "sys.exit(4)")
    assert failed(lab, viewer)["cause"] == "unknown"


def test_the_run_directory_stands_alone_and_is_private(lab):
    lab.env["MY_TOKEN"] = "hunter2"
    viewer = lab.start(sh(f"{JOB} &> train.log"), ranks=2)
    lab.order(0, "print('filler\\n' * 400_000, end=''); raise ValueError('at the end')")
    before = failed(lab, viewer)
    assert before["evidence"][0]["line"] > 400_000
    lab.write("train.log", "another run\n")
    assert lab.diagnosis(lab.run_dir.rename(lab.folder / "moved")) == before
    for path in [lab.folder / "moved", *(lab.folder / "moved").rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
        assert path.is_dir() or b"hunter2" not in path.read_bytes()


def test_a_second_start_in_one_directory_is_a_new_attempt(lab):
    assert lab.run(sh("exit 3")).returncode == 3
    assert lab.run(["true"]).returncode == 0
    assert (lab.attempt().folder.name, lab.diagnosis()["outcome"]) == ("2", "succeeded")


def test_stop_ends_orphans_and_nothing_else(lab):
    bystander = lab.spawn(["sleep", "200"])
    stubborn = "(env -i setsid sh -c 'trap \"\" TERM; echo $$ > orphan; exec sleep 200' &)"
    viewer = lab.start(sh(f"{stubborn}; {JOB} --worker; touch next-step"), ranks=2)
    pids = [int(wait_for(lambda name=name: lab.read(name))) for name in ("orphan", "pid-0", "pid-1", "worker-0")]
    os.kill(lab.pid(1), signal.SIGSTOP)
    assert lab.dstui("stop", lab.run_dir, "--grace", "0.5").returncode == 0
    assert not any(map(is_running, pids))
    assert bystander.poll() is None
    assert not (lab.folder / "next-step").exists()
    assert "stopped through dstui" in failed(lab, viewer)["summary"]
    assert "already ended" in lab.dstui("stop", lab.run_dir).stderr


def test_a_wrappers_exports_do_not_make_its_helpers_ranks(lab):
    helpers = f"sleep 200 & one=$!; {sys.executable} -c 'import time; time.sleep(200)' & two=$!"
    viewer = lab.start(sh(f"export RANK=0 LOCAL_RANK=0; {helpers}; {shlex.join(RANK)}; kill $one $two"))
    wait_for(lambda: sum(process.seen.role == "rank" for process in lab.recording().processes) == 2)
    lab.finish()
    assert (failed(lab, viewer)["outcome"], viewer.returncode) == ("succeeded", 0)


def test_a_launcher_below_an_mpi_shell_numbers_the_ranks(lab):
    torchrun = lab.write("torchrun", (JOBS / "launcher.py").read_text())
    node = shlex.join([sys.executable, str(torchrun), "3", *RANK]) + "; exit $?"
    mpi = "{'OMPI_COMM_WORLD_LOCAL_RANK': '0', 'OMPI_COMM_WORLD_RANK': '0'}"
    viewer = lab.start(
        [sys.executable, "-c", f"import os, subprocess; subprocess.run({sh(node)}, env=os.environ | {mpi})"], ranks=3
    )
    lab.order(2, "segfault()")
    diagnosis = failed(lab, viewer)
    assert (diagnosis["cause"], diagnosis["ranks"]) == ("native_crash", [2])


def test_a_death_whose_status_was_missed_keeps_its_place_in_the_order(lab):
    viewer = lab.start(small_job(3), ranks=3)
    lab.order(2, "segfault()")
    failed(lab, viewer)
    events = lab.attempt().events
    events.write_text(events.read_text().replace('"status":-11,', "").replace("segfault at", ""))
    diagnosis = lab.diagnosis()
    assert (diagnosis["cause"], diagnosis["exit_code"]) == ("unknown", None)
    assert set(diagnosis["ranks"]) <= {2}


def test_what_a_write_to_dev_stderr_truncates_is_kept(lab):
    viewer = lab.start(sh(f"{JOB}; echo 'it failed' > /dev/stderr; exit 1"), ranks=2)
    lab.order(1, "print('KeyError: 7'); time.sleep(1.5); sys.exit(1)")
    diagnosis = failed(lab, viewer)
    assert "KeyError" in diagnosis["summary"]
    assert diagnosis["evidence"][0]["line"] == 1


def test_a_network_error_is_not_passed_over_for_the_commands_bare_exit_status(lab):
    viewer = lab.start(sh(f"{shlex.join(small_job(1))}; exit 3"), ranks=1)
    lab.order(0, "raise RuntimeError('ifa != nullptr. Unable to find address for: eth9')")
    viewer.wait(60)
    assert lab.diagnosis()["cause"] == "network_error"
