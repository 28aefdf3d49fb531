"""This module freezes a session into what the screen shows."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dstui.common.clues import Progress
from dstui.job.command import shell_line
from dstui.rundir.event_file import read_watch
from dstui.rundir.liveness import is_over, is_watched, now_in
from dstui.rundir.profile_files import profile_files
from dstui.session.session import Session
from dstui.views.curves import RunningCurves
from dstui.views.dead_run import with_the_advice_as_a_fix
from dstui.views.host_rows import host_rows
from dstui.views.next_attempt import goes_on_from_a_checkpoint, may_follow, pause_of
from dstui.views.notices import MOST_NOTICES, countdown, news, notices
from dstui.views.progress import progress_of
from dstui.views.shown_host import ranks_of, shown_host
from dstui.views.snapshot import Gauge, RankRow, Snapshot
from dstui.views.timeline import timeline_of
from dstui.views.whole_run import PastAttempt, attempt_at, progress_in

_AT_THE_FAILURE = 0.002  # seconds between the cursor and the failure, which has readings of its own
_LONGEST_START = 600  # seconds


def take_snapshot(
    session: Session, at: float | None = None, earlier: Sequence[PastAttempt] = (), curves: RunningCurves | None = None
) -> Snapshot:
    """It is of now, or of the failure. With `at` it is of that time."""
    diagnosis, ending = session.diagnose(), session.verdict().ending
    timeline = timeline_of(session, at, [moment for past in earlier for moment in past.moments])
    if at and ending and ending.time and abs(at - ending.time) < _AT_THE_FAILURE:
        at = None
    shown, progress, elapsed = shown_host(session, at), _progress(session, at), _elapsed(session)
    pause, is_done = pause_of(session.watch, session.recording), _is_done(session)
    snapshot = Snapshot(
        title=_title(session),
        diagnosis=with_the_advice_as_a_fix(diagnosis),
        alive=session.alive,
        elapsed=elapsed,
        progress=progress,
        gauges=tuple(shown.gauges),
        gauges_title=shown.title,
        gauges_notes=tuple(shown.notes),
        rates=shown.rates,
        ranks=tuple(_with_the_other_hosts(shown.ranks, session, at)),
        curves=tuple((curves or RunningCurves()).of(session, progress, earlier, at)),
        timeline=timeline,
        notices=tuple(countdown(pause)) if pause else _notices(session, progress, elapsed),
        is_done=is_done,
        hosts=tuple(host_rows(session)) if session.hosts else (),
        pause=pause,
        may_be_followed=may_follow(session.watch),
        can_be_resumed=is_done and any(map(goes_on_from_a_checkpoint, diagnosis.fixes)),
        has_profile=not session.alive and bool(profile_files(session.attempts)),
    )
    past = attempt_at(session, earlier, at)
    return _in_an_earlier_attempt(snapshot, past, at) if past else snapshot


def _in_an_earlier_attempt(snapshot: Snapshot, past: PastAttempt, at: float | None) -> Snapshot:
    """Only its events and its progress are kept. The gauges' rows stay, so that the screen does not jump."""
    name = f"attempt {past.attempt.number}"
    notice = f"The cursor is in {name}. Its log is not shown: {past.attempt.console.relative_to(past.attempt.run)}"
    return replace(
        snapshot,
        progress=progress_in(past, at),
        gauges=tuple(Gauge(one.label, detail=f"not shown for {name}", is_gpu=one.is_gpu) for one in snapshot.gauges),
        gauges_notes=(),
        rates=(),
        ranks=(),
        notices=(*snapshot.notices[: MOST_NOTICES - 1], notice),
    )


def _title(session: Session) -> str:
    command = _command(session)
    if not command:
        paths = session.paths or ([session.attempt.run] if session.attempt else [])
        return shell_line([str(path) for path in paths])
    return "dstui demo" if command[-1].endswith("/dstui/demo/launcher.py") else shell_line(command)


def _command(session: Session) -> tuple[str, ...]:
    recording = session.recording
    if not recording:
        return ()
    if recording.started.command:
        return recording.started.command
    return recording.processes[0].seen.argv if recording.processes and not session.paths else ()


def _with_the_other_hosts(ranks: list[RankRow], session: Session, at: float | None) -> list[RankRow]:
    if not session.hosts or session.opened:
        return ranks
    shown = session.shown
    others = [host for host in session.host_sessions if host is not shown and host.verdict().launch.ranks]
    rows = ranks + [row for host in others for row in ranks_of(session, host, None, at)]
    return sorted(rows, key=lambda row: row.rank or 0)


def _notices(session: Session, progress: Progress, elapsed: float | None) -> tuple[str, ...]:
    diagnosis = session.diagnose()
    warnings = [] if diagnosis.failed else [f"Warning: {warning.text}" for warning in diagnosis.warnings]
    is_starting = session.alive and progress.step is None and (elapsed or 0) < _LONGEST_START
    return (*warnings, *notices(session), *news(session, is_starting))[:MOST_NOTICES]


def _is_done(session: Session) -> bool:
    has_ended = is_over(session.recording) if session.recording else not session.alive
    if not has_ended or any(host.is_alive_here for host in session.other_hosts.sessions):
        return False
    watch = session.watch
    if session.unread or is_watched(watch) or watch.retried:
        return False
    if session.attempt and watch.watching and watch.watching.may_run_again and not watch.ended:
        return not read_watch(session.attempt.watch).retried  # it may have started one, and gone, since the last poll
    return True


def _elapsed(session: Session) -> float | None:
    if recording := session.recording:
        began = min([recording.started.time, *(process.seen.began or math.inf for process in recording.processes[:8])])
        return int((now_in(recording) if session.home.liveness.job else recording.last_time) - began)
    launch = session.verdict().launch
    return (launch.stamps[-1] - launch.stamps[0]).total_seconds() if launch.layout and len(launch.stamps) > 1 else None


def _progress(session: Session, at: float | None) -> Progress:
    progress, diagnosis = progress_of(session, at), session.diagnose()
    if at and session.recording:
        return replace(progress, seconds_left=None)
    if diagnosis.outcome != "running":
        progress = replace(progress, seconds_left=None, phase=None)
    return replace(progress, step=diagnosis.step) if session.verdict().ending else progress
