"""This module starts a recorder or a watcher from a viewer."""

import errno
import json
import os
import shutil
import stat
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dstui.common.errors import InputError
from dstui.common.frozen import frozen
from dstui.files.decoding import looks_like_text
from dstui.probes import procfs
from dstui.recorder.helper_process import python_command
from dstui.records.events import ProcessId
from dstui.rundir.run_directory import Attempt, open_private


@frozen
class JobStart:
    """This is all that a job is started with."""

    job_id: str
    command: tuple[str, ...]
    cwd: str
    environment: dict[str, str]
    ignored_signals: tuple[int, ...] = ()
    stdin: int | None = None  # a descriptor; None stands for /dev/null


def start_job(attempt: Attempt, job: JobStart) -> None:
    """OSError means that the job was certainly not started."""
    descriptors = _inherited_descriptors()
    program = job.command[0]
    request = {
        **vars(job),
        "watched": [],
        "descriptors": descriptors,
        "script": text_script(os.path.join(job.cwd, program) if "/" in program else program),
    }
    answers = _start_daemon(attempt, request, [*descriptors, job.stdin])
    if "refused" in answers:
        raise refusal(program, answers["refused"]["errno"])
    if "starting" not in answers:
        raise OSError(f"the recorder did not start; see {attempt.recorder_log}")


def start_watching(attempt: Attempt, cwd: str, watched: Sequence[Path | str], root: ProcessId | None = None) -> None:
    """It records processes that are running already: to attach, or to take over a recording."""
    request = {
        "command": None,
        "cwd": cwd,
        "watched": [os.path.abspath(path) for path in watched],
        "root": [root.pid, root.born] if root else None,
    }
    _start_daemon(attempt, request, [])


def start_watcher(attempt: Attempt, environment: dict[str, str] | None = None, stdin: int | None = None) -> None:
    """The job runs without one if it cannot be started. `environment` and `stdin` are the job's, for a retry."""
    if stdin is not None and not stat.S_ISREG(os.fstat(stdin).st_mode):
        stdin = None  # a pipe's writer must learn it when the job stops reading
    with suppress(OSError):
        _start_daemon(attempt, {"environment": environment, "stdin": stdin}, [stdin], "dstui.watcher.daemon")


def refusal(program: str, code: int | None) -> InputError:
    if code == errno.ENOENT:
        missing = "its interpreter was not found" if shutil.which(program) else "command not found"
        return InputError(f"{program}: {missing}", exit_status=127)
    return InputError(f"{program}: cannot run it: {os.strerror(code or errno.EACCES)}", exit_status=126)


def text_script(program: str) -> str | None:
    path = shutil.which(program)
    with suppress(OSError):
        if path and looks_like_text(Path(path)):
            return path
    return None


def job_environment() -> dict[str, str]:
    variables = dict(os.environ)
    original = procfs.environment(os.getpid())
    if original and "LC_CTYPE" not in original:
        variables.pop("LC_CTYPE", None)  # Python sets it for itself in the C locale
    return variables


def _inherited_descriptors() -> list[int]:
    """The job needs them, such as the one behind `--config <(...)`."""
    found = []
    for descriptor in procfs.numbered("/proc/self/fd"):
        with suppress(OSError):
            if descriptor > 2 and os.get_inheritable(descriptor):
                found.append(descriptor)
    return found


def _start_daemon(
    attempt: Attempt, request: dict[str, Any], descriptors: Sequence[int | None], module: str = "dstui.recorder.daemon"
) -> dict[str, dict[str, Any]]:
    """It hands the request to a new process, and returns that one's answers by their stage."""
    error_log = open_private(attempt.recorder_log, os.O_WRONLY | os.O_APPEND)
    try:
        done = subprocess.run(
            python_command(module),
            input=json.dumps({"attempt": os.path.abspath(attempt.folder), **request}).encode(),
            stdout=subprocess.PIPE,
            stderr=error_log,
            cwd="/",
            start_new_session=True,
            pass_fds=[descriptor for descriptor in descriptors if descriptor is not None],
        )
    finally:
        os.close(error_log)
    answers = (json.loads(line) for line in done.stdout.splitlines() if line.startswith(b'{"stage"'))
    return {answer["stage"]: answer for answer in answers}
