"""Each launcher has a file in this package. The functions here ask a command's launcher what its options say.

The modules that read commands import the registry, and this file with it, so it imports them only when it is called.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from dstui.job.launchers.base import DEFAULT_PORT as DEFAULT_PORT
from dstui.job.launchers.base import Launcher, devices_in
from dstui.job.launchers.torchrun import Torchrun

if TYPE_CHECKING:
    from dstui.job.command import JobCommand
    from dstui.job.flags import Flags


def split_command(argv: Sequence[str]) -> JobCommand:
    """It separates the launcher with its options from the script. Without a launcher, a Python script is one rank."""
    from dstui.job import splitting

    return splitting.split_command(argv)


def launcher_of(command: JobCommand) -> str | None:
    launcher = _launcher(command)
    return launcher.name if launcher else None


def asked_ranks(command: JobCommand, variables: Mapping[str, str] | None = None) -> tuple[int | None, int | None]:
    """It returns the ranks on each node and the number of nodes, where the options give them."""
    if launcher := _launcher(command):
        options = _options(launcher, command, variables)
        return launcher.ranks_per_node(options), launcher.nodes(options)
    return None, None


def spans_nodes(argv: Sequence[str]) -> bool:
    """It answers as far as the typed command shows."""
    command = split_command(argv)
    launcher = _launcher(command)
    return launcher is not None and launcher.spans_nodes(command.launcher_flags)


def asked_gpus(command: JobCommand, visible: str | None, host: str = "") -> list[str] | None:
    """It returns the GPUs of this host that the ranks get, in order. None stands for all, from 0."""
    if launcher := _launcher(command):
        return launcher.gpus(command.launcher_flags, visible, host)
    return devices_in(visible)


def gpus_left_out(command: JobCommand, host: str) -> list[str]:
    launcher = _launcher(command)
    return launcher.gpus_left_out(command.launcher_flags, host) if launcher else []


def port_flag(command: JobCommand) -> str | None:
    """It returns the launcher's option that decides the master port."""
    launcher = _launcher(command)
    return launcher.port_flag(command.launcher_flags) if launcher else None


def asked_port(command: JobCommand, variables: Mapping[str, str] | None = None) -> int | None:
    """It returns None when the launcher picks a free port, or there is no launcher."""
    launcher = _launcher(command)
    return launcher.port(_options(launcher, command, variables)) if launcher else None


def _options(launcher: Launcher, command: JobCommand, variables: Mapping[str, str] | None) -> Flags:
    if isinstance(launcher, Torchrun):
        return launcher.with_variables(command.launcher_flags, {**(variables or {}), **command.variables})
    return command.launcher_flags


def _launcher(command: JobCommand) -> Launcher | None:
    from dstui.job.launcher_options import launcher_among

    return launcher_among(command.launcher)
