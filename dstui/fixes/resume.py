"""This fix makes a job go on from a checkpoint, alone or together with another fix."""

import posixpath
import shlex
import zlib
from collections.abc import Mapping
from dataclasses import field, replace
from fnmatch import fnmatchcase

from dstui.common.frozen import frozen
from dstui.fixes.applied import job_after
from dstui.fixes.change import changed
from dstui.job import wrappers
from dstui.job.command import JobCommand, quoted, shell_line
from dstui.job.config import JobConfig
from dstui.job.edits import with_option, without_option
from dstui.job.environment import with_assignments
from dstui.job.resuming import VARIABLE, Part, Pick, Resuming, Way
from dstui.job.script_loads import cleared_by_script
from dstui.records.checkpoints import CheckpointOnDisk, Checkpoints, Resumption
from dstui.records.diagnosis import RESULT, Fix, Rerun, View

_VIEW = "view-"  # the start of a view's name in the fix folder
_AS_IS = "give --resume-as-is if the same command goes on by itself"


class _RefusalError(Exception):
    """The message is a clause that says why the job cannot go on."""


@frozen
class Saved:
    """This is what a job has left on the disk."""

    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    directory: str = "/"  # where the job's relative paths start
    pointers: Mapping[str, str] = field(default_factory=dict)  # the texts of files such as `latest`, by their paths

    def absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.directory, path))


def resumption(job: JobConfig, saved: Saved, with_fix: Fix | None = None) -> Resumption | str:
    """It returns the reason if the job cannot go on, as a clause."""
    with_fix = with_fix and (with_fix.alone or with_fix)
    try:
        found = _resumption(job, saved, with_fix)
    except _RefusalError as refusal:
        return str(refusal)
    return replace(found, fix=_joined(with_fix, found.fix)) if with_fix else found


def knows_how(job: JobConfig) -> bool:
    if not job.command:
        return says_how(job)
    way = job.resuming.way
    if says_how(job) or not way:
        return says_how(job)
    return not _is_wrapped(job) or not (way.parts or way.fixed) or _hands_on(job, way)


def says_how(job: JobConfig) -> bool:
    """The user has said how the job resumes, by reading the variable. A word that only sets it does not count."""
    words = [word for word in job.typed or () if not word.startswith(f"{VARIABLE}=") or f"${VARIABLE}" in word]
    texts = [*job.wrappers.values(), job.script.source]
    return any(VARIABLE in word for word in words) or any(map(wrappers.reads_variable, texts))


def picked(job: JobConfig, saved: Saved) -> CheckpointOnDisk | None:
    """It returns the checkpoint that the command loads as it is, if that is known."""
    pick, own = job.resuming.pick, saved.checkpoints.own
    return _picked(pick, own[-1], saved) if pick and own and pick.how != "unknown" else None


def _resumption(job: JobConfig, saved: Saved, with_fix: Fix | None) -> Resumption:
    is_told = says_how(job)
    checkpoint = saved.checkpoints.last_usable if is_told else saved.checkpoints.last_whole
    if not checkpoint:
        raise _RefusalError(_why_none(saved.checkpoints))
    if not job.whole:
        raise _RefusalError("its command is not known")
    fixed = _fixed_job(job, with_fix) if with_fix else job
    _check_world_size(job, checkpoint)
    if is_told:
        return _as_told(job, fixed, checkpoint, saved)
    resuming = fixed.resuming
    if not resuming.way:
        raise _RefusalError(resuming.why_not if resuming.edit else f"{resuming.why_not}: {_how_to_say(fixed)}")
    return _by_way(job, fixed, resuming.way, checkpoint, saved)


def _why_none(checkpoints: Checkpoints) -> str:
    if not checkpoints.own:
        others = " (those in its folder are of another run)" if checkpoints.others else ""
        return f"it has saved no checkpoint{others}"
    last = checkpoints.own[-1]
    if last.state == "intact":
        return f"dstui cannot tell whether {_name(last)} is whole: read {VARIABLE} in the job, or {_AS_IS}"
    problem = "it holds weights alone" if last.state == "weights_only" else last.problem or f"it is {last.state}"
    return f"it has no whole checkpoint ({_name(last)}: {problem})"


def _name(checkpoint: CheckpointOnDisk) -> str:
    return posixpath.basename(checkpoint.path)


