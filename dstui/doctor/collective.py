"""This module runs the all-reduce through the job's own launcher, as a recorded run of its own."""

import os
import re
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dstui.common.errors import InputError, reason
from dstui.control import start
from dstui.control.stop import stop_job
from dstui.doctor.plan import FAIL, OK, Outcome
from dstui.job.command import quoted
from dstui.job.flags import UnclearEditError
from dstui.job.launchers import launcher_of, split_command
from dstui.records.diagnosis import Fix
from dstui.rundir.liveness import is_over
from dstui.rundir.run_directory import new_attempt
from dstui.rundir.run_names import new_job_id
from dstui.session.session import Session

_PATIENCE = 180  # seconds


def launcher_for(command: Sequence[str]) -> tuple[str, ...]:
    if not command:
        command = ["deepspeed" if shutil.which("deepspeed") else "torchrun"]
    parts = split_command(command)
    if not launcher_of(parts):
        raise InputError("--collective needs the launcher's own command, such as -- deepspeed --num_gpus 8 main.py")
    flags = parts.launcher_flags
    before = parts.launcher[: len(parts.launcher) - len(flags.words)]
    for kind in ("--module", "--no_python"):  # the all-reduce is a plain script
        with suppress(UnclearEditError):
            flags = flags.without(kind, values=0)
    words = before + flags.words
    return ("env", *words) if "=" in words[0] else words


def collective(launcher: tuple[str, ...]) -> Outcome:
    try:
        attempt = new_attempt(None)
        script = shutil.copy(Path(__file__).with_name("all_reduce.py"), attempt.run)
        command = (*launcher, str(script))
        start.start_job(attempt, start.JobStart(new_job_id(), command, os.getcwd(), start.job_environment()))
    except OSError as error:
        raise InputError(f"cannot start the all-reduce: {reason(error)}") from error
    session = Session(attempt=attempt)
    deadline = time.monotonic() + _PATIENCE
    try:
        session.poll()
        while session.recording and not is_over(session.recording) and time.monotonic() < deadline:
            time.sleep(0.2)
            session.poll()
        session.poll()
        diagnosis = session.diagnose()
    finally:
        stop_job(attempt, grace=2)
    see = f"See `dstui {quoted(str(attempt.run))}`."
    if diagnosis.failed:
        return Outcome(FAIL, f"{diagnosis.summary} [{diagnosis.cause}, {diagnosis.confidence}] {see}", diagnosis.fixes)
    if diagnosis.outcome == "running":
        detail = "A first collective that hangs is often the GPUs' direct link or the wrong network interface."
        fix = Fix(
            "Try without peer-to-peer, and let NCCL say what it does",
            detail,
            "export NCCL_P2P_DISABLE=1 NCCL_DEBUG=INFO",
        )
        return Outcome(FAIL, f"It did not end within {_PATIENCE} s. {see}", [fix])
    said = re.search(rb"An all-reduce of [ -~]+", b"".join(log.tail for log in session.merged_evidence().logs))
    return Outcome(OK, said[0].decode() if said else "The all-reduce ended without a failure.")
