"""This module reads from the disk what a resumption depends on, and writes the files that it needs."""

import os
from contextlib import suppress

from dstui.fixes.resume import resumption
from dstui.fixes.saved import Saved
from dstui.job.command_lines import values_in
from dstui.job.config import JobConfig
from dstui.job.files import read_small
from dstui.job.resuming import LATEST
from dstui.records.checkpoints import Checkpoints, Resumption
from dstui.records.diagnosis import Fix
from dstui.session.fix_files import write_fix_files

_LONGEST_POINTER = 4096  # bytes


def saved_by(job: JobConfig, checkpoints: Checkpoints) -> Saved:
    if not checkpoints.own:
        return Saved(checkpoints)
    names = {LATEST, *job.framework.pointer_names}
    folders = {folder for one in checkpoints.own for folder in (one.path, os.path.dirname(one.path))}
    pointers = {}
    for path in sorted(f"{folder}/{name}" for folder in folders for name in names):
        with suppress(OSError):
            pointers[path] = read_small(path, _LONGEST_POINTER).lstrip("\ufeff").strip()
    directory = os.path.realpath(job.directory or ".")
    return Saved(checkpoints, directory, pointers, _links(job, directory), _second_names(checkpoints))


def _second_names(checkpoints: Checkpoints) -> dict[str, str]:
    """It returns the links that stand beside the checkpoints, each with the checkpoint that it leads to."""
    paths = {os.path.realpath(one.path): one.path for one in (*checkpoints.own, *checkpoints.others)}
    links: list[str] = []
    for folder in {os.path.dirname(one.path) for one in checkpoints.own}:
        with suppress(OSError), os.scandir(folder) as listing:
            links += [entry.path for entry in listing if entry.is_symlink()]
    return {link: paths[real] for link in links if (real := os.path.realpath(link)) in paths}


def _links(job: JobConfig, directory: str) -> dict[str, str]:
    pick = job.resuming.pick
    names = [*job.output_folders, *values_in(job.command.script if job.command else ()), pick and pick.path]
    paths = {os.path.normpath(os.path.join(directory, name)) for name in names if name and "\0" not in name}
    return {path: real for path in paths if (real := os.path.realpath(path)) != path}


def written_resumption(
    job: JobConfig, checkpoints: Checkpoints, with_fix: Fix | None, as_is: bool = False
) -> Resumption | str:
    found = resumption(job, saved_by(job, checkpoints), with_fix, as_is)
    if isinstance(found, str):
        return found
    if not found.fix.rerun:
        return "dstui has not recorded its command"
    problem = write_fix_files([found.fix])
    return f"the changed settings could not be written ({problem})" if problem else found
