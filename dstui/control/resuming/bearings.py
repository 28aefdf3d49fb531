"""This module tells from a resumed attempt's first steps whether it goes on from its checkpoint or starts over."""

import statistics

from dstui.common.clues import Progress
from dstui.common.frozen import frozen
from dstui.control.resuming import thresholds
from dstui.records.watch import Bearings, Course, LoggedLoss
from dstui.session.session import Session

_LOSSES_KEPT = 16
_LARGEST_LOSS = 1e10  # that an event can hold; NaN fails the comparison too
_STEPS_WITHOUT_A_LOSS = 1000  # after so many, the job is taken to print none


@frozen
class Finding:
    course: Course
    why: str = ""


def logged_progress(session: Session) -> list[Progress]:
    """It returns the advances in the log that shows most. What an appended log held before the attempt is left out."""
    logs = []
    for host in session.host_sessions:
        recorded = host.recording.logs if host.recording else {}
        for reader in host.readers:
            log = None if reader.source.log is None else recorded.get(reader.source.log)
            points = dict([*reader.tracker.first_points, *reader.tracker.points])
            logs.append([points[offset] for offset in sorted(points) if log and offset > log.found.earlier])
    return max(logs, key=lambda log: (len(_losses(log)), len(log)), default=[])


def bearings_of(session: Session, counts_on: bool) -> Bearings:
    """They are taken from the attempt that has ended. One that was resumed itself hands on those of the run's start."""
    logged = logged_progress(session)
    losses = _losses(logged)
    follows = session.watch.follows
    inherited = follows.bearings if follows else None
    first_step, first_losses = (inherited.first_step, inherited.first_losses) if inherited else _start(session, logged)
    latest = tuple(one.loss for one in losses[len(losses) // 2 :][-_LOSSES_KEPT:])
    total = logged[-1].total if logged else None
    if inherited:
        latest, total = latest or inherited.latest_losses, total or inherited.total
    return Bearings(counts_on, first_step, total, first_losses, latest)


def _start(session: Session, logged: list[Progress]) -> tuple[int | None, tuple[LoggedLoss, ...]]:
    """It returns a new training's first printed step and losses. An attempt that loaded a checkpoint has other ones."""
    assert session.recording
    first_step = next((one.step for one in logged if one.step), None)
    began = session.recording.started.time
    loaded = [one.step or 0 for one in session.checkpoints().own if one.written < began]
    if not loaded:
        return first_step, tuple(_losses(logged)[:_LOSSES_KEPT])
    return first_step and first_step - max((step for step in loaded if step < first_step), default=0), ()


def course_of(logged: list[Progress], saved_step: int | None, bearings: Bearings) -> Finding | None:
    """It returns None while it is too early to tell. A counter that restarts is no proof, since many do."""
    steps = [one.step for one in logged if one.step]
    losses = _losses(logged)
    if steps and saved_step and steps[0] >= saved_step > (bearings.first_step or 0):
        return Finding("went on")
    if why := _counted_from_the_start(logged, saved_step, bearings) or _shown_by_losses(losses, saved_step, bearings):
        return Finding("started over", why)
    if len(losses) >= thresholds.LOSSES_COMPARED or len(logged) >= _STEPS_WITHOUT_A_LOSS:
        return Finding("unknown")
    return None


def _losses(logged: list[Progress]) -> list[LoggedLoss]:
    """A step that prints no loss keeps the one before it, so only a change counts."""
    found: list[LoggedLoss] = []
    for one in logged:
        if one.loss is not None and abs(one.loss) < _LARGEST_LOSS and (not found or one.loss != found[-1].loss):
            found.append(LoggedLoss(one.loss, one.step))
    return found


def _counted_from_the_start(logged: list[Progress], saved_step: int | None, bearings: Bearings) -> str | None:
    if not bearings.counts_on or not saved_step:
        return None
    # A bar with another total is that of the batches which are skipped, or of an evaluation.
    own = [one for one in logged if one.loss is not None or (one.total and one.total == bearings.total)]
    steps = [one.step for one in own if one.step]
    if steps and steps[0] < saved_step and steps[0] <= max(saved_step // 2, bearings.first_step or 0):
        return f"its first step was {steps[0]}, and the checkpoint is of step {saved_step}"
    return None


def _shown_by_losses(losses: list[LoggedLoss], saved_step: int | None, bearings: Bearings) -> str | None:
    """A job that goes on from before its first printed loss rightly prints that again."""
    if not losses or not bearings.first_losses:
        return None
    if saved_step is not None and saved_step < max(2, bearings.first_losses[0].step or 0):
        return None
    return _repeats_the_first_losses(losses, bearings) or _is_back_at_the_first_loss(losses, bearings)


def _repeats_the_first_losses(losses: list[LoggedLoss], bearings: Bearings) -> str | None:
    """Two equal losses could be chance where the loss is flat, and three cannot."""
    first = bearings.first_losses[0]
    # A job that goes on repeats the losses of the lost steps. Several ranks print one step's in any order.
    of_first_step = [first, *(one for one in bearings.first_losses if one.step is not None and one.step == first.step)]
    if losses[0] not in of_first_step:
        return None
    repeated = list(dict.fromkeys(one.loss for one in losses if one in bearings.first_losses))
    latest = bearings.latest_losses
    stand_out = bool(latest) and not min(latest) <= repeated[0] <= max(latest)
    if len(repeated) < (2 if stand_out else 3):
        return None
    return f"its losses ({', '.join(f'{loss:g}' for loss in repeated[:3])}) are those of the run's first steps"


def _is_back_at_the_first_loss(losses: list[LoggedLoss], bearings: Bearings) -> str | None:
    """This is for a job whose losses differ from run to run. The loss must have fallen clearly before."""
    latest = bearings.latest_losses
    if len(losses) < 3 or len(latest) < 3:
        return None
    first, level = bearings.first_losses[0], statistics.median(latest)
    fall = first.loss - level
    if level < 0 or fall < thresholds.CLEAR_FALL * first.loss or max(latest) > level + fall / 2:
        return None
    is_back = abs(losses[0].loss - first.loss) <= thresholds.BACK_AT_THE_START * fall
    counts_anew = losses[0].step is not None and first.step is not None and losses[0].step <= first.step
    if is_back and counts_anew and all(one.loss > max(latest) for one in losses[:3]):
        return f"its loss was {losses[0].loss:g} again, as at the run's start, and had fallen to {level:.4g}"
    return None
