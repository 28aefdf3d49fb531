"""Freeze a session into what the screen shows."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dstui.common import words
from dstui.common.clues import Progress
from dstui.diagnose.case import Case
from dstui.diagnose.verdict import Verdict
from dstui.job.command import shell_line
from dstui.records.events import Sample
from dstui.records.recording import CONSOLE_NAME
from dstui.rundir.liveness import is_over, is_watched, now_in, quiet_for
from dstui.session.host_session import HostSession
from dstui.session.session import Session
from dstui.views.gauges import gauges_of
from dstui.views.host_rows import host_rows
from dstui.views.progress import curves_of, progress_of
from dstui.views.rank_rows import rank_rows
from dstui.views.snapshot import Gauge, RankRow, Snapshot
from dstui.views.timeline import timeline_of


def take_snapshot(session: Session, at: float | None = None) -> Snapshot:
    """Of now, or of the failure; with `at`, of that time."""
    verdict, recording = session.verdict(), session.recording
    case, diagnosis = verdict.case, verdict.diagnosis
    timeline = timeline_of(session, at)
    if at and case and case.time and abs(at - case.time) < 0.002:  # the failure has readings of its own
        at = None
    gauges, gauges_notes, gauges_title, ranks = _of_the_shown_host(session, at)
    if session.hosts and not session.opened:
        others = [one for one in session.members if one is not session.shown and one.own()[1].launch.ranks]
        ranks += [row for one in others for row in _ranks_of(session, one, None, at)]
        ranks.sort(key=lambda row: row.rank or 0)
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
        gauges_title=gauges_title,
        gauges_notes=tuple(gauges_notes),
        ranks=tuple(ranks),
        curves=tuple(curves_of(session, progress, at)),
        timeline=timeline,
        notices=tuple([*warnings, *notices(session), *_news(session, verdict, progress)][:3]),
        is_done=(is_over(recording) if recording else not session.alive)
        and not any(peer.is_alive_here for peer in session.peers.sessions)
        and not session.unread
        and not is_watched(session.watch)
        and not session.watch.retried,
        hosts=tuple(host_rows(session)) if session.hosts else (),
    )


def _of_the_shown_host(session: Session, at: float | None) -> tuple[list[Gauge], list[str], str, list[RankRow]]:
    verdict, shown = session.verdict(), session.shown
    recording, case = shown.recording, verdict.case if shown is session.source else None
    sample: Sample | None
    if not at and not case and verdict.case and verdict.case.time and recording and recording.samples:
        at_the_failure = verdict.case.time + session.clock_ahead(shown)
        sample = shown.sample_at(at_the_failure) or recording.samples[-1]
    elif at:
        sample = shown.sample_at(at + session.clock_ahead(shown))
    else:
        sample = next(reversed((case.lead_up if case else ()) or (recording.samples if recording else ())), None)
    gauges, notes = (
        gauges_of(recording, sample, case, verdict.diagnosis.cause, at) if recording and sample else ([], [])
    )
    if recording and not sample and recording.samples:  # the rows stay, so that the screen does not jump
        latest = gauges_of(recording, recording.samples[-1], None, None, None)[0]
        gauges = [Gauge(one.label, detail="not recorded then") for one in latest]
    title = _gauges_title(shown, case, sample, at)
    if session.hosts and recording and not title.startswith("live"):
        title = f"{recording.started.host}, {title}"
    return gauges, notes, title, _ranks_of(session, shown, sample, at)


def _ranks_of(session: Session, member: HostSession, sample: Sample | None, at: float | None) -> list[RankRow]:
    verdict, recording = session.verdict(), member.recording
    own = verdict if member is session.source else replace(member.own()[1], diagnosis=verdict.diagnosis)
    if recording and recording.samples and not sample and not at:
        sample = recording.samples[-1]
    return rank_rows(own, recording, member.is_alive_here, sample, at)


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
    if session.recording and session.attempt and (old := session.recording.started.moved_from):
        found.append(f"The run directory {old} is gone, so the recording went on in {session.attempt.run}.")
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
    return (session.problems + found)[:3]


def _news(session: Session, verdict: Verdict, progress: Progress) -> list[str]:
    watch = session.watch
    if verdict.diagnosis.outcome == "failed":
        may_retry = watch.watching and watch.watching.retries and is_watched(watch) and not watch.declined
        return ["It will be run again if a fix is safe, once its ranks are gone."] * bool(may_retry)
    # What was wrong before the start matters until the job shows that it trains.
    starting = session.alive and progress.step is None and (_elapsed(session, verdict) or 0) < 600
    checks = [*watch.earlier[-1:], *(f"Check {one.check}: {one.detail}" for one in watch.checks)] if starting else []
    unrecorded = [link for link in session.peers.unrecorded() if link.problem and session.alive]
    return [*(f"{one.host}: logs only, as {one.problem}. {one.remedy}" for one in unrecorded[:1]), *checks]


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


def _gauges_title(shown: HostSession, case: Case | None, sample: Sample | None, at: float | None) -> str:
    recording = shown.recording
    if not recording or not recording.samples:
        return "waiting for the first sample" if shown.liveness.recorder else "not recorded"
    if at or (sample and not case and sample is not recording.samples[-1]):
        over = f", peaks of {words.roughly(sample.span)}" if sample and sample.span >= 3 else ""
        return f"at {recording.moment(at or (sample.time if sample else 0)):%H:%M:%S}{over}"
    if case and case.lead_up and case.moment:
        return f"held at the failure, {case.moment:%H:%M:%S}"
    if shown.liveness.recorder and quiet_for(recording) + recording.last_time - recording.samples[-1].time < 15:
        return f"live on {recording.started.host}"
    return f"last recorded at {recording.moment(recording.samples[-1].time):%H:%M:%S}"
