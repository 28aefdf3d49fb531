"""This check asks whether the job would load a checkpoint that it cannot go on from, or write over good ones."""

import os
import re
from dataclasses import replace

from dstui.checkpoints.judge import judge
from dstui.checkpoints.names import step_of_checkpoint
from dstui.checkpoints.search import enclosing, paths_below
from dstui.common import words
from dstui.doctor import start
from dstui.doctor.plan import OK, SKIPPED, WARN, Outcome, Plan
from dstui.fixes.change import changed
from dstui.fixes.resume import resumption
from dstui.fixes.saved import picked
from dstui.job.config import JobConfig
from dstui.job.edits import with_option
from dstui.job.resuming import Pick
from dstui.records.checkpoints import CheckpointOnDisk, Checkpoints
from dstui.records.diagnosis import Fix
from dstui.session.resuming import saved_by

_MOST_JUDGED = 8  # of a folder, those of the highest steps
_GOOD = ("whole", "intact", "weights_only")


def checkpoints(plan: Plan) -> Outcome:
    job = plan.job
    if not job.command:
        return Outcome(SKIPPED, "No command was given.")
    if not start.starts_directly(job):
        return Outcome(SKIPPED, start.NOT_SHOWN)
    job = replace(job, directory=os.getcwd())
    pick = job.resuming.pick
    if pick and (pick.how == "unknown" or not pick.path or re.search(r"://|\$|\0", pick.path)):
        return Outcome(SKIPPED, "The command does not show which checkpoint the job loads.")
    near = _near(pick) if pick else []
    loaded = picked(job, saved_by(job, Checkpoints(tuple(near)))) if near else None
    if pick and pick.how == "path" and not os.path.lexists(_absolute(pick.path)):
        return Outcome(WARN, f"The job is to go on from {pick.path}, which does not exist.", [_instead(job, near)])
    if loaded and (outcome := _cannot_go_on(job, loaded, near)):
        return outcome
    if outcome := _loses_good_ones(job, loaded):
        return outcome
    if loaded:
        state = "is whole" if loaded.state == "whole" else "has no file that is cut short"
        return Outcome(OK, f"The job goes on from {_shown(loaded)}, which {state}.")
    if not job.output_folders and not pick:
        return Outcome(SKIPPED, "The command does not show where the job saves.")
    return Outcome(OK, "No checkpoint is in the job's way.")


def _near(pick: Pick) -> list[CheckpointOnDisk]:
    """These are the one that the job would load, and those beside it."""
    path = _absolute(pick.path)
    if pick.how != "path":
        return _judged(_paths_in(path))
    path = enclosing(path)
    named = list(paths_below(path, deepest=1)) if os.path.lexists(path) else []
    beside = _paths_in(os.path.dirname(path)) if named in ([], [path]) else []
    return _judged([*beside, *named[-_MOST_JUDGED:]])


def _paths_in(folder: str) -> list[str]:
    paths = sorted(paths_below(folder, deepest=1), key=lambda path: (step_of_checkpoint(path) or 0, path))
    return paths[-_MOST_JUDGED:]


def _judged(paths: list[str]) -> list[CheckpointOnDisk]:
    return sorted(filter(None, map(judge, set(paths))), key=lambda one: (one.step or 0, one.written))


def _cannot_go_on(job: JobConfig, loaded: CheckpointOnDisk, near: list[CheckpointOnDisk]) -> Outcome | None:
    subject = f"The job would load {_shown(loaded)}"
    earlier = [one for one in near[: near.index(loaded)] if _may_be_of_one_run(one, loaded)]
    if loaded.state in ("torn", "unreadable"):
        state = "is torn" if loaded.state == "torn" else "is not known to be whole"
        return Outcome(WARN, f"{subject}, which {state}: {loaded.problem}.", [_instead(job, earlier)])
    if loaded.state == "weights_only":
        return Outcome(WARN, f"{subject}, which has weights alone: {loaded.problem}.", [_instead(job, earlier)])
    if not loaded.world_size or not job.world_size or loaded.world_size in (job.world_size, job.data_parallel):
        return None
    ranks = words.plural(loaded.world_size, "rank")
    advice = "Or convert it: under ZeRO with `python -m deepspeed.checkpoint.ds_to_universal`, and set "
    fix = Fix(f"Start {ranks}", advice + "checkpoint.load_universal in the config.")
    return Outcome(WARN, f"{subject}, whose state is split among {ranks}, but it has {job.world_size}.", [fix])


def _may_be_of_one_run(one: CheckpointOnDisk, other: CheckpointOnDisk) -> bool:
    return not one.total_steps or not other.total_steps or one.total_steps == other.total_steps


def _instead(job: JobConfig, usable: list[CheckpointOnDisk]) -> Fix:
    found = Checkpoints(tuple(usable))
    if not found.last_whole:
        return Fix("Name a whole checkpoint, or start over in another folder", "No earlier one beside it is whole.")
    return _going_on(job, found.last_whole)


def _going_on(job: JobConfig, whole: CheckpointOnDisk) -> Fix:
    """The others in its folder count too, since the job may pick one of them by itself."""
    others = [one for one in _judged(_paths_in(os.path.dirname(whole.path))) if one.path != whole.path]
    unfit = tuple(one for one in others if one.state != "whole")
    found = resumption(job, saved_by(job, Checkpoints((whole, *unfit), tuple(set(others) - set(unfit)))))
    if isinstance(found, str):
        return job.resuming.edit or Fix(f"Make it go on from {_shown(whole)}", f"As it is, {found}.")
    return found.fix


def _loses_good_ones(job: JobConfig, loaded: CheckpointOnDisk | None) -> Outcome | None:
    resuming, folder = job.resuming, job.output_folder or next(iter(job.output_folders), None)
    if not folder or "\0" in folder or not (resuming.overwrites or resuming.keeps):
        return None
    good = [one for one in _judged(_paths_in(_absolute(folder))) if one.state in _GOOD]
    if loaded and os.path.dirname(loaded.path) == _absolute(folder):
        good = [one for one in good if (one.step or 0) > (loaded.step or 0)]
    elif resuming.pick and _absolute(resuming.pick.path) == _absolute(folder):
        return None  # it loads one of them, and which is not known
    if not good:
        return None
    origin = f"goes on from {_shown(loaded)}" if loaded else "shows no sign of going on from one"
    detail = f"{folder} holds good checkpoints up to {os.path.basename(good[-1].path)}, and the job {origin}. "
    detail += "Its saves may replace those of the same step"
    detail += f", and it deletes all but {resuming.keeps}." if resuming.keeps else "."
    whole = Checkpoints(tuple(good)).last_whole
    return Outcome(WARN, detail, [*([_going_on(job, whole)] if whole else []), _elsewhere(job, folder)])


def _elsewhere(job: JobConfig, folder: str) -> Fix:
    names = (f"{folder.rstrip('/')}-{number}" for number in range(2, 1000))
    free = next((name for name in names if not os.path.lexists(_absolute(name))), None)
    flag, fix = job.framework.output_flag, Fix("Save into another folder", "That leaves these as they are.")
    if not flag or not free or job.option(flag) != folder or os.path.basename(folder.rstrip("/")) in ("", ".", ".."):
        return fix
    return changed(fix, job, with_option(job, flag, free))


def _absolute(path: str | None) -> str:
    return os.path.abspath(os.path.expanduser(path or "."))


def _shown(checkpoint: CheckpointOnDisk) -> str:
    return checkpoint.path.removeprefix(f"{os.getcwd()}/")
