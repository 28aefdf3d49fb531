"""This module looks on disk for the checkpoints of a run: those of one attempt, and of the attempts before it."""

import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from dstui.checkpoints.folder import Writers
from dstui.checkpoints.judge import judge
from dstui.checkpoints.names import step_of_checkpoint
from dstui.checkpoints.reading import opened, size_of
from dstui.checkpoints.search import enclosing, paths_below
from dstui.common.clues import Saving
from dstui.common.frozen import frozen
from dstui.diagnose import thresholds
from dstui.diagnose.choose.ownership import Place, Work, divide, is_at, is_resumed, work_of
from dstui.diagnose.verdict import Verdict
from dstui.job.config import JobConfig
from dstui.logs.resuming import first_step_in, loads_in, losses_in
from dstui.probes.disks import is_on_a_server
from dstui.records.checkpoints import CheckpointOnDisk, Checkpoints
from dstui.session.host_session import HostSession
from dstui.session.log_reader import LogReader

_LATEST, _HIGHEST = 40, 8  # so many are judged, by their times and by their steps
_MOST_LOGS = 8  # those that show the most steps
_LOG_START, _LOG_END = 1 << 20, 4 << 20  # bytes


@frozen
class Traces:
    """These are one attempt's work, and the places where its checkpoints may lie."""

    work: Work
    folders: tuple[str, ...]
    writers: Writers
    saves: dict[str, str]  # the absolute paths of those that it names, by their spelling there
    is_alive: bool = False


def traces_of(verdict: Verdict, job: JobConfig, hosts: Sequence[HostSession]) -> Traces:
    """The first host is the one that the user came through."""
    home, recording = hosts[0], verdict.source.evidence.recording
    bases = [_directory(verdict, job)] if recording else list(home.folders_near_logs())
    lines = [line for host in hosts for line in host.verdict().launch.all(Saving)[-_LATEST:]]
    seen = [(host.watch.checkpoint.path, None) for host in hosts if host.watch.checkpoint]
    named = [(line.path, line.step) for line in lines if line.path]
    saves = {path: _absolute(path, bases) for path, _ in (*named, *seen)}
    pick = job.resuming.pick
    work = replace(
        work_of(verdict),
        saved=tuple((saves[path], step) for path, step in named),
        resumed=tuple((_behind_any_view(_absolute(path, bases)), None) for path in _resumed_by_command(job, home)),
        picks_in=_absolute(pick.path, bases) if pick and pick.path and pick.how in ("newest", "pointer") else None,
    )
    work, loads = _with_the_logs(work, hosts)
    loads = [(_behind_any_view(_absolute(path, bases)), step) for path, step in loads]
    work = replace(work, resumed=(*work.resumed, *loads))
    folders = [_spelled_out(folder, bases) for folder in job.output_folders]
    folders = [folder for folder in folders if os.path.isdir(folder)] or (bases if recording else [])
    folders += filter(None, [work.picks_in])
    writers = Writers(verdict.launch.world_size, verdict.launch.local_size)
    is_alive = any(host.is_alive_here for host in hosts) and not verdict.ending
    return Traces(work, tuple(dict.fromkeys(folders)), writers, saves, is_alive)


def checkpoints_of(lineage: Sequence[Traces]) -> Checkpoints:
    """The attempt that is asked about is the last."""
    works = [traces.work for traces in lineage]
    found = [_judged(path, lineage) for path in _paths(lineage)]
    checkpoints = divide(filter(None, found), works)
    own = checkpoints.own
    if lineage[-1].is_alive and own:
        newest = max(own, key=lambda one: one.written)
        if newest.state == "torn" and newest.written >= (works[-1].began or 0) and not is_resumed(newest, works):
            own = tuple(replace(one, is_being_written=one is newest) for one in own)
    gone = [said for said, path in lineage[-1].saves.items() if _is_gone(path, checkpoints, works[-1])]
    folders = lineage[-1].folders
    return Checkpoints(_as_named(own, folders), _as_named(checkpoints.others, folders), tuple(gone))


def _as_named(found: Iterable[CheckpointOnDisk], folders: Sequence[str]) -> tuple[CheckpointOnDisk, ...]:
    """They are compared by their real paths, and shown below the job's own folder, which may be a link."""
    links = {os.path.realpath(folder): folder for folder in reversed(folders)}

    def path_of(one: CheckpointOnDisk) -> str:
        below = (folder + one.path[len(real) :] for real, folder in links.items() if one.path.startswith(f"{real}/"))
        return next(below, one.path)

    return tuple(replace(one, path=path_of(one)) for one in found)


