"""This module finds a checkpoint that a new start of a job could overwrite, and renames one that is in its way."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from dstui.checkpoints.search import traces_below
from dstui.common.clues import Saving
from dstui.common.errors import InputError, reason
from dstui.diagnose.launches.launch import Launch
from dstui.job.command_lines import values_in
from dstui.job.config import JobConfig
from dstui.job.frameworks import resumes_by_itself
from dstui.records.recording import Recording


def checkpoint_at_risk(job: JobConfig, launch: Launch, recording: Recording) -> str | None:
    """It returns one in the job's output folder, or one that this attempt wrote in any folder that the job uses."""
    if resumes_by_itself(job):
        return None
    cwd = (job.command and job.command.directory) or recording.started.cwd
    for folder in job.output_folders:
        if found := next(traces_below(os.path.join(cwd, folder)), None):
            return found.path
    if lines := launch.all(Saving):
        last = lines[-1]
        return last.path or f"of {last.at.file}:{last.at.line}"
    return _written_since(recording.started.time - 0.05, _used_folders(job, recording, cwd))


def set_aside(renames: Iterable[tuple[str, str]]) -> None:
    """It replaces nothing, and raises InputError. Another node may have done it already."""
    for old, new in renames:
        try:
            if not os.path.lexists(new):
                os.rename(old, new)
        except OSError as error:
            if os.path.lexists(old):
                raise InputError(f"it would pick the torn {old}, which cannot be renamed ({reason(error)})") from error


def _used_folders(job: JobConfig, recording: Recording, cwd: str) -> list[str]:
    named = values_in(job.command.script) if job.command else []
    named += re.findall(r"""['"](/[\w./-]{4,200})""", job.script.source)[:20]
    named += [log.found.path for log in recording.logs.values()]
    places = [os.path.join(cwd, name) for name in named]
    folders = [place if os.path.isdir(place) else os.path.dirname(place) for place in places]
    return list(dict.fromkeys([cwd, *folders]))


def _written_since(time: float, folders: list[str]) -> str | None:
    for folder in folders:
        for entry in traces_below(folder):
            with suppress(OSError):
                if entry.stat().st_mtime >= time:
                    return entry.path
    return None
