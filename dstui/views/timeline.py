"""The timeline shows what happened when: launches, phases, checkpoints, warnings, the first failure and each death."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from datetime import datetime

from dstui.common import words
from dstui.common.clues import YEARLESS, Clue, Killing, Launched, Location, Saving
from dstui.common.text import decode
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.launches.launch import Launch
from dstui.logs.prefixes import stamp_in
from dstui.records.recording import Process, Recording
from dstui.records.watch import CheckpointSeen, Follows, Hung, Moved, Warned
from dstui.rundir.liveness import now_in
from dstui.rundir.status_file import read_status
from dstui.session.earlier_attempts import tracked_log
from dstui.session.session import Session
from dstui.views.snapshot import Moment, MomentKind, Timeline

_MOST_OF_A_KIND, _REACH = 200, 1 << 15
_STAMP = re.compile(r"\d{4}-\d\d-\d\d[ T_]\d\d:\d\d:\d\d(?:[.,]\d{1,6})?")


_Line = tuple[Clue, MomentKind, str]


def timeline_of(session: Session, at: float | None, earlier: Sequence[Moment] = ()) -> Timeline:
    recording, diagnosis = session.source.recording, session.diagnose()
    failure = [Moment("failure", diagnosis.summary, diagnosis.moment)] if diagnosis.failed and diagnosis.moment else []
    moments = _moments(session, [*earlier, *failure])
    if not moments:
        return Timeline()
    start, end = moments[0].time.timestamp(), moments[-1].time.timestamp()
    if not recording:
        return Timeline(tuple(moments), start, end, None if at is None else datetime.fromtimestamp(at))
    start = min(start, recording.started.time)
    end = max(end, int(now_in(recording)) if session.alive else recording.last_time)
    return Timeline(tuple(moments), start, end, None if at is None else recording.moment(at))


def moments_of_an_earlier_attempt(session: Session) -> list[Moment]:
    """It makes no diagnosis, which would search the checkpoints. The watcher has stored the summary."""
    assert session.attempt
    failure, status = session.verdict().failure, read_status(session.attempt)
    known = []
    if failure and failure.moment:
        summary = status.summary if status and status.cause else f"It failed ({failure.cause})."
        known.append(Moment("failure", summary, failure.moment))
    name = f"Attempt {session.attempt.number}"
    return [
        Moment(moment.kind, f"{name}: {moment.text}", moment.time, is_earlier=True)
        for moment in _moments(session, known)
        if moment.kind != "phase"
    ]


def _moments(session: Session, known: list[Moment]) -> list[Moment]:
    recording = session.source.recording
    moments = [*known, *_recorded(session, recording)] if recording else known
    moments = [moment for moment in (*moments, *_logged(session)) if _is_plausible(moment.time)]
    if not recording and not any(moment.kind == "launch" for moment in moments):
        moments += _first_and_last(session)
    return sorted(moments, key=lambda moment: moment.time.timestamp())


def _is_plausible(time: datetime) -> bool:
    return 1970 < time.year < 9000


def _recorded(session: Session, recording: Recording) -> Iterator[Moment]:
    if follows := session.watch.follows:
        yield Moment("resume", _how_it_follows(follows), recording.moment(follows.time))
    if (course := session.watch.course) and course.course == "started over":
        yield Moment("warning", f"It started over: {course.why}.", recording.moment(course.time))
    yield from _starts(recording)
    for time, process in _deaths(session, recording)[:_MOST_OF_A_KIND]:
        yield Moment("death", f"Rank {process.seen.rank} {words.ending(process.status)}.", recording.moment(time))
    name, log = tracked_log(session)
    for offset, phase in session.tracker.phases:
        if log and (began := log.time_at(offset)):
            yield Moment("phase", f"{words.capitalised(phase)}.", recording.moment(began), name, offset)
    yield from _watched(session, recording)
    if recording.ended:
        job = recording.job
        text = f"The command {words.ending(job.status)}." if job and job.exit else "The job ended."
        yield Moment("end", text, recording.moment(recording.ended.time))


def _how_it_follows(follows: Follows) -> str:
    if not follows.checkpoint:
        return follows.earlier[-1] if follows.earlier else "Run again."
    lost = f" Lost: {follows.lost}." if follows.lost else ""
    return f"Resumed from {posixpath.basename(follows.checkpoint)}.{lost}"


def _starts(recording: Recording) -> Iterator[Moment]:
    text = "The command started." if recording.started.command else "dstui attached."
    yield Moment("launch", text, recording.moment(recording.started.time))
    firsts = [one.seen for one in recording.processes if one.seen.role == "rank" and not one.seen.local_rank]
    # Actors have no local rank, so one stands for all those that were found within the same second.
    firsts = list({(seen.group, round(seen.time)): seen for seen in firsts}.values())
    for first in firsts[-_MOST_OF_A_KIND:]:
        ranks = words.plural(first.world_size, "rank") if first.world_size else "The ranks"
        yield Moment("launch", f"{ranks} started.", recording.moment(first.time))


def _deaths(session: Session, recording: Recording) -> list[tuple[float, Process]]:
    """Their times are on that recording's clock."""
    deaths = _deaths_among([process for process in recording.processes if process.seen.role == "rank"], 0)
    for host in session.hosts:
        if host.recording is not recording and host.ending and len(deaths) < _MOST_OF_A_KIND:
            deaths += _deaths_among(host.verdict.launch.ranks, session.clock_ahead(session.session_of(host)))
    return deaths


