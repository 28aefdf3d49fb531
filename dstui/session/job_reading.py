"""This module reads the JobConfig behind a launch: from its command, its files and what its log states."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from dstui.common.clues import Error, PrintedConfig, Stated
from dstui.common.errors import InputError
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.launches.commands import command_of
from dstui.diagnose.launches.launch import Launch
from dstui.job.command import JobCommand
from dstui.job.config import JobConfig
from dstui.job.documents import Document, read_document
from dstui.job.files import ANYWHERE, COPIES, NEAR, Files
from dstui.job.installed import Installation, installation_of
from dstui.job.reading import read_config, versions_in, wrappers_of
from dstui.job.traced import traced_in
from dstui.logs.versions import printed_versions
from dstui.records.recording import Recording

_MOST_TRACEBACKS = 50  # whose paths may show the framework


def read_job(launch: Launch, host: HostEvidence, log_folders: Sequence[str], fix_folder: str | None) -> JobConfig:
    """Without a recording, the job's files are looked for in `log_folders`."""
    recording, stated = host.recording, _stated(launch)
    command = command_of(launch, recording, host.runner)
    paths = [frame.path for error in launch.all(Error)[:_MOST_TRACEBACKS] for frame in error.frames]
    job = JobConfig(
        command,
        typed=(recording.started.command or ()) if recording else None,
        printed=_printed_config(launch),
        stated=stated,
        traced=traced_in(frame for error in launch.all(Error)[:_MOST_TRACEBACKS] for frame in error.frames),
        world_size=launch.world_size or stated.get("world_size"),
        local_size=launch.local_size,
        variables=recording.context.variables if recording else os.environ,
        fix_folder=fix_folder,
        versions=_versions(launch, recording, paths),
    )
    files = _recorded_files(launch, command, recording) if recording else Files(log_folders, reach=NEAR)
    if recording:  # a wrapper may change the folder
        job = replace(job, wrappers=wrappers_of(job, replace(files, folders=[recording.started.cwd, *files.folders])))
    return read_config(job, files, paths, launch.stamps[0].date() if launch.stamps else None)


def _versions(launch: Launch, recording: Recording | None, traceback_paths: Sequence[str]) -> dict[str, str]:
    """A recording may lack them: it is of an earlier release, or the job's Python could not be found in time."""
    if recording and recording.versions:
        return recording.versions
    on_disk = versions_in(_installation(launch, traceback_paths)) if recording and recording.trusted else {}
    return on_disk | printed_versions(launch.logs)


def _installation(launch: Launch, traceback_paths: Sequence[str]) -> Installation | None:
    """The job's PATH is not recorded, so only a Python's whole path counts. Else a traceback shows the packages."""
    for process in (*launch.ranks[:1], *launch.launchers[:1], launch.solo):
        argv = process.seen.argv if process else ()
        if argv and os.path.isabs(argv[0]) and (found := installation_of(argv[:1], os.environ)):
            return found
    folders = [site[0] for path in traceback_paths if (site := re.match(r"/.*/(?:site|dist)-packages(?=/)", path))]
    return Installation("", tuple(dict.fromkeys(folders))) if folders else None


def _stated(launch: Launch) -> dict[str, int]:
    stated: dict[str, int] = {}
    for line in launch.all(Stated):
        stated = line.values | stated  # of several models, the first is the one in training
    return stated


def _printed_config(launch: Launch) -> Document | None:
    blocks = launch.all(PrintedConfig)
    try:
        return read_document("", blocks[0].text) if blocks else None
    except InputError:
        return None


def _recorded_files(launch: Launch, command: JobCommand | None, recording: Recording) -> Files:
    folder = launch.ranks[0].seen.cwd if launch.ranks else None
    if not folder and command:
        folder = command.directory
    return Files([folder or recording.started.cwd], recording.copies, ANYWHERE if recording.trusted else COPIES)
