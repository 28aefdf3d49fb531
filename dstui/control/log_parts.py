"""A profile reads two parts of a log: the start of the launch that runs, and the last minutes."""

from pathlib import Path

from dstui.common.frozen import frozen
from dstui.common.text import decode
from dstui.common.words import MIB
from dstui.profiling.hindrances import RECENT, LogParts
from dstui.records.recording import RecordedLog, Recording
from dstui.session.session import Session

_MOST_LOGS = 8
_LONGEST_PART = 2 * MIB


@frozen
class LogPlace:
    name: str
    path: Path
    start: int  # an offset, as is the next
    recent: int


def log_places(session: Session) -> tuple[LogPlace, ...]:
    places = []
    for host in session.host_sessions:
        for reader in host.readers:
            source, recording = reader.source, host.recording
            if recording and source.log in recording.logs and not source.copy and source.end is None:
                log = recording.logs[source.log]
                start = _start_of_the_launch(log, recording)
                recent = max(start, log.found.earlier, log.size_at(recording.last_time - RECENT))
                places.append(LogPlace(source.name, source.path, start, recent))
    return tuple(places[:_MOST_LOGS])


def _start_of_the_launch(log: RecordedLog, recording: Recording) -> int:
    """What a log held when dstui attached is that job's. What it held when dstui started one is not."""
    ranks = [process.seen for process in recording.unfinished if process.seen.role == "rank"]
    began = min((seen.began or seen.time for seen in ranks), default=0)
    return max(log.found.earlier if recording.started.command else 0, log.size_at(began))


def read_parts(place: LogPlace) -> LogParts:
    try:
        with place.path.open("rb") as file:
            file.seek(place.start)
            start = file.read(_LONGEST_PART)
            file.seek(max(place.recent, file.seek(0, 2) - _LONGEST_PART))
            return LogParts(place.name, decode(start), decode(file.read(_LONGEST_PART)))
    except OSError:  # a log that has gone costs only its own findings
        return LogParts(place.name)
