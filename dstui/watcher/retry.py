"""This module decides whether a failed job may be run again with nobody there to ask, and does so."""

import time
from collections.abc import Sequence
from dataclasses import replace

from dstui.common.errors import InputError, reason
from dstui.control.checkpoints import checkpoint_at_risk
from dstui.control.launch import ranks_left, rerun
from dstui.control.stop import stop_job
from dstui.job.command import shell_line
from dstui.job.launchers import spans_nodes
from dstui.records.diagnosis import Fix
from dstui.records.events import ProcessId
from dstui.records.watch import WatchOptions
from dstui.session.session import Session
from dstui.watcher import thresholds

_NO_SAFE_FIX = "no fix is known to keep the model, the data and the global batch"


def try_again(
    session: Session, options: WatchOptions, environment: dict[str, str] | None, stdin: int | None
) -> str | None:
    """It returns why not, or None when the next attempt has started."""
    if isinstance(_fix_or_why_not(session, options), Fix) and (left := _wait_for_old_ranks(session)):
        return f"its processes {', '.join(str(process.pid) for process in left[:8])} do not end; see `dstui stop`"
    session.poll()
    fix = _fix_or_why_not(session, options)  # the wait may have brought more output, or a stop
    if isinstance(fix, str):
        return fix
    if not environment:
        return "the job's environment was lost with the first watcher"
    assert session.recording
    tried = (*options.tried, shell_line(session.recording.started.command or ()), *_marks(fix))
    try:
        attempt = rerun(session, fix, environment, replace(options, retries=options.retries - 1, tried=tried), stdin)
        session.poll()
        if session.watch.cancelled:  # in the very moment of the start
            stop_job(attempt)
    except (OSError, InputError) as error:
        return reason(error)
    return None


def _wait_for_old_ranks(session: Session) -> list[ProcessId]:
    """It returns those that outlast the watcher's patience. A stop ends the wait."""
    deadline = time.monotonic() + thresholds.OLD_RANKS_PATIENCE
    while (left := ranks_left(session)) and not session.watch.cancelled:
        if time.monotonic() > deadline:
            return left
        time.sleep(0.2)
        session.poll()
    return []


def _fix_or_why_not(session: Session, options: WatchOptions) -> Fix | str:
    diagnosis, ending = session.diagnose(), session.verdict().ending
    recording = session.recording
    if why_not := _why_not_with_any_fix(session, options):
        return why_not
    safe = _safe_fixes(diagnosis.fixes)
    if not safe:
        return _why_none_is_safe(diagnosis.fixes)
    if not ending or not recording or diagnosis.confidence == "possible":
        return _NO_SAFE_FIX
    if _reads_a_pipe(recording.started.command):
        return "its command reads a pipe, which can be read only once"
    choice = _first_untried(safe, options.tried)
    if isinstance(choice, Fix) and (checkpoint := checkpoint_at_risk(session.job(), ending.launch, recording)):
        return f"starting over could overwrite the checkpoint {checkpoint}"
    return choice


def _why_not_with_any_fix(session: Session, options: WatchOptions) -> str | None:
    if session.watch.cancelled or session.watch.retried:
        return "it was stopped"
    if not options.retries:
        return "all retries are used up"
    job = session.job() if session.verdict().ending else None
    if session.hosts or (job and (job.nodes > 1 or spans_nodes(job.typed or ()))):
        return "it runs on several nodes or as several tasks, and one of them cannot decide that alone"
    return None


def _safe_fixes(fixes: Sequence[Fix]) -> list[Fix]:
    return [fix for fix in fixes if fix.unattended and fix.rerun]


def _why_none_is_safe(fixes: Sequence[Fix]) -> str:
    for fix in fixes:
        if fix.unattended and fix.doubt:
            return fix.doubt
    return _NO_SAFE_FIX


def _reads_a_pipe(command: Sequence[str] | None) -> bool:
    return any(word.startswith("/dev/fd/") or "=/dev/fd/" in word for word in command or ())


def _first_untried(safe: list[Fix], tried: Sequence[str]) -> Fix | str:
    """It returns the first new fix that needs no edit of a wrapper, or else why there is none."""
    complete = [fix for fix in safe if fix.rerun and not fix.rerun.leaves_out]
    if not complete:
        assert safe[0].rerun
        return f"the command is built by {safe[0].rerun.leaves_out}, and dstui never edits your files"
    for fix in complete:
        if set(tried).isdisjoint(_marks(fix)):
            return fix
    return "every safe fix has been tried"


def _marks(fix: Fix) -> tuple[str, ...]:
    """A fix is known again by its command or by its change.

    The change counts because a wrapper may undo it, and then the same settings would come with a longer command.
    """
    command = shell_line(fix.rerun.argv if fix.rerun else ())
    change = "\n".join(line for line in fix.diff if line[0] == "+")
    return command, change
