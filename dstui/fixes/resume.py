"""This fix makes a job go on from a checkpoint, alone or together with another fix."""

import posixpath
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from dstui.fixes.applied import job_after
from dstui.fixes.change import changed
from dstui.fixes.resume_wrapped import AS_IS, hands_on, how_to_say, is_wrapped, picks_by_itself, with_words_added
from dstui.fixes.saved import RefusalError, Saved, check_nothing_clears, checked_pick, name_of, picked, picked_by
from dstui.fixes.set_aside import torn_in_the_way, with_renames, without
from dstui.job import wrappers
from dstui.job.command import quoted
from dstui.job.config import JobConfig
from dstui.job.edits import with_option, without_option
from dstui.job.environment import with_assignments
from dstui.job.resuming import VARIABLE, Part, Pick, Way
from dstui.records.checkpoints import CheckpointOnDisk, Checkpoints, Resumption
from dstui.records.diagnosis import RESULT, Fix, Rerun, View

_VIEW = "view-"  # the start of a view's name in the fix folder


def resumption(job: JobConfig, saved: Saved, with_fix: Fix | None = None, as_is: bool = False) -> Resumption | str:
    """It returns the reason if the job cannot go on, as a clause. With `as_is` the user has said that it does."""
    with_fix = with_fix and (with_fix.alone or with_fix)
    try:
        found = _past_any_torn(job, saved, with_fix, as_is)
    except RefusalError as refusal:
        return str(refusal)
    return replace(found, fix=_joined(with_fix, found.fix, job)) if with_fix else found


def knows_how(job: JobConfig) -> bool:
    if says_how(job):
        return True
    way = job.resuming.way
    return way is not None and (not is_wrapped(job) or hands_on(job, way) or picks_by_itself(job))


def says_how(job: JobConfig) -> bool:
    """The user has said how the job resumes, by reading the variable. A word that only sets it does not count."""
    words = [word for word in job.typed or () if not word.startswith(f"{VARIABLE}=") or f"${VARIABLE}" in word]
    way = job.resuming.way
    # A script that has a flag for it may read the variable only to print it. It gets both.
    has_flag = bool(way and way.parts) and not is_wrapped(job)
    texts = [*job.wrappers.values(), "" if has_flag else job.script.source]
    return any(VARIABLE in word for word in words) or any(map(wrappers.reads_variable, texts))


def _past_any_torn(job: JobConfig, saved: Saved, with_fix: Fix | None, as_is: bool) -> Resumption:
    """A torn checkpoint is renamed only where the whole one cannot be named instead."""
    if says_how(job):
        return _resumption(job, saved, with_fix, is_told=True)
    pick = _pick_once_resumed(job)
    torn = torn_in_the_way(pick, saved)
    if not pick or not torn:
        return _resumption(job, saved, with_fix, as_is)
    if not as_is:
        with suppress(RefusalError):
            return _resumption(job, saved, with_fix, is_told=False)
    found = _resumption(job, without(saved, torn), with_fix, as_is)
    return replace(found, fix=with_renames(found.fix, torn, pick))


def _pick_once_resumed(job: JobConfig) -> Pick | None:
    """A script may search only when it gets a switch."""
    way = job.resuming.way
    if job.resuming.pick or not way or way.parts:
        return job.resuming.pick
    return _with_settings(job, dict(way.fixed)).resuming.pick


def _resumption(job: JobConfig, saved: Saved, with_fix: Fix | None, is_told: bool) -> Resumption:
    checkpoint = saved.checkpoints.last_usable if is_told else saved.checkpoints.last_whole
    if not checkpoint:
        raise RefusalError(_why_none(saved.checkpoints))
    if not job.whole:
        raise RefusalError("its command is not known")
    fixed = _fixed_job(job, with_fix) if with_fix else job
    _check_world_size(job, checkpoint)
    if is_told:
        return _as_told(job, fixed, checkpoint, saved)
    resuming = fixed.resuming
    if not resuming.way:
        raise RefusalError(resuming.why_not if resuming.edit else f"{resuming.why_not}: {how_to_say(fixed)}")
    return _by_way(job, fixed, resuming.way, checkpoint, saved)


def _why_none(checkpoints: Checkpoints) -> str:
    if not checkpoints.own:
        others = " (those in its folder are of another run)" if checkpoints.others else ""
        return f"it has saved no checkpoint{others}"
    last = checkpoints.own[-1]
    if last.state == "intact":
        return f"dstui cannot tell whether {name_of(last)} is whole: read {VARIABLE} in the job, or {AS_IS}"
    problem = "it holds weights alone" if last.state == "weights_only" else last.problem or f"it is {last.state}"
    return f"it has no whole checkpoint ({name_of(last)}: {problem})"


