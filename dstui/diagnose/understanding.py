"""The Job behind a launch: from its command, its recorded files and what its log states."""

import os
from contextlib import suppress

from dstui.common.clues import Error, PrintedConfig, Stated
from dstui.common.errors import InputError
from dstui.diagnose.commands import command_of
from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.launch import Launch
from dstui.job.config import JobConfig
from dstui.job.documents import read_document
from dstui.job.files import ANYWHERE, COPIES, NEAR, Files
from dstui.job.reading import read_config


def job_of(launch: Launch, state: HostEvidence) -> JobConfig:
    recording, command = state.recording, command_of(launch, state.recording, state.runner)
    stated: dict[str, int] = {}
    for line in launch.all(Stated):
        stated = line.values | stated  # of several models, the first is the one in training
    printed = None
    for block in launch.all(PrintedConfig)[:1]:
        with suppress(InputError):
            printed = read_document("", block.text)
    files = Files(state.folders, reach=NEAR)
    if recording:
        folder = next((rank.seen.cwd for rank in launch.ranks), None) or (command and command.directory)
        files = Files([folder or recording.started.cwd], recording.copies, ANYWHERE if recording.trusted else COPIES)
    job = JobConfig(
        command,
        typed=(recording.started.command or ()) if recording else None,
        printed=printed,
        stated=stated,
        world_size=launch.world_size or stated.get("world_size"),
        local_size=launch.local_size,
        variables=recording.context.variables if recording else os.environ,
        fix_folder=state.fix_folder,
    )
    paths = [frame.path for error in launch.all(Error)[:50] for frame in error.frames]
    return read_config(job, files, paths, launch.stamps[0].date() if launch.stamps else None)