def _deaths_among(ranks: list[Process], clock_ahead: float) -> list[tuple[float, Process]]:
    return [(rank.end - clock_ahead, rank) for rank in ranks if rank.exit and rank.status != 0]


def _watched(session: Session, recording: Recording) -> Iterator[Moment]:
    for event in dict.fromkeys([*session.watch.past, *session.source.watch.past]):
        time = recording.moment(event.time)
        match event:
            case Warned():
                yield Moment("warning", event.text, time)
            case Hung():
                yield Moment("warning", "Called hung.", time)
            case Moved():
                yield Moment("phase", "Progress resumed.", time)
            case CheckpointSeen():
                yield Moment("checkpoint", f"Wrote {event.path} ({words.size(event.size)}).", time)


def _logged(session: Session) -> Iterator[Moment]:
    evidence, launch = session.merged_evidence(), session.verdict().launch
    lines = _checkpoint_lines(launch)
    if not launch.ranks:
        lines += _launcher_lines(launch)
    for line, kind, text in lines:
        time = _time_of(line.at, evidence)
        if time and time.year != YEARLESS:
            yield Moment(kind, text, time, line.at.file, line.at.offset)


def _checkpoint_lines(launch: Launch) -> list[_Line]:
    first_of_each = {line.step: line for line in reversed(launch.all(Saving)[-20 * _MOST_OF_A_KIND :])}
    lines: list[_Line] = []
    latest_first = list(first_of_each.values())
    latest, older = latest_first[:_MOST_OF_A_KIND], latest_first[_MOST_OF_A_KIND:]
    for line in latest + older[:: 1 + len(older) // _MOST_OF_A_KIND]:
        name = line.path or line.step
        lines.append((line, "checkpoint", f"Checkpoint {name}." if name else "Checkpoint."))
    return lines


def _launcher_lines(launch: Launch) -> list[_Line]:
    lines: list[_Line] = []
    if start := next(iter(launch.all(Launched)), launch.layout):
        lines.append((start, "launch", "The launcher started."))
    for kill in launch.all(Killing)[:_MOST_OF_A_KIND]:
        lines.append((kill, "death", f"The launcher cleaned up pid {kill.pid}."))
    for report in launch.reports[:_MOST_OF_A_KIND]:
        lines.append((report, "death", f"The launcher reported that a rank {words.ending(report.status)}."))
    if launch.finishes:
        lines.append((launch.finishes[-1], "end", "A rank ended well."))
    return lines


def _time_of(line: Location, evidence: HostEvidence) -> datetime | None:
    if not evidence.recording:
        return line.stamp
    arrived = evidence.time_of(line)
    return evidence.recording.moment(arrived) if arrived else None


def _first_and_last(session: Session) -> list[Moment]:
    """These are the times that the logs print, where no launch shows."""
    stamps = []
    for reader in session.readers[:16]:
        for start in (0, max(0, reader.pages.size - _REACH)):
            printed = map(stamp_in, _STAMP.findall(decode(reader.pages.pread(start, _REACH))))
            stamps += [stamp for stamp in printed if stamp and _is_plausible(stamp)]
    if not stamps:
        return []
    return [Moment("launch", "The log's first time.", min(stamps)), Moment("end", "The log's last time.", max(stamps))]
