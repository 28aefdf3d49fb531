"""What happened when: launches, phases, checkpoints, warnings, the first failure and each death after it."""

import re
from collections.abc import Iterator
from datetime import datetime

from dstui.common import words
from dstui.common.clues import YEARLESS, Clue, Killing, Launched, Saving, WorkerFailed
from dstui.common.text import decode
from dstui.logs.prefixes import stamp_in
from dstui.records.recording import Recording
from dstui.records.watch import CheckpointSeen, Hung, Moved, Warned
from dstui.rundir.liveness import now_in
from dstui.session.session import Session
from dstui.views.progress import metered_log
from dstui.views.snapshot import Moment, Timeline

_MOST_OF_A_KIND, _REACH = 200, 1 << 15
_STAMP = re.compile(r"\d{4}-\d\d-\d\d[ T_]\d\d:\d\d:\d\d(?:[.,]\d{1,6})?")


def timeline_of(session: Session, at: float | None) -> Timeline:
    recording, diagnosis = session.source.recording, session.verdict().diagnosis
    moments = [*(_recorded(session, recording) if recording else ()), *_logged(session)]
    if diagnosis.failed and diagnosis.moment:
        moments.insert(0, Moment("failure", diagnosis.summary, diagnosis.moment))
    moments = sorted((one for one in moments if 1970 < one.time.year < 9000), key=lambda one: one.time.timestamp())
    if not recording and not any(moment.kind == "launch" for moment in moments):
        moments = sorted([*moments, *_first_and_last(session)], key=lambda one: one.time.timestamp())
    if not moments:
        return Timeline()
    start, end = moments[0].time.timestamp(), moments[-1].time.timestamp()
    if recording:
        start, end = (
            min(start, recording.started.time),
            max(end, int(now_in(recording)) if session.alive else recording.last_time),
        )
    cursor = None if at is None else recording.moment(at) if recording else datetime.fromtimestamp(at)
    return Timeline(tuple(moments), start, end, cursor)


def _recorded(session: Session, recording: Recording) -> Iterator[Moment]:
    when = recording.moment
    yield Moment(
        "launch",
        "The command started." if recording.started.command else "dstui attached.",
        when(recording.started.time),
    )
    ranks = [process for process in recording.processes if process.seen.role == "rank"]
    for first in [process for process in ranks if not process.seen.local_rank][-_MOST_OF_A_KIND:]:
        size = first.seen.world_size
        yield Moment("launch", f"{words.plural(size, 'rank') if size else 'The ranks'} started.", when(first.seen.time))
    deaths = [(process.exit.time, process) for process in ranks if process.exit and process.status != 0]
    for host in (host for host in session.hosts if host.recording is not recording and host.verdict.case):
        ahead = session.clock_ahead(session.member(host)) if len(deaths) < _MOST_OF_A_KIND else None
        ended = [process for process in host.verdict.launch.ranks if process.status != 0 and ahead is not None]
        deaths += [(process.exit.time - (ahead or 0), process) for process in ended if process.exit]
    for time, process in deaths[:_MOST_OF_A_KIND]:
        yield Moment("death", f"Rank {process.seen.rank} {words.ending(process.status)}.", when(time))
    name, log = metered_log(session)
    for offset, phase in session.meter.phases:
        if log and (began := log.time_at(offset)):
            yield Moment("phase", f"{words.capitalised(phase)}.", when(began), name, offset)
    for event in dict.fromkeys([*session.watch.past, *session.source.watch.past]):
        if isinstance(event, Warned | Hung | Moved):
            said = (
                event.text
                if isinstance(event, Warned)
                else "Called hung."
                if isinstance(event, Hung)
                else "Progress resumed."
            )
            yield Moment("phase" if isinstance(event, Moved) else "warning", said, when(event.time))
        elif isinstance(event, CheckpointSeen):
            yield Moment("checkpoint", f"Wrote {event.path} ({words.size(event.size)}).", when(event.time))
    if recording.ended:
        job = recording.job
        yield Moment(
            "end",
            f"The command {words.ending(job.status)}." if job and job.exit else "The job ended.",
            when(recording.ended.time),
        )


def _logged(session: Session) -> Iterator[Moment]:
    state, launch = session.state(), session.verdict().launch
    saves = {line.step: line for line in reversed(launch.all(Saving)[-20 * _MOST_OF_A_KIND :])}
    lines: list[tuple[Clue, str, str]] = [
        (line, "checkpoint", f"Checkpoint {line.path or line.step or ''}".strip() + ".")
        for line in list(saves.values())[:_MOST_OF_A_KIND]
    ]
    if not launch.ranks:
        starts: list[Clue] = [*launch.all(Launched), *filter(None, [launch.layout])]
        lines += [(line, "launch", "The launcher started.") for line in starts[:1]]
        lines += [
            (line, "death", f"The launcher cleaned up pid {line.pid}.")
            for line in launch.all(Killing)[:_MOST_OF_A_KIND]
        ]
        lines += [
            (line, "death", f"The launcher reported that a rank {words.ending(line.status)}.")
            for line in launch.all(WorkerFailed)[:_MOST_OF_A_KIND]
        ]
        lines += [(line, "end", "A rank ended well.") for line in launch.finishes[-1:]]
    for line, kind, text in lines:
        arrived, stamp = state.time_of(line.at), line.at.stamp
        when = state.recording.moment(arrived) if state.recording and arrived else None if state.recording else stamp
        if when and when.year != YEARLESS:
            yield Moment(kind, text, when, line.at.file, line.at.offset)


def _first_and_last(session: Session) -> Iterator[Moment]:
    """The times that the logs print, where no launch shows."""
    pages = [reader.pages for reader in session.readers[:16]]
    ends = [decode(one.pread(start, _REACH)) for one in pages for start in (0, max(0, one.size - _REACH))]
    stamps = [
        stamp
        for text in ends
        for found in _STAMP.findall(text)
        if (stamp := stamp_in(found)) and 1970 < stamp.year < 9000
    ]
    if stamps:
        yield from (
            Moment("launch", "The log's first time.", min(stamps)),
            Moment("end", "The log's last time.", max(stamps)),
        )
