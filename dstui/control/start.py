"""Start a recorder or a watcher from a viewer."""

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
    """All that a job is started with."""

    job_id: str
    command: tuple[str, ...]
    cwd: str
    environment: dict[str, str]
    ignored_signals: tuple[int, ...] = ()
    stdin: int | None = None  # a descriptor; None stands for /dev/null


def start_job(attempt: Attempt, job: JobStart) -> None:
    """OSError means that the job was certainly not started."""
    descriptors, program = _inherited_descriptors(), job.command[0]
    request = {
        **vars(job),
        "watched": [],
        "descriptors": descriptors,
        "script": text_script(os.path.join(job.cwd, program) if "/" in program else program),
    }
    answers = _ask(attempt, request, [*descriptors, job.stdin])
    if "refused" in answers:
        raise refusal(program, answers["refused"]["errno"])
    if "starting" not in answers:
        raise OSError(f"the recorder did not start; see {attempt.recorder_log}")


def start_watching(attempt: Attempt, cwd: str, watched: Sequence[Path | str], root: ProcessId | None = None) -> None:
    """Record processes that are running already: to attach, or to resume a recording."""
    _ask(
        attempt,
        {
            "command": None,
            "cwd": cwd,
            "watched": [os.path.abspath(path) for path in watched],
            "root": root and [root.pid, root.born],
        },
        [],
    )


def start_watcher(attempt: Attempt, environment: dict[str, str] | None = None, stdin: int | None = None) -> None:
    """The job runs without one if it cannot be started. `environment` and `stdin` are the job's, for a retry."""
    if stdin is not None and not stat.S_ISREG(os.fstat(stdin).st_mode):
        stdin = None  # a pipe's writer must learn it when the job stops reading
    with suppress(OSError):
        _ask(attempt, {"environment": environment, "stdin": stdin}, [stdin], "dstui.watcher.daemon")


def refusal(program: str, code: int | None) -> InputError:
    if code == errno.ENOENT:
        missing = "its interpreter was not found" if shutil.which(program) else "command not found"
        return InputError(f"{program}: {missing}", exit_status=127)
    return InputError(f"{program}: cannot run it: {os.strerror(code or errno.EACCES)}", exit_status=126)


def text_script(program: str) -> str | None:
    path = shutil.which(program)
    with suppress(OSError):
        return path if path and looks_like_text(Path(path)) else None
    return None


def job_environment() -> dict[str, str]:
    variables, original = dict(os.environ), procfs.environment(os.getpid())
    if original and "LC_CTYPE" not in original:
        variables.pop("LC_CTYPE", None)  # Python sets it for itself in the C locale
    return variables


def _inherited_descriptors() -> list[int]:
    """Such as the one behind `--config <(...)`."""
    found = []
    for descriptor in procfs.numbered("/proc/self/fd"):
        with suppress(OSError):
            if descriptor > 2 and os.get_inheritable(descriptor):
                found.append(descriptor)
    return found


def _ask(
    attempt: Attempt, request: dict[str, Any], descriptors: Sequence[int | None], module: str = "dstui.recorder.daemon"
) -> dict[str, dict[str, Any]]:
    complaints = open_private(attempt.recorder_log, os.O_WRONLY | os.O_APPEND)
    try:
        done = subprocess.run(
            python_command(module),
            input=json.dumps({"attempt": os.path.abspath(attempt.folder), **request}).encode(),
            stdout=subprocess.PIPE,
            stderr=complaints,
            cwd="/",
            start_new_session=True,
            pass_fds=[descriptor for descriptor in descriptors if descriptor is not None],
        )
    finally:
        os.close(complaints)
    answers = (json.loads(line) for line in done.stdout.splitlines() if line.startswith(b'{"stage"'))
    return {answer["stage"]: answer for answer in answers}
