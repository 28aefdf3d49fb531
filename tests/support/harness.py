"""Drive the installed `dstui` command and real jobs from a scratch folder."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

from dstui.probes import procfs
from dstui.rundir.event_file import read_recording
from dstui.rundir.run_directory import Attempt

ROOT = Path(__file__).resolve().parents[2]
JOBS = ROOT / "tests" / "jobs"
DSTUI = str(Path(sys.executable).with_name("dstui"))
RANK = [sys.executable, str(JOBS / "rank.py")]


def small_job(ranks=2, *arguments):
    return [sys.executable, str(JOBS / "launcher.py"), str(ranks), *RANK, *arguments]


def sh(script):
    return ["bash", "-c", script]


def until_recorded(*patterns):
    """It returns a shell command with which a job waits until the recorder has written each of these."""
    greps = " && ".join(f"grep -qsE {shlex.quote(pattern)} run/hosts/*/*/events.jsonl" for pattern in patterns)
    return f"until {greps}; do sleep 0.1; done"


def wait_for(condition, seconds=60, describe=lambda: ""):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out\n{describe()}"
        time.sleep(0.03)
    return result


def is_running(pid):
    found = procfs.stat(pid)
    return found is not None and not found.dead


def unshared(*flags):
    """The start of a command in new namespaces, or a skip."""
    for user in ([], ["--user", "--map-root-user"]):
        command = ["unshare", *user, "--mount", *flags]
        probe = shlex.join([*command, "mount", "-t", "tmpfs", "tmpfs", "/dev/shm"])
        if subprocess.run(probe, shell=True, capture_output=True).returncode == 0:
            return command
    return pytest.skip("needs root or user namespaces, to make a private mount")


def with_tmpfs(command, size="64m", at="/dev/shm"):
    return [
        *unshared(),
        "sh",
        "-c",
        f'mount -t tmpfs -o size={size} tmpfs {shlex.quote(at)} && exec "$@"',
        "sh",
        *command,
    ]


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.run_dir = folder / "run"
        self.env = os.environ | {"XDG_STATE_HOME": str(folder / "state"), "XDG_CONFIG_HOME": str(folder / "config")}
        self._started = []

    def dstui(self, *arguments, before=(), **options):
        options = {"stdin": subprocess.DEVNULL} | options if "input" not in options else options
        command = [*before, DSTUI, *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=280, **options
        )

    def run(self, command, **options):
        return self.dstui("--run-dir", self.run_dir, "--", *command, **options)

    def spawn(self, command, **options):
        output = self.folder / f".output-{len(self._started)}"
        with output.open("wb") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            process = subprocess.Popen(
                command, cwd=self.folder, env=self.env, start_new_session=True, **streams | options
            )
        process.output = output
        self._started.append(process)
        return process

    def start(self, command, ranks=0, **options):
        """Returns the viewer, once this many ranks are running and recorded."""
        viewer = self.spawn([DSTUI, "--run-dir", str(self.run_dir), "--", *command], **options)
        self.wait_for_ranks(ranks)
        return viewer

    def wait_for_ranks(self, count):
        def recorded():
            recording = self.recording()
            watched = {load.pid for sample in recording.samples for load in sample.loads} if recording else set()
            return recording and all(self.pid(rank) in watched for rank in range(count))

        wait_for(recorded, 200)

    def pid(self, rank):
        return int(wait_for(lambda: self.read(f"pid-{rank}"), 200))

    def read(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_name(".part").write_text(text)
        return path.with_name(".part").replace(path)

    def order(self, rank, code):
        self.write(f"do-{rank}", code)

    def finish(self):
        self.order("all", "sys.exit(0)")

    def attempt(self):
        found = sorted(self.run_dir.glob("hosts/*/*/events.jsonl"), key=lambda path: int(path.parent.name))
        return Attempt(found[-1].parent) if found else None

    def recording(self):
        return read_recording(attempt.events) if (attempt := self.attempt()) else None

    def wait_for_end(self):
        wait_for(lambda: self.recording().ended)
        assert self.attempt().recorder_log.read_text() == ""

    def diagnosis(self, path=None):
        done = self.dstui("diagnose", path or self.run_dir, "--json")
        assert done.stderr == ""
        return json.loads(done.stdout)

    def close(self):
        self.finish()
        for process in self._started:
            if process.poll() is None:
                os.killpg(process.pid, 9)
                process.wait()
        for manifest in self.folder.rglob("run.json"):
            recordings = map(read_recording, manifest.parent.glob("hosts/*/*/events.jsonl"))
            if any(recording and (not recording.ended or recording.ended.leftovers) for recording in recordings):
                self.dstui("stop", manifest.parent, "--grace", "0")
