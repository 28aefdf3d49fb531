"""The recorder process: it reads a request, detaches, starts the job if there is one, answers, and supervises."""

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
from pathlib import Path
from typing import Any

from dstui.model.events import Started
from dstui.probes import clock, procfs
from dstui.recorder import membership
from dstui.recorder.helper_process import outlast_signals, use_all_descriptors
from dstui.recorder.supervisor import Supervisor
from dstui.store.event_file import read_recording
from dstui.store.run_directory import Attempt, open_private, take_lock
from dstui.store.seal import make_seal

_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    request = json.load(sys.stdin)
    # Forked once more, so that killing the viewer's process tree does not reach the job.
    if os.fork():
        os._exit(0)
    outlast_signals()
    attempt = Attempt(Path(request["attempt"]))
    signal.signal(signal.SIGTERM, lambda *_: _note_sigterm(attempt))
    if take_lock(attempt.lock):
        _record(attempt, request)
    os._exit(0)


def _note_sigterm(attempt: Attempt) -> None:
    with suppress(OSError):
        attempt.sigterm.touch(0o600)


def _record(attempt: Attempt, request: dict[str, Any]) -> None:
    earlier, command, watched = read_recording(attempt.events), request["command"], request["watched"]
    if earlier:
        clock.adopt(earlier)
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    supervisor = Supervisor(
        attempt,
        request["cwd"],
        [Path(path) for path in watched],
        earlier,
        attached=not (earlier.started.command if earlier else command),
    )
    supervisor.events.write(
        Started(
            clock.now(),
            socket.gethostname(),
            procfs.machine(),
            procfs.identify(os.getpid()),
            time.localtime().tm_gmtoff,
            request["cwd"],
            tuple(command) if command else None,
            tuple(watched),
            helpers=(supervisor.gpus.id.pid,),
            boot_time=round(clock.offset(), 4),
            clock_error=clock.error_bound(),
            seal=make_seal(attempt.folder),
        )
    )
    if command:
        _answer(stage="starting")
        try:
            job = _start_job(attempt, request)
        except OSError as error:
            supervisor.gpus.close()
            _answer(stage="refused", errno=error.errno)
            return
        _answer(stage="started", pid=job.pid)
        job.returncode = 0  # the death watch reaps it, so Popen must not
        if process := procfs.stat(job.pid):
            supervisor.tree.follow(process, "job")
    elif request["root"] and (process := procfs.stat(request["root"][0])) and process.id.born == request["root"][1]:
        supervisor.tree.follow(process, "job")
    elif earlier:
        for unfinished in earlier.unfinished:
            supervisor.tree.adopt(unfinished.seen)
            supervisor.deaths.watch(unfinished.seen.process)
        supervisor.tree.add_roots(membership.marked(attempt))
    use_all_descriptors()
    supervisor.logs.follow_console()
    _answer(stage="recording")
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    supervisor.run()


def _start_job(attempt: Attempt, request: dict[str, Any]) -> "subprocess.Popen[bytes]":
    # A file, because a pipe or a pty kills the job when its reader goes away.
    console = open_private(attempt.console, os.O_WRONLY | os.O_APPEND)
    # Python buffers what it prints to a file, and a killed process takes its buffer with it.
    variables = {"PYTHONUNBUFFERED": "1", **request["environment"], membership.MARKER: str(attempt.folder.resolve())}

    def start(argv: list[str]) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=console,
            stderr=console,
            cwd=request["cwd"],
            env=variables,
            start_new_session=True,
            pass_fds=request["descriptors"],
        )

    try:
        return start(request["command"])
    except OSError as error:
        if error.errno != errno.ENOEXEC or not request["script"]:
            raise
        return start(["/bin/sh", request["script"], *request["command"][1:]])  # no #! line, as a shell does
    finally:
        for descriptor in (console, *request["descriptors"]):
            os.close(descriptor)


def _answer(**fields: object) -> None:
    with suppress(OSError):  # the viewer may be gone already
        os.write(1, json.dumps(fields).encode() + b"\n")
