"""The stuck collective in live jobs, and in real dumps."""

import json
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from dstui.records.watch import REFUSED, Stack, StacksTaken
from dstui.rundir.event_file import append_event
from tests.e2e import test_on_each_node as nodes
from tests.e2e.test_watch import NOTIFY, STEPS, STUCK, message, start, watch
from tests.support.dumps import Trace
from tests.support.hangs import messages
from tests.support.harness import JOBS, ROOT, sh, unshared, wait_for
from tests.support.launchers import BIN

pytestmark = pytest.mark.slow

IMPORTS = f"sys.path.insert(0, {str(ROOT)!r}); from tests.support import dumps, nccl_stand_in as nccl\n"
TIMED_OUT = "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 9000ms for recv operation"
VARIABLES = "import json, os; print(json.dumps({k: v for k, v in os.environ.items() if k.startswith('TORCH_')}))"


@pytest.mark.torch
def test_real_gloo_dumps_name_the_rank_that_skipped(lab, torch_environment):
    subprocess.run([BIN / "python", JOBS / "skipping.py", lab.folder], env=lab.env, check=True, timeout=200)
    found = lab.diagnosis(lab.write("train.log", f"{TIMED_OUT}\n"))
    line = (JOBS / "skipping.py").read_text().splitlines().index("def log_the_loss():") + 2
    assert found["ranks"] == [1]
    assert f"all_reduce #5, which ranks 0 and 2 called from log_the_loss, skipping.py:{line}" in found["summary"]
    real, made = pickle.loads((lab.folder / "trace_1").read_bytes()), Trace(backend="gloo").call().content()
    assert (real.keys(), real["pg_config"]) == (made.keys(), made["pg_config"])
    assert {key: type(value) for key, value in real["entries"][0].items()} == {
        key: type(value) for key, value in made["entries"][0].items()
    }


def hang_message(lab):
    """On a busy machine, a warning about the late first step comes before it."""
    return wait_for(lambda: next((one for one in messages(lab) if one["event"] == "hang"), None), 120)


