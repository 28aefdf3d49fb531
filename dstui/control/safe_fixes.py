"""This module picks the fix that may be applied with nobody there to ask."""

from collections.abc import Sequence

from dstui.job.command import shell_line
from dstui.records.diagnosis import Fix
from dstui.session.session import Session

_NO_SAFE_FIX = "no fix is known to keep the model, the data and the global batch"


def safe_fix_or_why_not(session: Session, tried: Sequence[str]) -> Fix | str:
    diagnosis = session.diagnose()
    safe = [fix.alone or fix for fix in diagnosis.fixes if fix.unattended and fix.rerun]
    if not safe:
        return _why_none_is_safe(diagnosis.fixes)
    if not session.verdict().ending or not session.recording or diagnosis.confidence == "possible":
        return _NO_SAFE_FIX
    return _first_untried(safe, tried)


def marks_of(fix: Fix) -> tuple[str, ...]:
    """A fix is known again by its command or by its change.

    The change counts because a wrapper may undo it, and then the same settings would come with a longer command.
    """
    command = shell_line(fix.rerun.argv if fix.rerun else ())
    change = "\n".join(line for line in fix.diff if line[0] == "+")
    return command, change


def _why_none_is_safe(fixes: Sequence[Fix]) -> str:
    for fix in fixes:
        if fix.unattended and fix.doubt:
            return fix.doubt
    return _NO_SAFE_FIX


def _first_untried(safe: list[Fix], tried: Sequence[str]) -> Fix | str:
    """It returns the first new fix that needs no edit of a wrapper, or else why there is none."""
    complete = [fix for fix in safe if fix.rerun and not fix.rerun.leaves_out]
    if not complete:
        assert safe[0].rerun
        return f"the command is built by {safe[0].rerun.leaves_out}, and dstui never edits your files"
    for fix in complete:
        if set(tried).isdisjoint(marks_of(fix)):
            return fix
    return "every safe fix has been tried"