def _fixed_job(job: JobConfig, fix: Fix) -> JobConfig:
    if fix.rerun and fix.rerun.leaves_out and job.typed:
        raise _RefusalError(f'the fix "{fix.title}" has to be made in {fix.rerun.leaves_out}, which builds the command')
    fixed = job_after(job, fix)
    if not fixed:
        raise _RefusalError(f'dstui cannot join the fix "{fix.title}" with going on from a checkpoint')
    if fix.effect == RESULT and not fix.unattended:
        raise _RefusalError(f'the fix "{fix.title}" changes what is trained')
    if (fixed.zero, fixed.precision) != (job.zero, job.precision):
        raise _RefusalError(f'the fix "{fix.title}" changes the form in which the optimizer\'s state is saved')
    return fixed


def _check_world_size(job: JobConfig, checkpoint: CheckpointOnDisk) -> None:
    saved_by = checkpoint.world_size
    if saved_by and job.world_size and saved_by not in (job.world_size, job.data_parallel):
        raise _RefusalError(
            f"{_name(checkpoint)} was saved by {saved_by} ranks and the job has {job.world_size}: start {saved_by}, "
            "or for DeepSpeed convert it with `python -m deepspeed.checkpoint.ds_to_universal`"
        )


def _check_nothing_clears(job: JobConfig, checkpoint: CheckpointOnDisk, saved: Saved) -> None:
    variables = {**job.variables, VARIABLE: checkpoint.path}
    program = job.command.program if job.command else ""
    found = list(cleared_by_script(replace(job, variables=variables)))
    texts = {word: "the command" for word in job.typed or () if "rm " in word}
    for text, name in (texts | {text: name for name, text in job.wrappers.items()}).items():
        found += [(glob, f"`{line}` in {name}") for glob, line in wrappers.removed_in(text, variables, program)]
    parts = checkpoint.path.split("/")
    places = ["/".join(parts[:length]) for length in range(2, len(parts) + 1)]
    for glob, where in found:
        patterns = [saved.absolute(glob), *([glob.rstrip("/")] if glob.startswith("*/") else [])]
        if any(fnmatchcase(place, pattern) for place in places for pattern in patterns):
            raise _RefusalError(f"{where} would delete {_name(checkpoint)}: skip that when {VARIABLE} is set")


def _changes_batch(job: JobConfig, fixed: JobConfig) -> bool:
    budgets = job.framework.token_budget_flags
    return fixed.micro_batch != job.micro_batch or any(fixed.given(flag) != job.given(flag) for flag in budgets)


def _batch_view(job: JobConfig, fixed: JobConfig, way: Way | None, checkpoint: CheckpointOnDisk) -> View | None:
    """It returns a view if the checkpoint would bring back an earlier micro batch."""
    is_smaller = _changes_batch(job, fixed)
    if is_smaller and not (way and way.keeps_place):
        raise _RefusalError("its place in the data under another micro batch is not known")
    pick = job.resuming.pick
    ran_from_view = bool(pick and f"/fixes/{_VIEW}" in (pick.path or "")) or _VIEW in (job.variable(VARIABLE) or "")
    if not way or not way.restores_batch or checkpoint.micro_batch == fixed.micro_batch:
        return None
    if not is_smaller and not ran_from_view:
        return None
    # One process with several GPUs saves the sum of their batches.
    is_for_one_gpu = ran_from_view or checkpoint.micro_batch == job.micro_batch or (job.world_size or 1) > 1
    if not fixed.micro_batch or not is_for_one_gpu:
        raise _RefusalError(f"{_name(checkpoint)} would bring back the larger batch")
    return _view(job, checkpoint, checkpoint.path, *way.restores_batch, fixed.micro_batch)


def _view(
    job: JobConfig, checkpoint: CheckpointOnDisk, source: str, file: str, key: str | None, value: int | str
) -> View:
    if not job.fix_folder:
        raise _RefusalError(f"it needs a corrected {file}, and dstui has no folder to write one")
    mark = zlib.crc32(f"{checkpoint.path} {checkpoint.written} {value}".encode(errors="replace"))
    return View(f"{job.fix_folder}/{_VIEW}{mark:08x}/{posixpath.basename(source)}", source, file, key, value)


def _fix(checkpoint: CheckpointOnDisk, view: View | None) -> Fix:
    at = "" if checkpoint.step is None else f" at step {checkpoint.step}"
    detail = f"It goes on{at} from {checkpoint.path}."
    if view:
        detail += f" It loads that through a folder of links with a corrected {view.file}."
    return Fix(f"Resume from {_name(checkpoint)}", detail, views=(view,) if view else ())


