"""A session's state in one line."""

from dstui.model.status import Status
from dstui.session.progress import progress_of
from dstui.session.session import Session


def status_of(session: Session, final: bool = False) -> Status:
    diagnosis, progress = session.verdict().diagnosis, progress_of(session)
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
    )
