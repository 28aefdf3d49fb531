"""This module decides which of the checkpoints on disk are a run's own. In doubt a checkpoint is not."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from posixpath import basename, dirname

from dstui.common.clues import Launched, Layout, Restarted, Spawned
from dstui.common.frozen import frozen
from dstui.diagnose import thresholds
from dstui.diagnose.verdict import HostVerdict, Verdict
from dstui.records.checkpoints import CheckpointOnDisk, Checkpoints

Place = tuple[str, int | None]  # an absolute path, with the step if the path is only that of the folder above


@frozen
class Work:
    """This is what one attempt did, as far as that tells its checkpoints from others."""

    began: float | None  # None for a log that does not show it
    ended: float
    reached: int | None = None  # the highest step that it may have done
    start: int = 0  # the step of the checkpoint that it goes on from
    total: int | None = None
    losses: tuple[Sequence[float], ...] = ()  # of each log that has any
    losses_since: float = -math.inf  # of a long log only the end is read
    saved: tuple[Place, ...] = ()
    resumed: tuple[Place, ...] = ()
    picks_in: str | None = None  # the folder in which the job looks for a checkpoint by itself
    first_step: int | None = None  # that it has printed
    is_start_known: bool = True  # or else `began` is only the time of its first checkpoint


def work_of(verdict: Verdict) -> Work:
    """It has the times and the steps. The rest takes a look at files."""
    hosts = [host.verdict for host in verdict.hosts] or [verdict.source]
    spans = [_span_of(host) for host in hosts]
    began = min((start for start, _ in spans if start is not None), default=None)
    total = verdict.progress.total if verdict.progress else None
    return Work(began, max(end for _, end in spans), _reached(verdict, hosts, total), total=total)


def _span_of(host: HostVerdict) -> tuple[float | None, float]:
    recording = host.evidence.recording
    last_line = max((log.modified or 0 for log in host.evidence.logs), default=0)
    if not recording:
        return _start_by_stamps(
            host, last_line
        ), math.inf if host.evidence.alive else last_line + thresholds.SILENT_SAVE
    began = recording.started.time
    if not recording.started.command:  # it was attached to
        began = min([began, *(process.seen.began or began for process in recording.processes)])
    if host.evidence.alive:
        return began, math.inf
    if recording.ended and not recording.ended.leftovers:
        return began, recording.last_time + thresholds.FILE_TIME_LATE
    return began, max(recording.last_time + thresholds.FILE_TIME_LATE, last_line + thresholds.SILENT_SAVE)


def _start_by_stamps(host: HostVerdict, last_line: float) -> float | None:
    """In many logs only the lines about the failure have stamps."""
    launch = host.launch
    starts = [clue.at.stamp for clue in launch.clues if isinstance(clue, Launched | Layout | Spawned)]
    stamps = [stamp for stamp in launch.stamps if 1971 < stamp.year < 9000]
    if not stamps or stamps[0] not in starts or abs(stamps[-1].timestamp() - last_line) > thresholds.LOG_STAMP_TO_FILE:
        return None
    return stamps[0].timestamp()


def _reached(verdict: Verdict, hosts: Sequence[HostVerdict], total: int | None) -> int | None:
    """A job that prints every tenth step may have done ten more."""
    logs = [log for host in hosts for log in host.evidence.logs]
    restarts = [clue.before for log in logs for clue in log.clues if isinstance(clue, Restarted)]
    steps = [verdict.step, verdict.progress and verdict.progress.step]
    steps += [before.step for before in restarts if before.total == total]
    if not (highest := max(step or 0 for step in steps)):
        return None
    gaps = [later - earlier for log in logs for (_, earlier), (_, later) in pairwise(log.steps) if later > earlier]
    return highest + max(gaps, default=highest)


def divide(found: Iterable[CheckpointOnDisk], lineage: Sequence[Work]) -> Checkpoints:
    if not (found := list(found)):
        return Checkpoints()
    lineage = [replace(work, losses=tuple(map(_without_repeats, work.losses))) for work in lineage]
    lineage = [_placed(work, found) for work in lineage]
    own, others = [], []
    for one in found:
        if is_resumed(one, lineage):
            own.append(one)
        elif any(_wrote(work, one) for work in lineage):
            own.append(_unless_mixed(one, lineage))
        else:
            others.append(one)
    return Checkpoints(_in_order(own), _in_order(others))


def is_resumed(one: CheckpointOnDisk, lineage: Sequence[Work]) -> bool:
    """An attempt was to go on from it, and nobody has written it since."""
    return any(is_at(one, work.resumed) and _is_before(one, work) for work in lineage)


def is_at(one: CheckpointOnDisk, places: Iterable[Place]) -> bool:
    for path, step in places:
        if f"{path}/".startswith(f"{one.path}/") or (
            step is not None and (path, step) == (dirname(one.path), one.step)
        ):
            return True
    return False


def _is_before(one: CheckpointOnDisk, work: Work) -> bool:
    if work.began is None:
        return one.written <= work.ended
    return one.written <= work.began + one.clock_error


def _placed(work: Work, found: Sequence[CheckpointOnDisk]) -> Work:
    """The checkpoints themselves show where the attempt has started, in steps and in time."""
    if own_pick := _picked_by_itself(work, found):
        work = replace(work, resumed=(*work.resumed, (own_pick.path, None)))
    start = max((one.step or 0 for one in found if is_resumed(one, [work])), default=0)
    uncounted = start if (work.first_step or 0) < start else 0  # its counter has started again
    work = replace(work, start=start, reached=work.reached and work.reached + uncounted)
    if work.began is None:
        proven = [one.oldest or one.written for one in found if _wrote(work, one)]
        return replace(work, began=min(proven, default=None), is_start_known=False)
    return work


def _picked_by_itself(work: Work, found: Sequence[CheckpointOnDisk]) -> CheckpointOnDisk | None:
    """The log may show that only by its steps, which go on from those of the newest that was there."""
    if work.began is None or not work.first_step:
        return None
    earlier = [one for one in found if dirname(one.path) == work.picks_in and one.step and _is_before(one, work)]
    passed = [one for one in earlier if one.state == "whole" and (one.step or 0) <= work.first_step]
    newest = max(passed, key=lambda one: one.step or 0, default=None)
    return newest if newest and not _has_another_total(work, newest) else None


def _has_another_total(work: Work, one: CheckpointOnDisk) -> bool:
    return bool(work.total and one.total_steps and work.total != one.total_steps)


def _wrote(work: Work, one: CheckpointOnDisk) -> bool:
    agrees, is_named = _losses_agree(work, one), is_at(one, work.saved)
    if agrees is False or _has_another_total(work, one):
        return False
    if not is_named and work.reached is not None and (one.step or 0) > work.reached:
        return False
    is_shown = bool(agrees) or is_named
    if work.began is None:
        return is_shown and one.written <= work.ended
    error = one.clock_error if is_shown else 0
    return work.began - thresholds.FILE_TIME_EARLY - error <= one.written <= work.ended + error


def _losses_agree(work: Work, one: CheckpointOnDisk) -> bool | None:
    """It is None where the log and the checkpoint have no stretch of the training in common."""
    kept = _without_repeats(loss for step, loss in one.losses if step > work.start)
    if not kept or not work.losses:
        return None
    # The end of the log may have been lost in a buffer.
    if any(_ends_within(kept, losses) or _ends_within(losses, kept) for losses in work.losses):
        return True
    return False if one.written > work.losses_since else None


def _ends_within(part: Sequence[float], whole: Sequence[float]) -> bool:
    """The part's last values stand somewhere in the whole, or the whole begins with some of them."""
    last = part[-thresholds.LOSSES_COMPARED :][::-1]
    return any(
        all(_is_same(value, whole[end - back]) for back, value in enumerate(last) if back <= end)
        for end in reversed(range(len(whole)))
        if _is_same(last[0], whole[end])
    )


