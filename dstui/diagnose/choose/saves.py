"""This module finds the last checkpoint that is known to be whole."""

import math
from dataclasses import replace
from posixpath import basename

from dstui.common.clues import Saving
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.failure import Failure
from dstui.diagnose.launches.launch import Launch
from dstui.diagnose.verdict import Saves, Verdict
from dstui.records.checkpoints import Checkpoints
from dstui.records.diagnosis import Checkpoint


def saves_of(launch: Launch, host: HostEvidence, failure: Failure | None) -> Saves:
    lines, step = launch.all(Saving), _last_step(launch, failure)
    whole = [line for line in lines if _is_whole(line, step) or _a_finish_follows(line, launch)]
    last, saved_at = _latest(whole, lines, host)
    unfinished = None
    if lines and lines[-1] not in whole and (not last or lines[-1].step != last.step):
        unfinished = lines[-1]
    return Saves(last, saved_at, unfinished)


def saves_of_job(verdict: Verdict, on_disk: Checkpoints | None) -> Saves:
    """The disk overrules the log. That only stands for a checkpoint of which the disk shows nothing."""
    hosts = (verdict.described, *(host.verdict for host in verdict.hosts))
    saves = next((host.saves for host in hosts if host.saves.last_whole), verdict.described.saves)
    if not on_disk:
        return saves
    logged, found = saves.last_whole, on_disk.last_usable
    if saves.unfinished and any(one.step == saves.unfinished.step for one in on_disk.own):
        saves = replace(saves, unfinished=None)
    is_later = logged and (not found or (logged.step or 0) > (found.step or math.inf))
    if logged and is_later and logged.path in on_disk.gone:
        saves = replace(saves, gone=logged.path)
    elif logged and is_later and not _is_shown(logged, on_disk):
        return saves
    if not found:
        return replace(saves, last_whole=None, saved_at=None)
    return replace(saves, last_whole=Checkpoint(found.path, found.step), saved_at=found.written, on_disk=found)


def _is_shown(logged: Checkpoint, on_disk: Checkpoints) -> bool:
    if not logged.path:
        return bool(on_disk.own)
    return any(one.step == logged.step or basename(one.path) in logged.path.split("/") for one in on_disk.own)


def _last_step(launch: Launch, failure: Failure | None) -> int:
    if failure:
        return failure.step or 0
    return max((log.progress.step or 0 for log in launch.logs), default=0)


def _is_whole(line: Saving, last_step: int) -> bool:
    """The log says so, or the training has gone on."""
    return line.done or (line.at.step is not None and last_step > line.at.step + 1)


def _a_finish_follows(line: Saving, launch: Launch) -> bool:
    if launch.has_failed_ranks:
        return False
    return any(end.at.file == line.at.file and end.at.offset > line.at.offset for end in launch.finishes)


def _latest(whole: list[Saving], lines: list[Saving], host: HostEvidence) -> tuple[Checkpoint | None, float | None]:
    """It comes from the log or from the watcher's look at the disk, with its time."""
    seen = host.watch.checkpoint
    if seen and (not whole or (seen.step or 0) > (whole[-1].step or 0)):
        return Checkpoint(seen.path, seen.step), seen.time
    if not whole:
        return None, None
    return Checkpoint(_path_of(whole[-1].step, lines), whole[-1].step), host.time_of(whole[-1].at)


def _path_of(step: int | None, lines: list[Saving]) -> str | None:
    return next((line.path for line in reversed(lines) if line.path and line.step == step), None)
