"""This module tells which of the checkpoints on the disk a command would load, and whether it would delete one."""

import posixpath
from collections.abc import Mapping
from dataclasses import field, replace
from fnmatch import fnmatchcase

from dstui.common.frozen import frozen
from dstui.job import wrappers
from dstui.job.config import JobConfig
from dstui.job.resuming import VARIABLE, Pick
from dstui.job.script_loads import cleared_by_script
from dstui.records.checkpoints import CheckpointOnDisk, Checkpoints


class RefusalError(Exception):
    """The message is a clause that says why the job cannot go on."""


@frozen
class Saved:
    """This is what a job has left on the disk."""

    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    directory: str = "/"  # where the job's relative paths start
    pointers: Mapping[str, str] = field(default_factory=dict)  # the texts of files such as `latest`, by their paths
    links: Mapping[str, str] = field(default_factory=dict)  # the real paths of the job's folders that have another
    second_names: Mapping[str, str] = field(default_factory=dict)  # the targets of links such as last.ckpt

    def absolute(self, path: str) -> str:
        """The checkpoints' paths are real ones."""
        path = posixpath.normpath(posixpath.join(self.directory, path))
        link = max((link for link in self.links if f"{path}/".startswith(f"{link}/")), key=len, default=None)
        return self.links[link] + path.removeprefix(link) if link else path


def name_of(checkpoint: CheckpointOnDisk) -> str:
    return posixpath.basename(checkpoint.path)


def picked(job: JobConfig, saved: Saved) -> CheckpointOnDisk | None:
    """It returns the checkpoint that the command loads as it is, if that is known."""
    pick, own = job.resuming.pick, saved.checkpoints.own
    return picked_by(pick, own[-1], saved) if pick and own and pick.how != "unknown" else None


def picked_by(pick: Pick, wanted: CheckpointOnDisk, saved: Saved) -> CheckpointOnDisk | None:
    """It returns the checkpoint that the job would load. An unknown folder is taken for that of the wanted one."""
    known = (*saved.checkpoints.own, *saved.checkpoints.others)
    path = saved.absolute(pick.path) if pick.path else posixpath.dirname(wanted.path)
    if pick.how == "path":
        return next((one for one in known if one.path in (path, posixpath.dirname(path))), None)
    inside = [one for one in known if posixpath.dirname(one.path) == path]
    if pick.how == "newest":
        linked = [to for link, to in saved.second_names.items() if fnmatchcase(posixpath.basename(link), pick.names)]
        matching = [one for one in inside if fnmatchcase(name_of(one), pick.names) or one.path in linked]
        return max(matching, key=lambda one: (one.step or 0, one.written), default=None)
    text = saved.pointers.get(f"{path}/{pick.pointer}")
    named = [one for one in inside if text in (name_of(one), one.path, str(one.step))]
    return next(iter(named or [one for one in known if text and one.path == path]), None)


def checked_pick(pick: Pick | None, wanted: CheckpointOnDisk, saved: Saved) -> CheckpointOnDisk:
    """A job that picks by itself may take an earlier whole one."""
    if pick and pick.how == "unknown":
        return wanted
    found = picked_by(pick, wanted, saved) if pick else None
    if not pick or not found:
        raise RefusalError(f"the job would not find {name_of(wanted)} by itself, and takes no path to it")
    how = f"its file `{pick.pointer}` names" if pick.how == "pointer" else "it would pick"
    if found not in saved.checkpoints.own:
        raise RefusalError(f"{how} {found.path}, which is another run's: move that away")
    if found.state != "whole":
        cure = f"write {name_of(wanted)} into that file" if pick.how == "pointer" else "move that away"
        raise RefusalError(f"{how} {found.path}, which is not whole: {cure}, and it goes on from {name_of(wanted)}")
    return found


def check_nothing_clears(job: JobConfig, checkpoint: CheckpointOnDisk, saved: Saved) -> None:
    variables = {**job.variables, VARIABLE: checkpoint.path}
    program = job.command.program if job.command else ""
    found = list(cleared_by_script(replace(job, variables=variables)))
    texts = {word: "the command" for word in job.typed or () if "rm " in word}
    for text, name in (texts | {text: name for name, text in job.wrappers.items()}).items():
        found += [(glob, f"`{line}` in {name}") for glob, line in wrappers.removed_in(text, variables, program)]
    parts = checkpoint.path.split("/")
    places = ["/".join(parts[:length]) for length in range(2, len(parts) + 1)]
    for glob, where in found:
        patterns = [saved.absolute(glob), *([glob.rstrip("/")] if glob.startswith("*/") else [])]
        if any(fnmatchcase(place, pattern) for place in places for pattern in patterns):
            raise RefusalError(f"{where} would delete {name_of(checkpoint)}: skip that when {VARIABLE} is set")