def _as_told(job: JobConfig, fixed: JobConfig, checkpoint: CheckpointOnDisk, saved: Saved) -> Resumption:
    assert fixed.whole
    way = job.resuming.way
    if _changes_batch(job, fixed) and way and way.restores_batch:
        raise _RefusalError(f"{_name(checkpoint)} would bring back the larger batch")
    _batch_view(job, fixed, way and replace(way, restores_batch=None), checkpoint)
    _check_nothing_clears(fixed, checkpoint, saved)
    argv = fixed.whole.argv
    if any(word.startswith(f"{VARIABLE}=") for word in argv):  # an earlier path would override the new one
        argv = with_assignments(argv, {VARIABLE: checkpoint.path})
    assignment = f"{VARIABLE}={quoted(checkpoint.path)}"
    whole = replace(fixed.whole, launcher=(), script=argv)
    fix = replace(_fix(checkpoint, None), command=whole.line(assignment), diff=(f"+ {assignment}",))
    return Resumption(checkpoint, replace(fix, rerun=_as_typed(fixed, argv)), "likely", bool(way and way.counts_on))


def _as_typed(job: JobConfig, argv: tuple[str, ...]) -> Rerun | None:
    assert job.whole
    return None if job.typed is None else Rerun(argv, job.whole.directory, job.whole.written_in)


def _by_way(job: JobConfig, fixed: JobConfig, way: Way, checkpoint: CheckpointOnDisk, saved: Saved) -> Resumption:
    view = _batch_view(job, fixed, way, checkpoint)
    settings = _settings(way, checkpoint, saved, view)
    is_by_itself = _is_wrapped(fixed) and not _hands_on(fixed, way)
    resumed = fixed if is_by_itself else _with_settings(fixed, settings)
    if is_by_itself:
        _check_goes_on_by_itself(fixed, checkpoint, saved, view)
    pick = resumed.resuming.pick
    if pick and pick.how == "pointer" and way.only_reads_folder and _picked(pick, checkpoint, saved) != checkpoint:
        is_step = pick.pointer.endswith(".txt")
        named = (checkpoint.step or 0) if is_step else _name(checkpoint)
        view = _view(job, checkpoint, posixpath.dirname(checkpoint.path), pick.pointer, None, named)
        settings = _settings(way, checkpoint, saved, view)
        resumed = _with_settings(fixed, settings)
    elif view and not (pick and pick.path == view.folder):
        raise _RefusalError(f"{_name(checkpoint)} would bring back the larger batch, and the script picks it by itself")
    elif not view:
        checkpoint = _checked_pick(pick, checkpoint, saved)
    _check_nothing_clears(resumed, checkpoint, saved)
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
        "name": name or _name(checkpoint),
        "step": checkpoint.step,
    }
    if any(values[part] is None for _, part in way.parts):
        raise _RefusalError(f"the step of {_name(checkpoint)} is not known")
    return {flag: values[part] for flag, part in way.parts} | dict(way.fixed)


def _with_settings(job: JobConfig, settings: Mapping[str, object]) -> JobConfig:
    for flag, value in settings.items():
        if value is None:
            job = without_option(job, flag, 0)
        elif job.given(flag) != str(value):
            job = with_option(job, flag, value)
    if job.command and job.command.doubt:
        raise _RefusalError(job.command.doubt)
    return job


def _picked(pick: Pick, wanted: CheckpointOnDisk, saved: Saved) -> CheckpointOnDisk | None:
    """It returns the checkpoint that the job would load. An unknown folder is taken for that of the wanted one."""
    known = (*saved.checkpoints.own, *saved.checkpoints.others)
    path = saved.absolute(pick.path) if pick.path else posixpath.dirname(wanted.path)
    if pick.how == "path":
        return next((one for one in known if one.path in (path, posixpath.dirname(path))), None)
    inside = [one for one in known if posixpath.dirname(one.path) == path]
    if pick.how == "newest":
        matching = [one for one in inside if fnmatchcase(_name(one), pick.names)]
        return max(matching, key=lambda one: (one.step or 0, one.written), default=None)
    text = saved.pointers.get(f"{path}/{pick.pointer}")
    named = [one for one in inside if text in (_name(one), one.path, str(one.step))]
    return next(iter(named or [one for one in known if text and one.path == path]), None)


