"""This module notes what a launch was started with: its variables, limits, configuration files and packages."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from dstui.job.command_lines import values_in
from dstui.job.files import read_small
from dstui.job.installed import installation_of
from dstui.probes import clock, procfs
from dstui.probes.outputs import file_id
from dstui.records.events import Context, Copied, Event, Installed, Seen

_SETTING = re.compile(
    r"(?:NCCL|TORCH|PYTORCH|CUDA|GLOO|OMP)_\w+|DS_ACCELERATOR|DEEPSPEED_TIMEOUT|MASTER_(?:ADDR|PORT)|SLURM_(?:JOB_ID|RESTART_COUNT)"
    r"|HF_HOME|HF_HUB_CACHE|HUGGINGFACE_HUB_CACHE|TRANSFORMERS_CACHE|XDG_CACHE_HOME|NPROC_PER_NODE|NNODES|NODE_RANK|FORCE_TORCHRUN"
)
_SECRET = re.compile(r"TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH|://|@")
_CONFIGURATIONS = (".json", ".yaml", ".yml", ".toml")
_LARGEST_COPY = 1 << 15  # bytes
_MOST_COPIES = 32
ADDED_BY_DSTUI = "DSTUI_ADDED"  # it lists the variables that are dstui's, and good for one attempt only


def without_added(environment: dict[str, str]) -> dict[str, str]:
    added = {ADDED_BY_DSTUI, *environment.get(ADDED_BY_DSTUI, "").split()}
    return {name: value for name, value in environment.items() if name not in added}


def settings_in(environment: dict[str, str]) -> dict[str, str]:
    """These variables may be stored."""
    return {
        name: value[:500]
        for name, value in without_added(environment).items()
        if _SETTING.fullmatch(name) and not _SECRET.search(f"{name}={value}")
    }


class Contexts:
    def __init__(self, write: Callable[[Event], None]) -> None:
        self._write = write
        self._last: tuple[object, ...] = ()
        self.variables: dict[str, str] = {}  # the latest that were written
        self._folders: tuple[str, ...] = ()
        self._copied: dict[str, str] = {}

    def note(self, seen: Seen) -> None:
        if seen.role == "rank" and seen.local_rank:  # the first rank stands for the others
            return
        pid, folder = seen.process.pid, seen.cwd or "/"
        environment = procfs.environment(pid)
        self._note_settings(environment, procfs.open_file_limits(pid))
        self._copy_configurations(seen.argv, folder)
        has_other_files = file_id(f"/proc/{pid}/root/") not in (None, file_id("/"))
        has_ended = not environment and not procfs.argv(pid)  # without its PATH, another Python would be found
        if not has_other_files and not has_ended:
            self._note_versions(seen.argv, environment, folder)

    def note_missed(self, command: Sequence[str], environment: dict[str, str], folder: str) -> None:
        """A job that ends at once shows nothing in /proc, but what it was started with is known."""
        self._copy_configurations(command, folder)
        if not self._last:
            self._note_settings(environment, procfs.open_file_limits(os.getpid()))
        if not self._folders:
            self._note_versions(command, environment, folder)

    def _note_settings(self, environment: dict[str, str], limits: tuple[int, ...]) -> None:
        variables = settings_in(environment)
        if limits and environment and (variables, limits) != self._last:
            self._last = variables, limits
            self.variables = variables
            self._write(Context(clock.now(), variables, limits))

    def _note_versions(self, argv: Sequence[str], environment: dict[str, str], folder: str) -> None:
        """They are read now, because a fix is often another version, and the diagnosis must stay that of this run."""
        installation = installation_of(argv, environment, folder)
        if installation and installation.folders != self._folders:
            self._folders = installation.folders
            self._write(Installed(clock.now(), installation.versions()))

    def _copy_configurations(self, argv: Sequence[str], folder: str) -> None:
        for value in values_in(argv):
            if not value.endswith(_CONFIGURATIONS) or len(self._copied) >= _MOST_COPIES:
                continue
            path = os.path.normpath(os.path.join(folder, value))
            with suppress(OSError):
                text = read_small(path, _LARGEST_COPY)
                if text != self._copied.get(path):
                    self._copied[path] = text
                    self._write(Copied(clock.now(), path, text))
