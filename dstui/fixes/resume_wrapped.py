"""This module resumes a job whose command a shell script builds."""

import posixpath
import shlex
from collections.abc import Mapping
from dataclasses import replace

from dstui.fixes.change import changed
from dstui.job import wrappers
from dstui.job.command import shell_line
from dstui.job.config import JobConfig
from dstui.job.resuming import VARIABLE, Resuming, Way
from dstui.records.diagnosis import Fix, Rerun

AS_IS = "give --resume-as-is if the same command goes on by itself"


def is_wrapped(job: JobConfig) -> bool:
    """A command that stands word for word in the text of `sh -c` can be edited there."""
    command = job.command
    if not job.typed or not command or not command.written_in:
        return False
    rerun = changed(Fix("", ""), job, job).rerun
    return bool(rerun and rerun.leaves_out)


def hands_on(job: JobConfig, way: Way) -> bool:
    assert job.command
    name = job.command.written_in or ""
    is_typed = any(posixpath.basename(word) == posixpath.basename(name) for word in job.typed or ())
    has_words = way.override_form and (way.parts or way.fixed) and all(value is not None for _, value in way.fixed)
    if not is_typed or not has_words:
        return False
    return wrappers.hands_on_arguments(job.wrappers.get(name, ""), job.command.program)


def picks_by_itself(job: JobConfig) -> bool:
    pick = job.resuming.pick
    has_new_folder = any(wrappers.makes_new_names(text, job.output_folder or "") for text in job.wrappers.values())
    return pick is not None and pick.how in ("newest", "pointer") and not has_new_folder


def how_to_say(job: JobConfig) -> str:
    words = _words_for_wrapper(job.resuming)
    return f"add `{words}` to the launch there, or {AS_IS}" if words else f"read {VARIABLE} in the job, or {AS_IS}"


def _words_for_wrapper(resuming: Resuming) -> str | None:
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


def with_words_added(fix: Fix, typed: tuple[str, ...], way: Way, settings: Mapping[str, object]) -> Fix:
    diff = []
    for flag, value in settings.items():
        words = shlex.split(_override(way, flag, value if value is True else shlex.quote(str(value))))
        typed = _with_last_words(typed, words)
        diff.append(f"+ {shell_line(words)}")
    return replace(fix, command=shell_line(typed), rerun=Rerun(typed), diff=tuple(diff))


def _with_last_words(argv: tuple[str, ...], words: list[str]) -> tuple[str, ...]:
    """The words take the place of the same setting from an earlier attempt."""
    key = words[0].partition("=")[0]
    for index, word in enumerate(argv):
        if word.partition("=")[0] == key:
            return *argv[:index], *words, *argv[index + (1 if "=" in word else len(words)) :]
    return *argv, *words
