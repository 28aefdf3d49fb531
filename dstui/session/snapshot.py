"""Freeze a session into what the screen shows."""

import math
import time
from dataclasses import replace

from dstui.diagnose.verdict import Verdict
from dstui.job.command import shell_line
from dstui.model import words
from dstui.model.clues import Progress
from dstui.model.recording import CONSOLE_NAME
from dstui.model.snapshot import LogLine, Snapshot
from dstui.session.gauges import gauges_of
from dstui.session.progress import progress_of
from dstui.session.ranks import rank_rows
from dstui.session.session import Session
from dstui.store.liveness import is_watched

_MOST_LINES = 6_000


def take_snapshot(session: Session) -> Snapshot:
    verdict, recording = session.verdict(), session.recording
    case, diagnosis = verdict.case, verdict.diagnosis
    gauges, gauges_notes = gauges_of(recording, case, diagnosis.cause) if recording else ([], [])
    command = recording.started.command if recording else None
    shown = session.paths or ([session.attempt.run] if session.attempt else [])
    return Snapshot(
        title=shell_line(command or [str(path) for path in shown]),
        diagnosis=diagnosis,
        alive=session.alive,
        elapsed=_elapsed(session, verdict),
        progress=_progress(session, verdict),
        gauges=tuple(gauges),
        gauges_title=_gauges_title(session, verdict),
        gauges_notes=tuple(gauges_notes),
        ranks=tuple(rank_rows(verdict, recording, session.alive)),
        lines=tuple(_lines(session, verdict)),
        notices=tuple(
            [
                *(f"Warning: {one.text}" for one in verdict.diagnosis.warnings),
                *notices(session),
                *_news(session, verdict),
            ][:3]
        ),
    )


def notices(session: Session) -> list[str]:
    """What the user should know about the reading itself."""
    found = [f"Cannot read {reader.source.name}: {reader.problem}." for reader in session.readers if reader.problem]
    if session.unread > 4 * words.MIB:
        found.append(f"Reading: {words.size(session.unread)} to go.")
    if session.liveness.job and not session.liveness.recorder:
        found.append("The recorder has died. The job runs on.")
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


def _news(session: Session, verdict: Verdict) -> list[str]:
    watch = session.watch
    if verdict.diagnosis.outcome == "failed":
        may_retry = watch.watching and watch.watching.retries and is_watched(watch) and not watch.declined
        return ["It will be run again if a fix is safe, once its ranks are gone."] * bool(may_retry)
    # What was wrong before the start matters until the job shows that it trains.
    starting = session.alive and _progress(session, verdict).step is None and (_elapsed(session, verdict) or 0) < 600
    return [*watch.earlier[-1:], *(f"Check {one.check}: {one.detail}" for one in watch.checks)] if starting else []


def _elapsed(session: Session, verdict: Verdict) -> float | None:
    if recording := session.recording:
        began = min([recording.started.time, *(process.seen.began or math.inf for process in recording.processes[:8])])
        return int((time.time() if session.liveness.job else recording.last_time) - began)
    stamps = verdict.launch.stamps
    return (stamps[-1] - stamps[0]).total_seconds() if verdict.launch.layout and len(stamps) > 1 else None


def _progress(session: Session, verdict: Verdict) -> Progress:
    progress = progress_of(session)
    if verdict.diagnosis.outcome != "running":
        progress = replace(progress, seconds_left=None, phase=None)
    return replace(progress, step=verdict.diagnosis.step) if verdict.case else progress


def _gauges_title(session: Session, verdict: Verdict) -> str:
    recording, case = session.recording, verdict.case
    if not recording or not recording.samples:
        return "waiting for the first sample" if session.liveness.recorder else "not recorded"
    if case and case.lead_up and case.moment:
        return f"held at the failure, {case.moment:%H:%M:%S}"
    if session.liveness.recorder and time.time() - recording.samples[-1].time < 15:
        return f"live on {recording.started.host}"
    return f"last recorded at {recording.moment(recording.samples[-1].time):%H:%M:%S}"


def _lines(session: Session, verdict: Verdict) -> list[LogLine]:
    """All logs in the order in which their lines arrived, or else one after the other."""
    state, case = session.state(), verdict.case
    quoted = {(item.file, item.line) for item in verdict.diagnosis.evidence}
    last_file = verdict.launch.logs[0].name if verdict.launch.logs else None
    timed: list[tuple[float, LogLine]] = []
    for reader in sorted(session.readers, key=lambda reader: reader.source.name == last_file):
        log = state.recorded_log(reader.source.name)
        for line in reader.lines()[-max(200, _MOST_LINES // len(session.readers)) :]:
            arrived = 0 if not log or line.offset <= log.found.earlier else log.time_at(line.offset) or math.inf
            timed.append((arrived, replace(line, marked=True) if (line.file, line.number) in quoted else line))
    timed.sort(key=lambda pair: pair[0])
    lines = [line for _, line in timed]
    if case:
        position = sum(arrived <= case.time for arrived, _ in timed) if case.time else None
        error = case.fault.error
        first = (
            (error.began or error.at) if error else None if case.time else next((k.at for k in case.launch.kills), None)
        )
        places = [(first.file, first.line)] if first else [] if case.time else list(quoted)
        position = next((i for i, line in enumerate(lines) if (line.file, line.number) in places), position)
        if position is not None:
            subject = words.capitalised(case.who) if case.blame.ranks else "First failure"
            text = f"{subject}{' failed' if case.blame.ranks else ''}{case.when}"
            lines.insert(position, LogLine("", 0, 0, text, marked=True))
    return lines