def _checked_pick(pick: Pick | None, wanted: CheckpointOnDisk, saved: Saved) -> CheckpointOnDisk:
    """A job that picks by itself may take an earlier whole one."""
    if pick and pick.how == "unknown":
        return wanted
    found = _picked(pick, wanted, saved) if pick else None
    if not pick or not found:
        raise _RefusalError(f"the job would not find {_name(wanted)} by itself, and takes no path to it")
    how = f"its file `{pick.pointer}` names" if pick.how == "pointer" else "it would pick"
    if found not in saved.checkpoints.own:
        raise _RefusalError(f"{how} {found.path}, which is another run's: move that away")
    if found.state != "whole":
        cure = f"write {_name(wanted)} into that file" if pick.how == "pointer" else "move that away"
        raise _RefusalError(f"{how} {found.path}, which is not whole: {cure}, and it goes on from {_name(wanted)}")
    return found


def _is_wrapped(job: JobConfig) -> bool:
    """A command that stands word for word in the text of `sh -c` can be edited there."""
    command = job.command
    if not job.typed or not command or not command.written_in:
        return False
    rerun = changed(Fix("", ""), job, job).rerun
    return bool(rerun and rerun.leaves_out)


def _hands_on(job: JobConfig, way: Way) -> bool:
    assert job.command
    name = job.command.written_in or ""
    is_typed = any(posixpath.basename(word) == posixpath.basename(name) for word in job.typed or ())
    if not is_typed or not way.override_form or any(value is None for _, value in way.fixed):
        return False
    return wrappers.hands_on_arguments(job.wrappers.get(name, ""), job.command.program)


def _check_goes_on_by_itself(job: JobConfig, checkpoint: CheckpointOnDisk, saved: Saved, view: View | None) -> None:
    assert job.command
    pick = job.resuming.pick
    is_sure = not view and pick and pick.how in ("newest", "pointer") and _picked(pick, checkpoint, saved) == checkpoint
    if not is_sure or any(wrappers.makes_new_names(text, job.output_folder or "") for text in job.wrappers.values()):
        raise _RefusalError(f"{job.command.written_in} builds the command: {_how_to_say(job)}")


def _how_to_say(job: JobConfig) -> str:
    words = words_for_wrapper(job.resuming)
    return f"add `{words}` to the launch there, or {_AS_IS}" if words else f"read {VARIABLE} in the job, or {_AS_IS}"


def words_for_wrapper(resuming: Resuming) -> str | None:
    """These words at the end of a launch in a shell script make it resume when dstui asks for that."""
    way = resuming.way
    if not way or not way.override_form or any(part == "step" for _, part in way.parts):
        return None
    forms = {"path": f'"${VARIABLE}"', "folder": f'"${{{VARIABLE}%/*}}"', "name": f'"${{{VARIABLE}##*/}}"'}
    settings = {flag: forms[part] for flag, part in way.parts} | dict(way.fixed)
    words = [_override(way, flag, value) for flag, value in settings.items() if value is not None]
    return f"${{{VARIABLE}:+{' '.join(words)}}}" if words else None


def _override(way: Way, flag: str, value: object) -> str:
    assert way.override_form
    if value is True and "{flag}" in way.override_form:
        return flag
    return way.override_form.format(flag=flag, key=flag.lstrip("-"), value=value)


def _with_command(fix: Fix, job: JobConfig, resumed: JobConfig, way: Way, settings: Mapping[str, object]) -> Fix:
    assert job.whole
    if not _is_wrapped(job):
        edited = changed(fix, job, resumed)
        if not edited.command:
            raise _RefusalError(edited.doubt or "it needs a changed copy of its settings, which dstui cannot write")
        return edited
    whole, diff = job.whole, []
    for flag, value in settings.items() if resumed is not job else ():
        words = shlex.split(_override(way, flag, value if value is True else shlex.quote(str(value))))
        whole = JobCommand((), _with_last_words(whole.argv, words))
        diff.append(f"+ {shell_line(words)}")
    return replace(fix, command=whole.line(), rerun=Rerun(whole.argv), diff=tuple(diff))


def _with_last_words(argv: tuple[str, ...], words: list[str]) -> tuple[str, ...]:
    """The words take the place of the same setting from an earlier attempt."""
    key = words[0].partition("=")[0]
    for index, word in enumerate(argv):
        if word.partition("=")[0] == key:
            return *argv[:index], *words, *argv[index + (1 if "=" in word else len(words)) :]
    return *argv, *words


def _joined(first: Fix, resume: Fix) -> Fix:
    title = f"{first.title}, and {resume.title[0].lower()}{resume.title[1:]}"
    return replace(
        first,
        title=title,
        detail=f"{first.detail} {resume.detail}".strip(),
        command=resume.command,
        rerun=resume.rerun,
        diff=first.diff + resume.diff,
        files=first.files + resume.files,
        views=resume.views,
        alone=first,
    )