def _fixed_job(job: JobConfig, fix: Fix) -> JobConfig:
    if fix.rerun and fix.rerun.leaves_out and job.typed:
        raise RefusalError(f'the fix "{fix.title}" has to be made in {fix.rerun.leaves_out}, which builds the command')
    fixed = job_after(job, fix)
    if not fixed:
        raise RefusalError(f'dstui cannot join the fix "{fix.title}" with going on from a checkpoint')
    if fix.effect == RESULT and not fix.unattended:
        raise RefusalError(f'the fix "{fix.title}" changes what is trained')
    if (fixed.zero, fixed.precision) != (job.zero, job.precision):
        raise RefusalError(f'the fix "{fix.title}" changes the form in which the optimizer\'s state is saved')
    return fixed


def _check_world_size(job: JobConfig, checkpoint: CheckpointOnDisk) -> None:
    saved_by = checkpoint.world_size
    if saved_by and job.world_size and saved_by not in (job.world_size, job.data_parallel):
        raise RefusalError(
            f"{name_of(checkpoint)} was saved by {saved_by} ranks and the job has {job.world_size}: start {saved_by}, "
            "or for DeepSpeed convert it with `python -m deepspeed.checkpoint.ds_to_universal`"
        )


def _changes_batch(job: JobConfig, fixed: JobConfig) -> bool:
    budgets = job.framework.token_budget_flags
    return fixed.micro_batch != job.micro_batch or any(fixed.given(flag) != job.given(flag) for flag in budgets)


def _batch_view(job: JobConfig, fixed: JobConfig, way: Way | None, checkpoint: CheckpointOnDisk) -> View | None:
    """It returns a view if the checkpoint would bring back an earlier micro batch."""
    is_smaller = _changes_batch(job, fixed)
    if is_smaller and not (way and way.keeps_place):
        raise RefusalError("its place in the data under another micro batch is not known")
    pick = job.resuming.pick
    ran_from_view = bool(pick and f"/fixes/{_VIEW}" in (pick.path or ""))
    if not way or not way.restores_batch or checkpoint.micro_batch == fixed.micro_batch:
        return None
    if not is_smaller and not ran_from_view:
        return None
    # One process with several GPUs saves the sum of their batches.
    is_for_one_gpu = ran_from_view or checkpoint.micro_batch == job.micro_batch or (job.world_size or 1) > 1
    if not fixed.micro_batch or not is_for_one_gpu:
        raise RefusalError(f"{name_of(checkpoint)} would bring back the larger batch")
    return _view(job, checkpoint, checkpoint.path, *way.restores_batch, fixed.micro_batch)


def _view(
    job: JobConfig, checkpoint: CheckpointOnDisk, source: str, file: str, key: str | None, value: int | str
) -> View:
    if not job.fix_folder:
        raise RefusalError(f"it needs a corrected {file}, and dstui has no folder to write one")
    mark = zlib.crc32(f"{checkpoint.path} {checkpoint.written} {value}".encode(errors="replace"))
    return View(f"{job.fix_folder}/{_VIEW}{mark:08x}/{posixpath.basename(source)}", source, file, key, value)


def _fix(checkpoint: CheckpointOnDisk, view: View | None) -> Fix:
    at = "" if checkpoint.step is None else f" at step {checkpoint.step}"
    detail = f"It goes on{at} from {checkpoint.path}."
    if view:
        detail += f" It loads that through a folder of links with a corrected {view.file}."
    return Fix(f"Resume from {name_of(checkpoint)}", detail, views=(view,) if view else ())


def _as_told(job: JobConfig, fixed: JobConfig, checkpoint: CheckpointOnDisk, saved: Saved) -> Resumption:
    assert fixed.whole
    way = job.resuming.way
    if _changes_batch(job, fixed) and way and way.restores_batch:
        raise RefusalError(f"{name_of(checkpoint)} would bring back the larger batch")
    _batch_view(job, fixed, way and replace(way, restores_batch=None), checkpoint)
    check_nothing_clears(fixed, checkpoint, saved)
    argv = fixed.whole.argv
    if any(word.startswith(f"{VARIABLE}=") for word in argv):  # an earlier path would override the new one
        argv = with_assignments(argv, {VARIABLE: checkpoint.path})
    assignment = f"{VARIABLE}={quoted(checkpoint.path)}"
    whole = replace(fixed.whole, launcher=(), script=argv)
    fix = replace(_fix(checkpoint, None), command=whole.line(assignment), diff=(f"+ {assignment}",))
    counts_on = way.counts_on if way else job.resuming.counts_on
    return Resumption(checkpoint, replace(fix, rerun=_as_typed(fixed, argv)), "likely", counts_on)


