"""This module runs a failed job again from its start, with a safe fix and nobody there to ask."""

import time
from dataclasses import replace

from dstui.common.errors import InputError
from dstui.control.checkpoints import checkpoint_at_risk
from dstui.control.launch import next_start, ranks_left, rerun
from dstui.control.safe_fixes import marks_of, safe_fix_or_why_not
from dstui.job.command import shell_line
from dstui.job.launchers import spans_nodes
from dstui.records.diagnosis import Fix
from dstui.records.watch import WatchOptions
from dstui.rundir.run_directory import Attempt
from dstui.session.session import Session
from dstui.watcher import thresholds


def retry(session: Session, options: WatchOptions, environment: dict[str, str], held_stdin: int | None) -> Attempt:
    """It raises InputError with the reason, or OSError, if no attempt has started."""
    _fix(session, options)
    with next_start(session, environment, held_stdin) as job:
        _wait_for_old_ranks(session)
        session.poll()
        fix = _fix(session, options)  # the wait may have brought more output, or a stop
        tried = (*options.tried, shell_line(job.command), *marks_of(fix))
        return rerun(session, fix, job, replace(options, retries=options.retries - 1, tried=tried))


def _wait_for_old_ranks(session: Session) -> None:
    """A stop ends the wait."""
    deadline = time.monotonic() + thresholds.OLD_RANKS_PATIENCE
    while (left := ranks_left(session)) and not session.watch.cancelled:
        if time.monotonic() > deadline:
            pids = ", ".join(str(process.pid) for process in left[:8])
            raise InputError(f"its processes {pids} do not end; see `dstui stop`")
        time.sleep(0.2)
        session.poll()


def _fix(session: Session, options: WatchOptions) -> Fix:
    fix = _why_not_with_any_fix(session, options) or safe_fix_or_why_not(session, options.tried)
    if isinstance(fix, str):
        raise InputError(fix)
    assert session.recording
    if checkpoint := checkpoint_at_risk(session.job(), session.verdict().launch, session.recording):
        raise InputError(f"starting over could overwrite the checkpoint {checkpoint}; --resume goes on from one")
    return fix


def _why_not_with_any_fix(session: Session, options: WatchOptions) -> str | None:
    if session.watch.cancelled or session.watch.retried:
        return "it was stopped"
    if not options.retries:
        return "all retries are used up"
    job = session.job() if session.verdict().ending else None
    if session.hosts or (job and (job.nodes > 1 or spans_nodes(job.typed or ()))):
        return "it runs on several nodes or as several tasks, and one of them cannot decide that alone"
    return None
