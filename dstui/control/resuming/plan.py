"""This module decides how an attempt that has ended is to go on, or why it is not."""

from collections.abc import Sequence
from dataclasses import replace

from dstui.common import words
from dstui.common.errors import InputError
from dstui.common.frozen import frozen
from dstui.control.checkpoints import checkpoint_at_risk
from dstui.control.resuming import restartable
from dstui.control.safe_fixes import safe_fix_or_why_not
from dstui.job.command import shell_line
from dstui.records.checkpoints import CheckpointOnDisk, Resumption
from dstui.records.diagnosis import Fix, Rerun
from dstui.records.watch import Resumes, WatchOptions
from dstui.session.session import Session


@frozen
class Plan:
    fix: Fix  # its `rerun` has the command
    resumption: Resumption | None = None  # None where there is no checkpoint to go on from
    safe_fix: Fix | None = None  # the one that `fix` includes

    @property
    def checkpoint(self) -> CheckpointOnDisk | None:
        return self.resumption.checkpoint if self.resumption else None


def unattended_plan(session: Session, options: WatchOptions) -> Plan:
    """It raises InputError with the reason for a job that must not be resumed."""
    if why_not := restartable.why_it_was_meant(session) or restartable.why_never(session):
        raise InputError(why_not)
    checkpoint = session.checkpoints().last_usable
    why_not = restartable.why_it_would_recur(session, checkpoint)
    plan = _with_a_safe_fix(session, options, needs_it=why_not is not None)
    if not plan:
        if why_not:
            raise InputError(why_not)
        if restartable.failure_mark(session) in options.resumes.failures:
            raise InputError(f"it has failed with the same error at step {session.verdict().step} twice")
        plan = _plan(session, options.resumes, None)
    if (count := in_a_row(options.resumes, plan.checkpoint)) >= options.resumes.limit:
        raise InputError(f"it has been resumed {words.plural(count, 'time')} without saving a newer checkpoint")
    return plan


def plan_on_request(session: Session, options: WatchOptions) -> Plan:
    """Whoever asks may have mended the cause, so that is not judged. It raises InputError with the reason."""
    if why_not := restartable.why_never(session):
        raise InputError(why_not)
    plan = _with_a_safe_fix(session, options, needs_it=False)
    if plan and plan.resumption:
        return plan
    resumption = session.resumption(as_is=options.resumes.as_is)
    if isinstance(resumption, Resumption):
        return Plan(resumption.fix, resumption)
    if _is_left_to_the_job(session, options.resumes):
        return Plan(_as_it_is(session, options.resumes))
    raise InputError(resumption)


def in_a_row(resumes: Resumes, checkpoint: CheckpointOnDisk | None) -> int:
    """It counts the resumes that have not led to a newer checkpoint than this one."""
    if not checkpoint:
        return resumes.in_a_row
    if checkpoint.step is not None and resumes.step is not None:
        return 0 if checkpoint.step > resumes.step else resumes.in_a_row
    return 0 if checkpoint.written > resumes.written else resumes.in_a_row


def _with_a_safe_fix(session: Session, options: WatchOptions, needs_it: bool) -> Plan | None:
    fix = safe_fix_or_why_not(session, options.tried)
    if isinstance(fix, str):
        return None
    try:
        return _plan(session, options.resumes, fix)
    except InputError:
        if needs_it:
            raise
        return None


def _plan(session: Session, resumes: Resumes, safe_fix: Fix | None) -> Plan:
    resumption = session.resumption(safe_fix, resumes.as_is)
    if isinstance(resumption, Resumption):
        return Plan(resumption.fix, resumption, safe_fix)
    if _is_left_to_the_job(session, resumes) or _has_nothing_to_lose(session, safe_fix):
        return Plan(safe_fix or _as_it_is(session, resumes), None, safe_fix)
    raise InputError(resumption)


def _has_nothing_to_lose(session: Session, safe_fix: Fix | None) -> bool:
    """A job that fails before its first save may start again, if dstui knows where it would have saved."""
    recording, job = session.recording, session.job()
    assert recording
    if session.checkpoints().own or checkpoint_at_risk(job, session.verdict().launch, recording):
        return False
    return safe_fix is not None or (bool(job.output_folders) and session.knows_how_to_resume())


def _as_it_is(session: Session, resumes: Resumes) -> Fix:
    assert session.recording
    command = session.recording.started.command
    if not command:
        raise InputError("dstui did not start it, and does not know all of its command")
    title = "Run the command as it is" if resumes.as_is else "Start again, as nothing was saved yet"
    return Fix(title, "", shell_line(command), rerun=Rerun(command))


def _is_left_to_the_job(session: Session, resumes: Resumes) -> bool:
    """The user has said that the job goes on by itself, and it may keep its checkpoints where dstui does not see."""
    return resumes.as_is and not session.checkpoints().own


def lost_work(session: Session, checkpoint: CheckpointOnDisk | None) -> str | None:
    """It returns a phrase such as "7 steps, about 3 min", or None where neither is known."""
    verdict, recording = session.verdict(), session.recording
    assert recording
    lost = []
    saved_step = checkpoint.step if checkpoint else 0
    if verdict.step is not None and saved_step is not None:
        lost.append(words.plural(max(0, verdict.step - saved_step), "step"))
    began = max(checkpoint.written if checkpoint else 0, recording.started.time)
    ended = verdict.failure.time if verdict.failure and verdict.failure.time else recording.last_time
    if ended > began + 1:
        lost.append(f"about {words.roughly(ended - began)}")
    return ", ".join(lost) or None


def counted(options: WatchOptions, plan: Plan, session: Session, marks: Sequence[str]) -> WatchOptions:
    """It returns the next attempt's options, which carry what has been tried."""
    resumes, checkpoint = options.resumes, plan.checkpoint
    failure = restartable.failure_mark(session)
    resumes = replace(
        resumes,
        in_a_row=in_a_row(resumes, checkpoint) + 1,
        step=checkpoint.step if checkpoint else resumes.step,
        written=checkpoint.written if checkpoint else resumes.written,
        failures=(*resumes.failures[-100:], failure) if failure else resumes.failures,
    )
    return replace(options, resumes=resumes, tried=(*options.tried, *marks))
