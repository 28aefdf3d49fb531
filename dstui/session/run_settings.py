"""This module gathers a launch's settings, with the variables, GPUs and versions that were recorded for it."""

import os
import re
from contextlib import suppress
from dataclasses import replace

from dstui.diagnose.evidence import HostEvidence
from dstui.diagnose.launches.launch import Launch
from dstui.job.config import JobConfig
from dstui.job.launchers import launcher_of
from dstui.job.setting_values import exactly, value_of
from dstui.job.settings import Section, Settings, Source, path_of, settings_of
from dstui.logs.versions import printed_versions
from dstui.records.recording import Recording

# A scheduler or a launcher sets these anew for each run, or the layout says the same.
_OF_ONE_RUN = r"(?:MASTER|SLURM)_\w+|NODE_RANK|NNODES|NPROC_PER_NODE|CUDA_VISIBLE_DEVICES|\w+_(?:ID|PID|PORT|FILE)"
NOTHING_KNOWN = Settings(unknown=("arguments", "variables", "versions"))


def run_settings(job: JobConfig, launch: Launch, host: HostEvidence) -> Settings:
    recording, follows = host.recording, host.watch.follows
    copies = recording.copies if recording else {}
    own = settings_of(job, copies, _edited_files(job, host), is_resumed=bool(follows and follows.checkpoint))
    recorded: dict[Source, Section] = {"variables": _variables(job, launch, recording)}
    recorded["versions"] = _versions(launch, recording)
    unknown = [source for source, section in recorded.items() if not section.is_whole]
    sections = {**own.sections, **recorded, "gpus": _gpus(recording)}
    return replace(own, sections=sections, unknown=(*own.unknown, *unknown))


def _edited_files(job: JobConfig, host: HostEvidence) -> list[str]:
    """A file of which there is no copy is read from the disk, and counts only if it is older than the run."""
    recording = host.recording
    limit = recording.started.time if recording else max((log.modified or 0 for log in host.logs), default=0)
    edited = []
    for document in filter(None, (job.arguments, job.config, job.accelerate)):
        path = path_of(job, os.path.expanduser(document.name))
        if recording and (path in recording.copies or not recording.trusted):
            continue
        with suppress(OSError, ValueError):
            if os.stat(path).st_mtime > limit:
                edited.append(document.name)
    return edited


def _variables(job: JobConfig, launch: Launch, recording: Recording | None) -> Section:
    """Those of a launcher that has started no rank lack what it would have added."""
    if not recording:
        return Section()
    variables = recording.context.variables
    values = {name: value_of(text) for name, text in variables.items() if not re.fullmatch(_OF_ONE_RUN, name)}
    lacks_ranks = job.command and launcher_of(job.command) and not launch.ranks
    return Section(values, is_whole=bool(recording.context.open_files) and not lacks_ranks)


def _versions(launch: Launch, recording: Recording | None) -> Section:
    recorded = recording.versions if recording else {}
    versions = recorded or printed_versions(launch.logs)
    return Section({name: exactly(version) for name, version in versions.items()}, is_whole=bool(recorded))


def _gpus(recording: Recording | None) -> Section:
    names = {gpu.name for sample in recording.samples for gpu in sample.gpus if gpu.name} if recording else set()
    return Section({"gpu": exactly(", ".join(sorted(names)))} if names else {})