def _paths(lineage: Sequence[Traces]) -> list[str]:
    folders = {folder for traces in lineage for folder in traces.folders}
    saved = {enclosing(path) for traces in lineage for path in traces.saves.values()}
    resumed = {enclosing(path) for traces in lineage for path, _ in traces.work.resumed}
    found = {os.path.realpath(path) for folder in folders for path in paths_below(folder)}
    # A save that was cut off may not have got as far as its line in the log.
    beside = {os.path.dirname(path) for path in saved if path in paths_below(path, deepest=0)} - folders
    found |= {os.path.realpath(path) for folder in (saved - found) | beside for path in paths_below(folder, deepest=1)}
    latest = sorted(found, key=_changed)[-_LATEST:]
    latest += sorted(found, key=lambda path: (step_of_checkpoint(path) or 0, path))[-_HIGHEST:]
    return sorted({*latest, *(os.path.realpath(path) for folder in resumed for path in paths_below(folder, deepest=1))})


def _judged(path: str, lineage: Sequence[Traces]) -> CheckpointOnDisk | None:
    """An attempt's number of ranks says nothing about a checkpoint from before it."""
    changed = _changed(path)
    during = (one for one in reversed(lineage) if (one.work.began or 0) - thresholds.FILE_TIME_EARLY <= changed)
    writer = next((one for one in during if changed <= one.work.ended and (path, None) not in one.work.resumed), None)
    found = judge(path, writer.writers if writer else None)
    return replace(found, clock_error=thresholds.FILE_SERVER_CLOCK) if found and is_on_a_server(path) else found


def _is_gone(path: str, checkpoints: Checkpoints, work: Work) -> bool:
    """Unless the folder above it has changed during the run, the job had another there: a mount, or another host's."""
    if any(is_at(one, [(path, None)]) for one in checkpoints.others):
        return True
    return not os.path.lexists(path) and _changed(os.path.dirname(enclosing(path))) > (work.began or 0)


def _directory(verdict: Verdict, job: JobConfig) -> str:
    recording, ranks = verdict.source.evidence.recording, verdict.launch.ranks
    assert recording
    known = (ranks[0].seen.cwd if ranks else None) or (job.command and job.command.directory)
    return os.path.abspath(os.path.join(recording.started.cwd, known or ""))


def _resumed_by_command(job: JobConfig, home: HostSession) -> list[str]:
    follows, pick = home.watch.follows, job.resuming.pick
    paths = [pick.path if pick and pick.how == "path" else job.resume_folder, follows.checkpoint if follows else None]
    return [path for path in paths if path]


def _behind_any_view(path: str) -> str:
    """A view is a folder of links into a checkpoint, which dstui has made for a job to load."""
    with suppress(OSError):
        if "/fixes/view-" in path:
            with os.scandir(path) as listing:
                return next((os.path.dirname(os.path.realpath(one)) for one in listing if one.is_symlink()), path)
    return path


def _with_the_logs(work: Work, hosts: Sequence[HostSession]) -> tuple[Work, list[Place]]:
    readers = [(reader, host) for host in hosts for reader in host.readers]
    readers.sort(key=lambda pair: -(pair[0].parsed().progress.step or 0))
    loads: list[Place] = []
    for reader, host in readers[:_MOST_LOGS]:
        recorded = host.evidence_as_judged().recorded_log(reader.source.name)
        is_started = host.recording and host.recording.started.command
        start, end, offset = _ends_of(reader, recorded.found.earlier if recorded and is_started else 0)
        loads += loads_in(start) + loads_in(end)
        if loads or work.picks_in or work.resumed:
            work = replace(work, first_step=work.first_step or first_step_in(start or end, work.total))
        if losses := losses_in(end):
            since = ((recorded and recorded.time_at(offset)) or math.inf) if start else -math.inf
            work = replace(work, losses=(*work.losses, losses), losses_since=max(work.losses_since, since))
    return work, loads


def _ends_of(reader: LogReader, first: int) -> tuple[bytes, bytes, int]:
    """It returns the log's start unless the end has that too, its end, and the offset of that."""
    with suppress(OSError), opened(str(reader.source.path)) as file:
        size = min(size_of(file), reader.source.end or math.inf)
        offset = int(max(first, size - _LOG_END))
        start = os.pread(file.fileno(), _LOG_START, first) if offset > first else b""
        return start, os.pread(file.fileno(), int(max(0, size - offset)), offset), offset
    return b"", b"", 0


def _absolute(path: str, bases: Iterable[str]) -> str:
    return os.path.realpath(_spelled_out(path, bases))


def _spelled_out(path: str, bases: Iterable[str]) -> str:
    """A log alone does not tell where its relative paths start."""
    places = [os.path.abspath(os.path.join(base, os.path.expanduser(path.replace("\0", "")))) for base in bases]
    found = (place for place in places if os.path.lexists(place))
    near = (place for place in places if os.path.isdir(os.path.dirname(enclosing(place))))
    return next(found, None) or next(near, places[0])


def _changed(path: str) -> float:
    with suppress(OSError):
        return os.stat(path).st_mtime
    return 0