def _without_repeats(losses: Iterable[float]) -> list[float]:
    """Several ranks may print each."""
    kept: list[float] = []
    for loss in losses:
        if not kept or not _is_same(loss, kept[-1]):
            kept.append(loss)
    return kept


def _is_same(one: float, other: float) -> bool:
    return abs(one - other) <= thresholds.LOSS_ROUNDING * max(abs(one), 0.1)


def _unless_mixed(one: CheckpointOnDisk, lineage: Sequence[Work]) -> CheckpointOnDisk:
    """The run has died while it wrote over another's checkpoint of the same name."""
    first = lineage[0]
    if one.state != "whole" or first.began is None or not first.is_start_known or is_at(one, first.resumed):
        return one
    if (one.oldest or one.written) >= first.began - thresholds.FILE_TIME_EARLY - one.clock_error:
        return one
    return replace(one, state="torn", problem="some of its files are an earlier run's")


def _in_order(found: list[CheckpointOnDisk]) -> tuple[CheckpointOnDisk, ...]:
    """One without a step stands after those that were written before it. A `last` is soon written over."""

    def place(one: CheckpointOnDisk) -> tuple[int, bool, float]:
        earlier = (other.step or 0 for other in found if other.written <= one.written)
        step = max(earlier) if one.step is None else one.step
        return step, one.step is None or not basename(one.path).startswith("last"), one.written

    return tuple(sorted(found, key=place))
