"""A start with --resume goes on where the same command was cut off in its run directory."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from dstui.cli.leave import announce_rerun
from dstui.cli.output import say
from dstui.common.errors import InputError, reason
from dstui.control.resuming import requeue
from dstui.control.resuming.plan import plan_on_request
from dstui.control.resuming.start import prepare, start_resumed
from dstui.control.start import JobStart
from dstui.job.resuming import VARIABLE
from dstui.records.watch import WatchOptions
from dstui.rundir.run_directory import Attempt


def going_on(job: JobStart, run: Path, options: WatchOptions) -> tuple[JobStart, Callable[[], Attempt] | None]:
    """It returns the job, and a function that resumes it. Without one, the job is to start as it was typed."""
    session = requeue.last_attempt_of(job, run)
    if not session or not session.recording:
        return job, None
    requeue.wait_until_gone(session, job)
    if why := requeue.why_it_starts_anew(session, job):
        say(f"starting the command as it is, because {why}")
        return job, None
    try:
        plan = plan_on_request(session, options)
        follows = prepare(session, plan)
    except InputError as error:
        say(f"starting the command as it is. It is not resumed: {error}")
        if checkpoint := session.checkpoints().last_usable:
            job = replace(job, environment=job.environment | {VARIABLE: checkpoint.path})
        return job, None

    def start() -> Attempt:
        try:
            attempt = start_resumed(session, plan, follows, job, options)
        except OSError as error:
            raise InputError(f"not resumed: it cannot be recorded in {run} ({reason(error)})") from error
        if job.stdin is not None:
            os.close(job.stdin)
        announce_rerun(session, attempt)
        return attempt

    return replace(job, job_id=session.recording.job_id), start
