"""Find a job's checkpoints on disk."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from dstui.common.clues import Saving
from dstui.diagnose.case import Case
from dstui.job.command_lines import values_in
from dstui.records.recording import Recording

_CHECKPOINT = re.compile(
    r"(?:checkpoint|ckpt|global_step|iter|epoch|step)[-_=]?\d+|latest|latest_checkpointed_iteration\.txt"
    r"|.{0,255}\.(?:pt|pth|ckpt|safetensors|distcp)(?:\.tar)?|.{0,120}(?:model|weight|state|checkpoint|ckpt|best).{0,120}\.(?:bin|pkl|tar|h5|npz)"
)
_DEEPEST, _MOST_ENTRIES = 5, 20_000


def checkpoint_at_risk(case: Case, recording: Recording) -> str | None:
    """One in the job's output folder, or one that this attempt wrote in any folder that the job is known to use."""
    job = case.job
    if job.given("--save") and job.given("--save") == job.given("--load") and not job.is_on("--finetune"):
        return None  # Megatron goes on from its latest
    cwd = (job.command and job.command.directory) or recording.started.cwd
    for folder in job.output_folders:
        if found := next(checkpoints_below(os.path.join(cwd, folder)), None):
            return found.path
    for line in case.launch.all(Saving)[-1:]:
        return line.path or f"of {line.at.file}:{line.at.line}"
    named = values_in(job.command.script) if job.command else []
    named += re.findall(r"""['"](/[\w./-]{4,200})""", job.script.source)[:20]
    places = [os.path.join(cwd, name) for name in [*named, *(log.found.path for log in recording.logs.values())]]
    folders = [place if os.path.isdir(place) else os.path.dirname(place) for place in places]
    for entry in (entry for folder in dict.fromkeys([cwd, *folders]) for entry in checkpoints_below(folder)):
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