def _as_typed(job: JobConfig, argv: tuple[str, ...]) -> Rerun | None:
    assert job.whole
    return None if job.typed is None else Rerun(argv, job.whole.directory, job.whole.written_in)


def _by_way(job: JobConfig, fixed: JobConfig, way: Way, checkpoint: CheckpointOnDisk, saved: Saved) -> Resumption:
    view = _batch_view(job, fixed, way, checkpoint)
    settings = _settings(way, checkpoint, saved, view)
    is_by_itself = is_wrapped(fixed) and not hands_on(fixed, way)
    resumed = fixed if is_by_itself else _with_settings(fixed, settings)
    if is_by_itself:
        _check_goes_on_by_itself(fixed, checkpoint, saved, view)
    pick = resumed.resuming.pick
    if pick and pick.how == "pointer" and way.only_reads_folder and picked_by(pick, checkpoint, saved) != checkpoint:
        is_step = pick.pointer.endswith(".txt")
        named = (checkpoint.step or 0) if is_step else name_of(checkpoint)
        view = _view(job, checkpoint, posixpath.dirname(checkpoint.path), pick.pointer, None, named)
        settings = _settings(way, checkpoint, saved, view)
        resumed = _with_settings(fixed, settings)
    elif view and not (pick and pick.path == view.folder):
        raise RefusalError(
            f"{name_of(checkpoint)} would bring back the larger batch, and the script picks it by itself"
        )
    elif not view:
        checkpoint = checked_pick(pick, checkpoint, saved)
    check_nothing_clears(resumed, checkpoint, saved)
    fix = _with_command(_fix(checkpoint, view), fixed, resumed, way, settings)
    return Resumption(checkpoint, fix, way.assurance, way.counts_on)


def _settings(way: Way, checkpoint: CheckpointOnDisk, saved: Saved, view: View | None) -> dict[str, object]:
    path = checkpoint.path
    holds_pointer = any(posixpath.dirname(pointer) == path for pointer in saved.pointers)
    folder = path if holds_pointer else posixpath.dirname(path)
    name = next((text for pointer, text in saved.pointers.items() if posixpath.dirname(pointer) == path), None)
    values: dict[Part, object] = {
        "path": view.folder if view else path,
        "folder": view.folder if view else folder,
        "name": name or name_of(checkpoint),
        "step": checkpoint.step,
    }
    if any(values[part] is None for _, part in way.parts):
        raise RefusalError(f"the step of {name_of(checkpoint)} is not known")
    return {flag: values[part] for flag, part in way.parts} | dict(way.fixed)


def _with_settings(job: JobConfig, settings: Mapping[str, object]) -> JobConfig:
    for flag, value in settings.items():
        if value is None:
            job = without_option(job, flag, 0)
        elif job.given(flag) != str(value):
            job = with_option(job, flag, value)
    if job.command and job.command.doubt:
        raise RefusalError(job.command.doubt)
    return job


def _check_goes_on_by_itself(job: JobConfig, checkpoint: CheckpointOnDisk, saved: Saved, view: View | None) -> None:
    assert job.command
    if view or not picks_by_itself(job) or picked(job, saved) != checkpoint:
        raise RefusalError(f"{job.command.written_in} builds the command: {how_to_say(job)}")


def _with_command(fix: Fix, job: JobConfig, resumed: JobConfig, way: Way, settings: Mapping[str, object]) -> Fix:
    assert job.whole
    if not is_wrapped(job):
        edited = changed(fix, job, resumed)
        if not edited.command:
            raise RefusalError(edited.doubt or "it needs a changed copy of its settings, which dstui cannot write")
        return edited
    return with_words_added(fix, job.whole.argv, way, settings if resumed is not job else {})


def _joined(first: Fix, resume: Fix, job: JobConfig) -> Fix:
    title = f"{first.title}, and {resume.title[0].lower()}{resume.title[1:]}"
    return replace(
        first,
        title=title,
        detail=f"{first.detail} {resume.detail}".strip(),
        command=resume.command,
        rerun=resume.rerun,
        diff=_joined_diff(first, resume, job),
        files=first.files + resume.files,
        views=resume.views,
        renames=resume.renames,
        alone=first,
    )


def _joined_diff(first: Fix, resume: Fix, job: JobConfig) -> tuple[str, ...]:
    """The lines of the command come first, and then each file's under the name that the user knows."""
    copies = {f"@ {path}" for path, _ in first.files}
    sections: dict[str, list[str]] = {"": []}
    for diff in (first.diff, resume.diff):
        heading = ""
        for line in diff:
            if line.startswith("@ "):
                heading = f"@ {job.arguments.name}" if job.arguments and line in copies else line
                sections.setdefault(heading, [heading])
            else:
                sections[heading].append(line)
    return tuple(line for lines in sections.values() for line in lines)
