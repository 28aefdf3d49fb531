"""Decide whether a failed job may be run again with nobody there to ask."""

import time
from dataclasses import replace

from dstui.common.errors import InputError, reason
from dstui.control.checkpoints import checkpoint_at_risk
from dstui.control.launch import ranks_left, rerun
from dstui.control.stop import stop_job
from dstui.job.command import shell_line
from dstui.job.launchers import spans_nodes
from dstui.records.diagnosis import Fix
from dstui.records.watch import WatchOptions
from dstui.session.session import Session

_PATIENCE = 300  # seconds for the old ranks to go
SEVERAL_NODES = "it runs on several nodes or as several tasks, and one of them cannot decide that alone"


def try_again(
    session: Session, orders: WatchOptions, environment: dict[str, str] | None, stdin: int | None
) -> str | None:
    """Why not, or None when the next attempt has started."""
    fix = _choice(session, orders)
    deadline = time.monotonic() + _PATIENCE
    while isinstance(fix, Fix) and (left := ranks_left(session)) and not session.watch.cancelled:
        if time.monotonic() > deadline:
            return f"its processes {', '.join(str(process.pid) for process in left[:8])} do not end; see `dstui stop`"
        time.sleep(0.2)
        session.poll()
    session.poll()
    if isinstance(fix := _choice(session, orders), str):
        return fix
    if not environment:
        return "the job's environment was lost with the first watcher"
    assert session.recording
    tried = (*orders.tried, shell_line(session.recording.started.command or ()), *_marks(fix))
    try:
        attempt = rerun(session, fix, environment, replace(orders, retries=orders.retries - 1, tried=tried), stdin)
        session.poll()
        if session.watch.cancelled:  # in the very moment of the start
            stop_job(attempt)
    except (OSError, InputError) as error:
        return reason(error)
    return None


def _choice(session: Session, orders: WatchOptions) -> Fix | str:
    verdict, recording = session.verdict(), session.recording
    diagnosis, case = verdict.diagnosis, verdict.case
    if session.watch.cancelled or session.watch.retried:
        return "it was stopped"
    if not orders.retries:
        return "all retries are used up"
    if session.hosts or (case and (case.job.nodes > 1 or spans_nodes(case.job.typed or ()))):
        return SEVERAL_NODES
    safe = [fix for fix in diagnosis.fixes if fix.unattended and fix.rerun]
    if not safe and (doubts := [fix.doubt for fix in diagnosis.fixes if fix.unattended and fix.doubt]):
        return doubts[0]
    if not safe or not case or not recording or diagnosis.confidence == "possible":
        return "no fix is known to keep the model, the data and the global batch"
    if any(word.startswith("/dev/fd/") or "=/dev/fd/" in word for word in recording.started.command or ()):
        return "its command reads a pipe, which can be read only once"
    whole = [fix for fix in safe if fix.rerun and not fix.rerun.leaves_out]
    if not whole:
        return f"the command is built by {safe[0].rerun and safe[0].rerun.leaves_out}, and dstui never edits your files"
    fresh = [fix for fix in whole if set(orders.tried).isdisjoint(_marks(fix))]
    if not fresh:
        return "every safe fix has been tried"
    if checkpoint := checkpoint_at_risk(case, recording):
        return f"starting over could overwrite the checkpoint {checkpoint}"
    return fresh[0]


def _marks(fix: Fix) -> tuple[str, ...]:
    """The change counts too: a wrapper may undo it, and then the same settings would come with a longer command."""
    return shell_line(fix.rerun.argv if fix.rerun else ()), "\n".join(line for line in fix.diff if line[0] == "+")
