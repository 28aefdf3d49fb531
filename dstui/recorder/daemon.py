"""The recorder process reads a request, detaches, starts the job if there is one, answers, and supervises."""

import ctypes
import errno
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dstui.probes import clock, procfs, roles
from dstui.recorder import membership, standard_input
from dstui.recorder.helper_process import ignore_only, outlast_signals, use_all_descriptors
from dstui.recorder.rescue import Rescue
from dstui.recorder.supervisor import Supervisor
from dstui.records.events import Started
from dstui.records.recording import Recording
from dstui.rundir.event_file import read_recording
from dstui.rundir.run_directory import Attempt, open_private, take_lock
from dstui.rundir.seal import make_seal

_PR_SET_CHILD_SUBREAPER = 36
_EXEC_PATIENCE = 1.0  # seconds


def main() -> None:
    request = json.load(sys.stdin)
    # Forked once more, so that killing the viewer's process tree does not reach the job.
    if os.fork():
        os._exit(0)
    outlast_signals()
    attempt = Attempt(Path(request["attempt"]))
    if take_lock(attempt.lock):
        _record(attempt, request)
    os._exit(0)


def _note_sigterm(attempt: Attempt) -> None:
    with suppress(OSError):
        attempt.sigterm.touch(0o600)


def _record(attempt: Attempt, request: dict[str, Any]) -> None:
    earlier = read_recording(attempt.events)
    if earlier:
        clock.adopt(earlier)
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    command = earlier.started.command if earlier else request["command"]
    supervisor = Supervisor(
        attempt,
        request["cwd"],
        [Path(path) for path in request["watched"]],
        earlier,
        attached=not command,
    )
    signal.signal(signal.SIGTERM, lambda *_: _note_sigterm(supervisor.attempt))
    started = _first_event(attempt, request, supervisor)
    supervisor.events.write(started)
    supervisor.logs.follow_console()
    if not request["command"]:
        _follow_running(supervisor, request["root"], earlier)
    elif not _start_and_follow(supervisor, started, request):
        return
    use_all_descriptors()
    _answer(stage="recording")
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    supervisor.run()


def _first_event(attempt: Attempt, request: dict[str, Any], supervisor: Supervisor) -> Started:
    started = Started(
        clock.now(),
        socket.gethostname(),
        procfs.machine(),
        procfs.identify(os.getpid()),
        time.localtime().tm_gmtoff,
        request["cwd"],
        watched=tuple(request["watched"]),
        helpers=(supervisor.gpus.id.pid,),
        boot_time=round(clock.offset(), 4),
        clock_error=clock.error_bound(),
        seal=make_seal(attempt.folder),
        follows_programs=True,
    )
    if not request["command"]:
        return started
    # A watcher of an earlier release that outlives an upgrade sends none of the further fields.
    return replace(
        started,
        command=tuple(request["command"]),
        job_id=request.get("job_id"),
        task=roles.task_in(request["environment"]),
        stdin=standard_input.describe(request.get("stdin")),
        ignored_signals=tuple(request.get("ignored_signals", ())),
    )


def _follow_running(supervisor: Supervisor, root: list[int] | None, earlier: Recording | None) -> None:
    """It follows processes that run already: those of `--pid`, or those of a recording whose recorder has died."""
    if root and (process := procfs.stat(root[0])) and process.id.born == root[1]:
        supervisor.tree.follow(process, "job")
    elif earlier:
        for unfinished in earlier.unfinished:
            supervisor.tree.adopt(unfinished.seen)
            supervisor.deaths.watch(unfinished.seen.process)
        for program in earlier.programs:
            if not program.exit:
                supervisor.programs.adopt(program.seen.process)
        supervisor.tree.add_roots(membership.marked(supervisor.attempt))


def _start_and_follow(supervisor: Supervisor, started: Started, request: dict[str, Any]) -> bool:
    """It returns False if the command could not be run."""
    if started.job_id:
        supervisor.rescue = Rescue(supervisor.attempt, started)
    _answer(stage="starting")
    try:
        job = _start_job(supervisor.attempt, request, started.ignored_signals)
    except OSError as error:
        supervisor.gpus.close()
        _answer(stage="refused", errno=error.errno)
        return False
    job.returncode = 0  # the death watch reaps it, so Popen must not
    deadline = time.monotonic() + _EXEC_PATIENCE
    while (process := procfs.stat(job.pid)) and not process.dead and time.monotonic() < deadline:
        if procfs.argv(job.pid):  # the kernel fills it in a moment after the exec has succeeded
            break
        time.sleep(0.001)
    if process:
        supervisor.tree.follow(process, "job", started)
    if not procfs.argv(job.pid):
        supervisor.contexts.note_missed(request["command"], request["environment"], started.cwd)
    _answer(stage="started", pid=job.pid)
    return True


def _start_job(attempt: Attempt, request: dict[str, Any], ignored: tuple[int, ...]) -> "subprocess.Popen[bytes]":
    # A file, because a pipe or a pty kills the job when its reader goes away.
    console = open_private(attempt.console, os.O_WRONLY | os.O_APPEND)
    # Python buffers what it prints to a file, and a killed process takes its buffer with it.
    variables = {"PYTHONUNBUFFERED": "1", **request["environment"], membership.MARKER: str(attempt.folder.resolve())}
    stdin = request.get("stdin")

    def start(argv: list[str]) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL if stdin is None else stdin,
            stdout=console,
            stderr=console,
            cwd=request["cwd"],
            env=variables,
            start_new_session=True,
            pass_fds=request["descriptors"],
            preexec_fn=lambda: ignore_only(ignored),  # safe, because no thread has been started yet
        )

    try:
        return start(request["command"])
    except OSError as error:
        if error.errno != errno.ENOEXEC or not request["script"]:
            raise
        return start(["/bin/sh", request["script"], *request["command"][1:]])  # no #! line, as a shell does
    finally:
        for descriptor in (console, stdin, *request["descriptors"]):
            if descriptor is not None:
                os.close(descriptor)


def _answer(**fields: object) -> None:
    with suppress(OSError):  # the viewer may be gone already
        os.write(1, json.dumps(fields).encode() + b"\n")
