"""Freeze a session into what the screen shows."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dstui.diagnose.verdict import Verdict
from dstui.job.command import shell_line
from dstui.model import words
from dstui.model.clues import Progress
from dstui.model.events import Sample
from dstui.model.recording import CONSOLE_NAME
from dstui.model.snapshot import Gauge, Snapshot
from dstui.session.gauges import gauges_of
from dstui.session.progress import curves_of, progress_of
from dstui.session.ranks import rank_rows
from dstui.session.session import Session
from dstui.session.timeline import timeline_of
from dstui.store.liveness import is_over, is_watched, now_in


def take_snapshot(session: Session, at: float | None = None) -> Snapshot:
    """Of now, or of the failure; with `at`, of that time."""
    verdict, recording = session.verdict(), session.recording
    case, diagnosis = verdict.case, verdict.diagnosis
    timeline = timeline_of(session, at)
    if at and case and case.time and abs(at - case.time) < 0.002:  # the failure has readings of its own
        at = None
    samples = case.lead_up if case and case.lead_up else recording.samples if recording else ()
    sample = session.sample_at(at) if at else samples[-1] if samples else None
    gauges, gauges_notes = gauges_of(recording, sample, case, diagnosis.cause, at) if recording and sample else ([], [])
    if recording and at and not sample and samples:  # the rows stay, so that the screen does not jump
        gauges = [
            Gauge(one.label, detail="not recorded then")
            for one in gauges_of(recording, samples[-1], None, None, None)[0]
        ]
    command = (
        recording.started.command or next((p.seen.argv for p in recording.processes if not session.paths), None)
        if recording
        else None
    )
    shown = session.paths or ([session.attempt.run] if session.attempt else [])
    progress = _progress(session, verdict, at)
    warnings = [f"Warning: {one.text}" for one in diagnosis.warnings if not diagnosis.failed]
    return Snapshot(
        title=_title(command or [str(path) for path in shown]),
        diagnosis=diagnosis,
        alive=session.alive,
        elapsed=_elapsed(session, verdict),
        progress=progress,
        gauges=tuple(gauges),
        gauges_title=_gauges_title(session, verdict, sample, at),
        gauges_notes=tuple(gauges_notes),
        ranks=tuple(rank_rows(verdict, recording, session.alive, sample, at)),
        curves=tuple(curves_of(session, progress, at)),
        timeline=timeline,
        notices=tuple([*warnings, *notices(session), *_news(session, verdict, progress)][:3]),
        is_done=(is_over(recording) if recording else not session.alive)
        and not session.unread
        and not is_watched(session.watch)
        and not session.watch.retried,
    )


def _title(command: Sequence[str]) -> str:
    return "dstui demo" if command and command[-1].endswith("/dstui/demo/launcher.py") else shell_line(command)


def notices(session: Session) -> list[str]:
    """What the user should know about the reading itself."""
    found = [f"Cannot read {reader.source.name}: {reader.problem}." for reader in session.readers if reader.problem]
    cut = [reader.source.name for reader in session.readers if reader.was_cut and reader.source.log is None]
    cut += (
        [log.found.path for log in session.recording.logs.values() if log.replaced and not log.saved and log.sizes]
        if session.recording
        else []
    )
    found += [f"{name} was truncated or replaced, so its earlier lines are gone." for name in cut[-1:]]
    if session.unread > 4 * words.MIB:
        early = " The verdict so far is from its start and its end." * any(
            log.is_preview for log in session.state().logs
        )
        found.append(f"Reading: {words.size(session.unread)} to go.{early}")
    if session.liveness.job and not session.liveness.recorder:
        found.append("The recorder has died. The job runs on.")
    if session.attempt and not session.attempt.events.exists():
        found.append("The run directory is gone, and with it the job's further output.")
    if session.watch.undelivered:
        found.append(f"A notification was not delivered: {session.watch.undelivered}.")
    if (
        session.recording
        and session.alive
        and not session.recording.started.command
        and not any(log.found.path != CONSOLE_NAME for log in session.recording.logs.values())
    ):
        found.append("No log has been found: this job's output goes to a terminal or a pipe, which dstui cannot read.")
    if session.disk_is_full:
        found.append("The run directory's disk is full, so the job's output and the recording may be cut short.")
    if session.other_hosts and session.recording:
        others = words.shortened(", ".join(session.other_hosts), 80)
        found.append(f"This is {session.recording.started.host} alone. Also recorded here, and not read: {others}.")
    return (session.problems + found)[:3]


def _news(session: Session, verdict: Verdict, progress: Progress) -> list[str]:
    watch = session.watch
    if verdict.diagnosis.outcome == "failed":
        may_retry = watch.watching and watch.watching.retries and is_watched(watch) and not watch.declined
        return ["It will be run again if a fix is safe, once its ranks are gone."] * bool(may_retry)
    # What was wrong before the start matters until the job shows that it trains.
    starting = session.alive and progress.step is None and (_elapsed(session, verdict) or 0) < 600
    return [*watch.earlier[-1:], *(f"Check {one.check}: {one.detail}" for one in watch.checks)] if starting else []


def _elapsed(session: Session, verdict: Verdict) -> float | None:
    if recording := session.recording:
        began = min([recording.started.time, *(process.seen.began or math.inf for process in recording.processes[:8])])
        return int((now_in(recording) if session.liveness.job else recording.last_time) - began)
    stamps = verdict.launch.stamps
    return (stamps[-1] - stamps[0]).total_seconds() if verdict.launch.layout and len(stamps) > 1 else None


def _progress(session: Session, verdict: Verdict, at: float | None) -> Progress:
    progress = progress_of(session, at)
    if at and session.recording:
        return replace(progress, seconds_left=None)
    if verdict.diagnosis.outcome != "running":
        progress = replace(progress, seconds_left=None, phase=None)
    return replace(progress, step=verdict.diagnosis.step) if verdict.case else progress


def _gauges_title(session: Session, verdict: Verdict, sample: Sample | None, at: float | None) -> str:
    recording, case = session.recording, verdict.case
    if not recording or not recording.samples:
        return "waiting for the first sample" if session.liveness.recorder else "not recorded"
    if at:
        over = f", peaks of {words.roughly(sample.span)}" if sample and sample.span >= 3 else ""
        return f"at {recording.moment(at):%H:%M:%S}{over}"
    if case and case.lead_up and case.moment:
        return f"held at the failure, {case.moment:%H:%M:%S}"
    if session.liveness.recorder and now_in(recording) - recording.samples[-1].time < 15:
        return f"live on {recording.started.host}"
    return f"last recorded at {recording.moment(recording.samples[-1].time):%H:%M:%S}"