def with_ras(lab):
    """It returns the code with which a rank serves the port. That gets `status`, a list of communicators."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    lab.env["NCCL_RAS_ADDR"] = f"localhost:{port}"

    def serve(counts, options=""):
        status = [[{"place": n, "pid": lab.pid(n), "AllReduce": count} for n, count in enumerate(counts)]]
        listed = f"[[nccl.rank(**one) for one in ranks] for ranks in {status}]"
        return f"{IMPORTS}server = nccl.Ras(lambda: {listed}, port={port}, {options})\n"

    return serve


def test_ras_names_the_rank_in_the_notification_and_in_the_finished_run(lab, gpus):
    gpus("100 81920 0 30 60 0")
    serve = with_ras(lab)
    viewer = start(lab, "--hang-after", "2", "--on-hang", "stop", *NOTIFY)
    lab.order(0, serve([7, 7, 6]) + STEPS)
    sent = hang_message(lab)
    assert viewer.wait(60) == 124
    hung = watch(lab).hung
    refused = tuple(Stack(rank, lab.pid(rank), "R", problem=REFUSED) for rank in range(3))
    append_event(lab.attempt().watch, StacksTaken(hung.time, refused, hung.since))
    for found in (sent, lab.diagnosis()):
        assert (found["outcome"], found["ranks"]) == ("hung", [2])
        assert any(str(fix["command"]).startswith("dstui --flight-recorder -- ") for fix in found["fixes"])
        assert "rank 2 did not join AllReduce #7, which ranks 0 and 1 called" in found["summary"]


@pytest.mark.long
def test_stacks_that_point_elsewhere_leave_two_suspects(lab):
    serve = with_ras(lab)
    start(lab, "--hang-after", "2", *NOTIFY)
    lab.order(1, STUCK)
    lab.order(2, "def all_reduce(): time.sleep(200)\nall_reduce()")
    lab.order(0, f"{serve([7, 7, 6])}{STEPS}\ndef all_reduce(): time.sleep(200)\nall_reduce()")
    sent = hang_message(lab)
    assert (sent["ranks"], [suspect["rank"] for suspect in sent["suspects"]]) == ([], [2, 1])
    assert any("points at rank 2 and the stacks point at rank 1" in line["note"] for line in sent["evidence"])


@pytest.mark.long
def test_a_port_that_answers_nonsense_costs_a_note(lab):
    serve = with_ras(lab)
    start(lab, "--hang-after", "2", *NOTIFY)
    lab.order(0, serve([], "misbehave=lambda connection: connection.sendall(b'?')") + STEPS)
    sent = hang_message(lab)
    assert (sent["event"], "NCCL's RAS port gave an answer that is not NCCL's." in sent["notes"]) == ("hang", True)


@pytest.mark.long
def test_a_watcher_that_is_killed_while_it_asks_is_followed_by_one_that_tells(lab):
    serve = with_ras(lab)
    start(lab, "--hang-after", "2", *NOTIFY)
    lab.order(0, serve([7, 7, 6]) + STEPS)
    wait_for(lambda: watch(lab).hung)
    os.kill(watch(lab).watching.watcher.pid, signal.SIGKILL)
    assert hang_message(lab)["ranks"] == [2]


@pytest.mark.parametrize("is_the_users", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_hang_asks_for_dumps_and_the_run_keeps_what_they_show(lab, is_the_users):
    if is_the_users:
        lab.env |= {"TORCH_NCCL_DEBUG_INFO_PIPE_FILE": "ask-", "TORCH_FR_DUMP_TEMP_FILE": "own_"}
    option = "--no-flight-recorder" if is_the_users else "--flight-recorder"
    viewer = start(lab, option, "--hang-after", "2", "--on-hang", "stop", *NOTIFY)
    record = f"{IMPORTS}nccl.dump_when_asked(dumps.skipped()[int(RANK)])\n"
    record += "publish(f'pipe-{RANK}', os.environ['TORCH_NCCL_DEBUG_INFO_PIPE_FILE'] + RANK + '.pipe')\n"
    lab.order(1, record + STUCK)
    lab.order(2, record)
    wait_for(lambda: lab.read("pipe-1") and lab.read("pipe-2"))
    lab.order(0, record + STEPS)
    sent = hang_message(lab)
    assert viewer.wait(60) == 124
    wait_for(lambda: watch(lab).ended)
    for dump in watch(lab).dumps:
        os.unlink(dump)
    assert (lab.folder / lab.read("pipe-0")).exists() == is_the_users
    for found in (sent, lab.diagnosis()):
        assert found["ranks"] == [1]
        assert "rank 1 did not join all_reduce #5" in found["summary"]
        assert any(line["note"] == "The stacks agree: they point at rank 1." for line in found["evidence"])


@pytest.mark.long
def test_dumps_at_a_timeout_are_read_and_stored(lab):
    viewer = start(lab, "--flight-recorder", *NOTIFY)
    code = "for n, one in enumerate(dumps.skipped()): one.write(os.environ['TORCH_NCCL_DEBUG_INFO_TEMP_FILE'] + str(n))"
    lab.order(0, f'{IMPORTS}{code}\nraise {TIMED_OUT.replace(": ", "(" + chr(34), 1)}")')
    assert (message(lab)["ranks"], viewer.wait(60)) == ([1], 1)
    assert "rank 1 did not join all_reduce #5" in " ".join(viewer.output.read_text().split())
    wait_for(lambda: watch(lab).ended)
    shutil.rmtree(lab.attempt().dumps)
    assert lab.diagnosis(shutil.copytree(lab.run_dir, lab.folder / "copy"))["ranks"] == [1]


@pytest.mark.long
def test_a_rank_on_another_host_is_asked_for_its_dump_and_named(lab, cluster):
    nodes.start(cluster, "--flight-recorder", "--hang-after", "3", "--notify", "cat >> told")
    record = f"{IMPORTS}nccl.dump_when_asked(dumps.skipped(3, 4)[int(RANK)]); publish(f'ready-{{RANK}}', 1)\n"
    for rank in (1, 2, 3):
        lab.order(rank, record)
        wait_for(lambda rank=rank: lab.read(f"ready-{rank}"))
    lab.order(0, record + nodes.STEPS)
    sent = wait_for(lambda: nodes.told(lab))[0]
    assert (sent["ranks"], sent["hosts"]) == ([3], ["node-1"])
    assert "rank 3 did not join all_reduce #5, which ranks 0-2 called" in sent["summary"]


def variables(lab, *options, before=()):
    done = lab.dstui("--run-dir", lab.run_dir, *options, "--", sys.executable, "-c", VARIABLES, before=before)
    return json.loads(done.stdout.splitlines()[0])


def test_the_option_is_off_by_default_and_leaves_the_users_values(lab):
    lab.env = {name: value for name, value in lab.env.items() if not name.startswith("TORCH_")}
    assert variables(lab) == {}
    lab.write("config/dstui/settings.toml", "flight_recorder = true\n")
    assert variables(lab, "--no-flight-recorder") == {}
    lab.env |= {"TORCH_NCCL_DUMP_ON_TIMEOUT": "0", "TORCH_FR_BUFFER_SIZE": "50"}
    given = variables(lab)
    assert (given["TORCH_NCCL_DUMP_ON_TIMEOUT"], given["TORCH_NCCL_TRACE_BUFFER_SIZE"]) == ("0", "50")
    assert Path(given["TORCH_NCCL_DEBUG_INFO_TEMP_FILE"]).parent == lab.attempt().dumps


@pytest.mark.long
def test_no_pipe_is_asked_for_where_none_can_be_made(lab):
    read_only = [*unshared(), *sh('mount -t tmpfs -o ro tmpfs /dev/shm && exec "$@"'), "sh"]
    given = variables(lab, "--flight-recorder", before=read_only)
    assert ("TORCH_NCCL_DEBUG_INFO_TEMP_FILE" in given, "TORCH_NCCL_DEBUG_INFO_PIPE_FILE" in given) == (True, False)


@pytest.mark.long
def test_a_resumed_attempt_dumps_into_its_own_folder(lab):
    script = (
        'echo "$TORCH_NCCL_DEBUG_INFO_TEMP_FILE" >> prefixes; echo step 1 loss 2; [ -e once ] || { : > once; exit 1; }'
    )
    lab.dstui("--run-dir", lab.run_dir, "--flight-recorder", "--", *sh(script))
    wait_for(lambda: watch(lab).ended)
    assert lab.dstui("resume", lab.run_dir, "--resume-as-is", "--plain").returncode == 0
    assert [Path(line).parts[-3:-1] for line in lab.read("prefixes").split()] == [("1", "dumps"), ("2", "dumps")]


@pytest.mark.long
def test_the_warning_before_the_first_step_asks_ras(lab):
    serve = with_ras(lab)
    start(lab, "--hang-after", "1", *NOTIFY)
    lab.order(0, serve([2, 2, 1]) + "time.sleep(200)")
    warning = wait_for(lambda: watch(lab).warnings.get("start"))
    assert "When NCCL's RAS was asked, rank 2 did not join AllReduce #2" in warning.evidence
    assert (message(lab)["outcome"], watch(lab).collectives) == ("running", None)
