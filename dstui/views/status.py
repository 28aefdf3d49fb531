"""This module puts a session's state into one line."""

from dstui.records.dead_run import DEAD_RUN
from dstui.records.status import Status
from dstui.session.session import Session
from dstui.views.progress import progress_of


def status_of(session: Session, final: bool = False) -> Status:
    diagnosis, progress = session.diagnose(), progress_of(session)
    running = diagnosis.outcome == "running"
    return Status(
        diagnosis.outcome,
        diagnosis.summary,
        diagnosis.cause,
        diagnosis.ranks,
        progress.step if diagnosis.step is None else diagnosis.step,
        progress.total,
        None if progress.loss is None else f"{progress.loss:.4g}",
        progress.phase if running else None,
        progress.seconds_left if running else None,
        tuple(warning.text for warning in diagnosis.warnings) if running else (),
        final,
        is_dead=any(warning.kind.startswith(DEAD_RUN) for warning in diagnosis.warnings),
    )
