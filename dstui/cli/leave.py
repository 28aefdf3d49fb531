"""What dstui prints when it leaves, and the exit status of `dstui -- CMD`."""

import math
import os
from contextlib import suppress

from dstui.cli.diagnose import final_diagnosis
from dstui.cli.output import print_diagnosis, say, write_line
from dstui.job.command import quoted, shell_line
from dstui.model.recording import Recording
from dstui.session.session import Session
from dstui.store.event_file import read_recording
from dstui.store.liveness import is_over, is_watched, not_worth_waiting_for
from dstui.store.run_directory import Attempt

_STOPPED_HANG = 124  # as timeout(1) has it


def leave(session: Session, descriptor: int, patience: float = math.inf) -> int:
    failed = False
    try:
        session.poll(seconds=0)
        session.poll(seconds=min(patience, 2) if session.alive else patience)
        if patience == math.inf and session.recording and is_over(session.recording):
            session.settle()
        diagnosis = final_diagnosis(session)
        # Another host's failure is not this command's, unless this command started that host.
        failed = diagnosis.failed and (
            not session.hosts or bool(session.watch.spread) or session.own()[1].diagnosis.failed
        )
        if session.hosts and os.environ.get("SLURM_PROCID", "0") != "0":  # srun puts every task's words in one file
            say(diagnosis.summary)
        elif diagnosis.outcome != "running":
            print_diagnosis(descriptor, diagnosis)
            write_line(descriptor, "")
    except Exception as error:  # the job's exit status matters more
        say(f"the diagnosis failed ({type(error).__name__}: {error})")
    if session.attempt and not session.recording:
        say(f"the recording in {session.attempt.run} is gone, so the command's exit status is unknown")
        return 1
    if not session.attempt or not session.recording:
        return 0
    run = quoted(str(session.attempt.run))
    watch = session.watch
    if any(member.watch.stopped_hang for member in session.members) and is_over(session.recording):
        write_line(descriptor, f"See it again:  dstui {run}")
        return _STOPPED_HANG
    if (
        failed
        and not watch.hung
        and (watch.retried or (watch.watching and watch.watching.retries and is_watched(watch) and not watch.declined))
    ):
        write_line(descriptor, f"It may be run again.\n  Come back:  dstui {run}\n  Stop it:    dstui stop {run}")
        return 0
    if not session.liveness.job:
        write_line(descriptor, f"See it again:  dstui {run}")
        return _exit_status(session.recording, failed)
    debris = not_worth_waiting_for(session.recording)
    state = "The command has ended, but some of its processes are" if debris else "The job is"
    write_line(descriptor, f"{state} still running.\n  Come back:  dstui {run}\n  Stop it:    dstui stop {run}")
    return _exit_status(session.recording, failed) if debris else 0


def announce_rerun(session: Session, later: Attempt) -> None:
    with suppress(Exception):  # the next attempt is running, and matters more
        session.poll()
        diagnosis, started = session.verdict().diagnosis, read_recording(later.events, processes_only=True)
        say(f"{diagnosis.summary} [{diagnosis.confidence}]")
        say(f"attempt {later.number}: {session.watch.retried and session.watch.retried.fix}")
        say(shell_line(started.started.command or ()) if started else "")


def _exit_status(recording: Recording, failed: bool) -> int:
    status = recording.job.status if recording.job else None
    if status is None:  # it ended while no recorder ran, so success needs another witness
        if recording.job:
            say("the command's exit status is unknown, because it ended while no recorder ran")
        return int(failed or not any(process.status == 0 for process in recording.processes))
    return 128 - status if status < 0 else status or int(failed)
