"""This module reads a job as it is once a fix has been made, so that a second fix can build on it."""

import shlex
from dataclasses import replace

from dstui.job.command import JobCommand, shell_line
from dstui.job.config import JobConfig
from dstui.job.documents import Document, read_document
from dstui.records.diagnosis import Fix


def job_after(job: JobConfig, fix: Fix) -> JobConfig | None:
    """It returns None if the fix's command does not show the job's launch."""
    if not fix.rerun or not job.command:
        return None
    argv = fix.rerun.argv
    command = _launch_in(argv, job.command, job.typed or ())
    if not command:
        return None
    after = replace(job, command=command, typed=argv if job.typed else job.typed)
    written = dict(fix.files)

    def document(path: str | None, old: Document | None) -> Document | None:
        return read_document(path, written[path]) if path and path in written else old

    after = replace(after, arguments=document(next(iter(job.framework.arguments_files(command)), None), job.arguments))
    path = after.launcher_value("--config_file")
    after = replace(after, accelerate=document(path, job.framework.accelerate_presets.get(path or "", job.accelerate)))
    path = after.config_path
    after = replace(after, config=document(path, job.framework.config_presets.get(path or "", job.config)))
    if after.config != job.config:  # what the log shows is of the old one
        after = replace(after, printed=None, stated={})
    return after


def _launch_in(argv: tuple[str, ...], old: JobCommand, typed: tuple[str, ...]) -> JobCommand | None:
    if old.written_in and typed:
        if argv[-1] == typed[-1] and (len(argv) != len(typed) or argv[-2:] == typed[-2:]) and _keeps(argv, typed):
            return old  # the fix stands before the wrapper
        argv = _edited_text(argv, old, typed)
    places = [index for index, word in enumerate(argv) if word == old.script[0]]
    if not places:
        return None
    index = places[-min(len(places), old.script.count(old.script[0]))]
    return replace(old, launcher=argv[:index], script=argv[index:])


def _keeps(argv: tuple[str, ...], typed: tuple[str, ...]) -> bool:
    """Only an assignment may have been replaced."""
    return all(word in argv or word.partition("=")[0].isidentifier() for word in typed)


def _edited_text(argv: tuple[str, ...], old: JobCommand, typed: tuple[str, ...]) -> tuple[str, ...]:
    """It returns the words that have taken the launch's place in the text of `sh -c`."""
    for before, after in zip(typed, argv, strict=False):
        start, found, end = before.partition(shell_line(old.argv))
        if found and after != before:
            return tuple(shlex.split(after.removeprefix(start).removesuffix(end)))
    return ()
