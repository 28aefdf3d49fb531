"""This module finds a job's checkpoints on disk."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from dstui.common.clues import Saving
from dstui.diagnose.launches.launch import Launch
from dstui.job.command_lines import values_in
from dstui.job.config import JobConfig
from dstui.job.frameworks import from_all, resumes_by_itself
from dstui.records.recording import Recording

_CHECKPOINT = re.compile(
    r"(?:checkpoint|ckpt|global_step|iter|epoch|step)[-_=]?\d+|latest"
    r"|.{0,255}\.(?:pt|pth|ckpt|safetensors|distcp)(?:\.tar)?|.{0,120}(?:model|weight|state|checkpoint|ckpt|best).{0,120}\.(?:bin|pkl|tar|h5|npz)"
)
_FRAMEWORKS_NAMES = [re.compile(pattern) for pattern in from_all(lambda framework: framework.checkpoint_name_patterns)]
_STEP = re.compile(r"(?:checkpoint|ckpt|step|iter)[-_=]?(\d{1,12})")
_DEEPEST = 5
_MOST_ENTRIES = 20_000


def checkpoint_at_risk(job: JobConfig, launch: Launch, recording: Recording) -> str | None:
    """It returns one in the job's output folder, or one that this attempt wrote in any folder that the job uses."""
    if resumes_by_itself(job):
        return None
    cwd = (job.command and job.command.directory) or recording.started.cwd
    for folder in job.output_folders:
        if found := next(checkpoints_below(os.path.join(cwd, folder)), None):
            return found.path
    if lines := launch.all(Saving):
        last = lines[-1]
        return last.path or f"of {last.at.file}:{last.at.line}"
    return _written_since(recording.started.time - 0.05, _used_folders(job, recording, cwd))


def _used_folders(job: JobConfig, recording: Recording, cwd: str) -> list[str]:
    named = values_in(job.command.script) if job.command else []
    named += re.findall(r"""['"](/[\w./-]{4,200})""", job.script.source)[:20]
    named += [log.found.path for log in recording.logs.values()]
    places = [os.path.join(cwd, name) for name in named]
    folders = [place if os.path.isdir(place) else os.path.dirname(place) for place in places]
    return list(dict.fromkeys([cwd, *folders]))


def _written_since(time: float, folders: list[str]) -> str | None:
    for folder in folders:
        for entry in checkpoints_below(folder):
            with suppress(OSError):
                if entry.stat().st_mtime >= time:
                    return entry.path
    return None


def checkpoints_below(root: str) -> Iterator[os.DirEntry[str]]:
    folders = [(root, 0)]
    count = 0
    for folder, depth in folders:
        with suppress(OSError), os.scandir(folder) as listing:
            for entry in listing:
                count += 1
                if count > _MOST_ENTRIES:
                    return
                if _is_checkpoint(entry.name):
                    yield entry
                elif depth < _DEEPEST and _may_hold_checkpoints(entry):
                    folders.append((entry.path, depth + 1))


def step_of_checkpoint(path: str) -> int | None:
    name = os.path.basename(path)
    for pattern in _FRAMEWORKS_NAMES:
        if (found := pattern.fullmatch(name)) and (step := found.groupdict().get("step")):
            return int(step)
    found = _STEP.search(name)
    return int(found[1]) if found else None


def _is_checkpoint(name: str) -> bool:
    return bool(_CHECKPOINT.fullmatch(name)) or any(pattern.fullmatch(name) for pattern in _FRAMEWORKS_NAMES)


def _may_hold_checkpoints(entry: os.DirEntry[str]) -> bool:
    return not entry.name.startswith(".") and entry.name != "site-packages" and entry.is_dir()
