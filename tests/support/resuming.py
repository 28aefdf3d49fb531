"""Start tests/jobs/saving.py under dstui, and read what became of it."""

import hashlib
import json
import shutil
import sys

from dstui.rundir.event_file import read_watch
from dstui.rundir.run_directory import Attempt
from tests.support.harness import DSTUI, JOBS

KILL = "os.kill(os.getpid(), signal.SIGKILL)"
TELL = "cat >> told"


def saving_job(lab, *arguments, ranks=0):
    shutil.copy(JOBS / "saving.py", lab.folder)
    launcher = [sys.executable, str(JOBS / "launcher.py"), str(ranks)] if ranks else []
    return [*launcher, sys.executable, "saving.py", "--output_dir", "out", *arguments]


def run_resuming(lab, command, *options, times=2, **named):
    return lab.dstui("--run-dir", lab.run_dir, "--resume", times, *options, "--", *command, **named)


def start_resuming(lab, command, *options, times=2):
    return lab.spawn([DSTUI, "--run-dir", str(lab.run_dir), "--resume", str(times), *options, "--", *command])


def attempts(lab):
    found = [Attempt(events.parent) for events in lab.run_dir.glob("hosts/*/*/events.jsonl")]
    return sorted(found, key=lambda attempt: attempt.number)


def watch_of(lab, number):
    found = attempts(lab)
    return read_watch(found[number - 1].watch if len(found) >= number else lab.folder / "none")


def steps_of(attempt):
    lines = attempt.console.read_text().splitlines()
    return [int(line.split()[1].split("/")[0]) for line in lines if line.startswith("step ")]


def refusal(lab):
    return read_watch(lab.attempt().watch).declined.why


def notifications(lab):
    return json.loads("[" + lab.read("told").replace("}\n{", "},{") + "]")


def digests(folder, pattern="checkpoint-*/**/*"):
    files = [path for path in folder.glob(pattern) if path.is_file()]
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
