"""These tests hold that an upgrade loses neither the first release's recordings nor its running jobs."""

import dataclasses
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from dstui.probes import procfs
from dstui.recorder.helper_process import python_command
from dstui.rundir import codec
from dstui.rundir.event_file import read_watch
from dstui.rundir.liveness import is_watched
from dstui.rundir.run_directory import new_attempt
from tests.support.harness import is_running, small_job, wait_for

RUNS = Path(__file__).with_name("format_1")
VERDICTS = json.loads((RUNS / "verdicts.json").read_text())
# The first release recorded the loss of the GPU, and still blamed a kernel.
VERDICTS["lost_gpu"] |= {
    "cause": "gpu_hardware",
    "confidence": "certain",
    "summary": "GPU 1 was lost under rank 1 at 10:53:17, step 8.",
}
FIRST_EVENTS = json.loads((RUNS / "events.json").read_text())
# An event that is added to the format is added here. None is ever taken out.
LATER_EVENTS = {
    "CollectivesAsked",
    "DumpRead",
    "CourseFound",
    "Given",
    "Pausing",
    "PortSeen",
    "PowerLimits",
    "SpareLeft",
    "Installed",
    "Paused",
    "ProgramSeen",
    "Retrying",
    "Writing",
}


@pytest.mark.parametrize("name", VERDICTS)
def test_an_old_run_keeps_its_verdict(lab, name):
    shutil.copytree(RUNS / name, lab.run_dir)
    diagnosis = lab.diagnosis()
    assert {key: diagnosis[key] for key in VERDICTS[name]} == VERDICTS[name]


@pytest.mark.parametrize("name", VERDICTS)
def test_an_old_run_can_be_reported(lab, name):
    shutil.copytree(RUNS / name, lab.run_dir)
    done = lab.dstui("report", lab.run_dir)
    assert (done.returncode, done.stderr) == (0, "")
    assert VERDICTS[name]["summary"] in done.stdout.replace("\\", "")


def without_later_fields(new, old):
    if isinstance(old, dict):
        return {key: without_later_fields(new[key], value) for key, value in old.items()}
    if isinstance(old, list):
        return [without_later_fields(*pair) for pair in zip(new, old, strict=True)]
    return new


@pytest.mark.parametrize("name", VERDICTS)
def test_every_old_line_decodes_with_all_its_fields(name):
    lines = [line for path in (RUNS / name).rglob("*.jsonl") for line in path.read_bytes().splitlines()]
    assert lines
    for line in lines:
        event = codec.decode(line)
        assert event is not None, line
        assert without_later_fields(json.loads(codec.encode(event)), json.loads(line)) == json.loads(line)


def test_the_stored_names_only_grow():
    assert set(codec._KINDS) == set(FIRST_EVENTS) | LATER_EVENTS
    for name, fields in FIRST_EVENTS.items():
        assert set(fields) <= {field.name for field in dataclasses.fields(codec._KINDS[name])}, name


def send_old_request(lab, module, attempt, **request):
    """It starts a recorder or a watcher as the first release did, and returns the stages that were answered."""
    with attempt.recorder_log.open("ab") as log:
        done = subprocess.run(
            python_command(module),
            input=json.dumps({"attempt": str(attempt.folder), **request}).encode(),
            stdout=subprocess.PIPE,
            stderr=log,
            cwd="/",
            env=lab.env,
            start_new_session=True,
            check=True,
        )
    return [json.loads(line)["stage"] for line in done.stdout.splitlines()]


def start_as_the_first_release(lab):
    attempt = new_attempt(lab.run_dir)
    (attempt.folder / "orders.json").write_text("{}")
    job = dict(command=small_job(), watched=[], cwd=str(lab.folder), environment=lab.env, descriptors=[], script=None)
    assert send_old_request(lab, "dstui.recorder.daemon", attempt, **job) == ["starting", "started", "recording"]
    send_old_request(lab, "dstui.alerts.daemon", attempt, environment=lab.env)
    lab.wait_for_ranks(2)
    return attempt


def strip_what_came_later(path):
    """Each line keeps its length, because the recorder is still appending to the file."""
    with path.open("r+b") as file:
        lines = file.read().split(b"\n")[:-1]
        file.seek(0)
        for line in lines:
            event = json.loads(line)
            stripped = b""
            if event["event"] in FIRST_EVENTS:
                old = {key: value for key, value in event.items() if key in ("event", *FIRST_EVENTS[event["event"]])}
                stripped = json.dumps(old, separators=(",", ":")).encode()
            file.write(stripped.ljust(len(line)) + b"\n")


@pytest.mark.slow
def test_a_job_that_the_first_release_started_stays_visible_and_stoppable(lab):
    attempt = start_as_the_first_release(lab)
    strip_what_came_later(attempt.events)
    started = lab.recording().started
    assert started.job_id is None and not started.follows_programs
    assert is_watched(read_watch(attempt.watch))

    runs = json.loads(lab.dstui("list", "--json").stdout)["runs"]
    assert [run["outcome"] for run in runs if run["run"] == str(lab.run_dir)] == ["running"]
    assert lab.dstui("status", lab.run_dir).stdout.startswith("RUNNING")
    assert lab.diagnosis()["outcome"] == "running"

    assert lab.dstui("stop", lab.run_dir).returncode == 0
    assert not is_running(lab.pid(0)) and not is_running(lab.pid(1))
    wait_for(lambda: read_watch(attempt.watch).ended)
    lab.wait_for_end()
    assert "stopped through dstui" in lab.diagnosis()["summary"]


@pytest.mark.slow
def test_a_viewer_of_the_first_release_can_attach_to_a_job(lab):
    launcher = procfs.identify(lab.spawn(small_job()).pid)
    attempt = new_attempt(lab.run_dir)
    request = dict(command=None, cwd=str(lab.folder), watched=[], root=[launcher.pid, launcher.born])
    assert send_old_request(lab, "dstui.recorder.daemon", attempt, **request) == ["recording"]
    send_old_request(lab, "dstui.alerts.daemon", attempt, environment=None)
    lab.wait_for_ranks(2)
    assert is_watched(read_watch(attempt.watch))
    lab.finish()
    wait_for(lambda: read_watch(attempt.watch).ended)
    lab.wait_for_end()
