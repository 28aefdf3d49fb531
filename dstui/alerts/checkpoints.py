"""Find a job's checkpoints on disk."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from dstui.job.job import Job
from dstui.model.recording import Recording

_CHECKPOINT = re.compile(
    r"(?:checkpoint|ckpt|global_step|iter|epoch|step)[-_=]?\d+|latest|latest_checkpointed_iteration\.txt"
    r"|.*\.(?:pt|pth|ckpt|safetensors|distcp)|(?:pytorch|adapter)_model.*\.bin"
)
_DEEPEST, _MOST_ENTRIES = 5, 20_000


def checkpoint_at_risk(job: Job, recording: Recording) -> str | None:
    """One in the job's output folder, or one that this attempt wrote below its working directory."""
    if job.given("--save") and job.given("--save") == job.given("--load"):
        return None  # Megatron goes on from its latest
    cwd = (job.command and job.command.directory) or recording.started.cwd
    for folder in job.output_folders:
        if found := next(checkpoints_below(os.path.join(cwd, folder)), None):
            return found.path
    logs = [os.path.dirname(log.found.path) for log in recording.logs.values() if os.path.isabs(log.found.path)]
    for entry in (entry for folder in dict.fromkeys([cwd, *logs]) for entry in checkpoints_below(folder)):
        with suppress(OSError):
            if entry.stat().st_mtime >= recording.started.time - 0.05:
                return entry.path
    return None


def checkpoints_below(root: str) -> Iterator[os.DirEntry[str]]:
    folders, count = [(root, 0)], 0
    for folder, depth in folders:
        with suppress(OSError), os.scandir(folder) as listing:
            for entry in listing:
                if (count := count + 1) > _MOST_ENTRIES:
                    return
                if _CHECKPOINT.fullmatch(entry.name):
                    yield entry
                elif (
                    depth < _DEEPEST
                    and not entry.name.startswith(".")
                    and entry.name != "site-packages"
                    and entry.is_dir()
                ):
                    folders.append((entry.path, depth + 1))
