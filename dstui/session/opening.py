"""This module finds the recording that a user's paths stand for."""

from collections.abc import Sequence
from pathlib import Path

from dstui.common.errors import InputError
from dstui.files import discovery
from dstui.rundir import run_directory
from dstui.rundir.jobs import JobFinder


def job_among(paths: Sequence[Path]) -> JobFinder | None:
    """It returns None where they are only logs, and raises InputError for those that cannot be used."""
    for path in paths:
        discovery.check_readable(path)
    runs = list({path.resolve(): path for path in paths if run_directory.is_run_directory(path)}.values())
    if not runs:
        finder = JobFinder(run_directory.runs_in(paths[0]) if len(paths) == 1 else [])
        return finder if finder.are_one_job() else None
    if not all(map(run_directory.is_run_directory, paths)):
        raise InputError(f"{runs[0]} is a run directory: give it alone, or with those of the job's other hosts")
    finder = JobFinder(runs)
    if len(runs) > 1 and not finder.are_one_job():
        raise InputError("these run directories are not those of one job's hosts: give one alone")
    return finder
