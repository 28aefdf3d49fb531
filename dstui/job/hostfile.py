"""This module works out which hosts a deepspeed command will use, before it has run."""

import re
from pathlib import Path

from dstui.common.errors import InputError, reason
from dstui.job.command import JobCommand
from dstui.job.flags import Flags
from dstui.job.launchers import launcher_of
from dstui.job.launchers.deepspeed import DeepSpeed, selected_slots

_DEFAULT = "/job/hostfile"
_WHOLE_HOST = 0  # the number of slots of a host that is named without any


def hosts_of(command: JobCommand) -> dict[str, int]:
    """It returns each host's number of ranks, or nothing where none is started over ssh. It raises InputError."""
    flags = command.launcher_flags
    if launcher_of(command) != DeepSpeed.name or flags.has("--no_ssh"):
        return {}
    named = flags.value("--hostfile")
    if not named and not Path(_DEFAULT).is_file():
        return {}
    hosts = _chosen_hosts(named or _DEFAULT, flags)
    if most := flags.number("--num_nodes"):
        hosts = dict(list(hosts.items())[:most])
    if len(hosts) > 1 or flags.has("--force_multi"):
        return hosts
    return {}


def _chosen_hosts(hostfile: str, flags: Flags) -> dict[str, int]:
    slots = _read(Path(hostfile))
    included = _selection(flags.value("--include"), slots, hostfile)
    excluded = _selection(flags.value("--exclude"), slots, hostfile)
    ranks_on_each = flags.number("--num_gpus")
    hosts = {}
    for host, count in slots.items():
        if included and host not in included:
            continue
        if excluded.get(host) == _WHOLE_HOST:
            continue
        ranks = ranks_on_each or included.get(host) or count - excluded.get(host, 0)
        if ranks > 0:
            hosts[host] = ranks
    return hosts


def _read(path: Path) -> dict[str, int]:
    try:
        lines = [line.strip() for line in path.read_text(errors="replace").splitlines()]
    except OSError as error:
        raise InputError(f"cannot read the hostfile {path}: {reason(error)}") from error
    slots = {}
    for number, line in enumerate(lines, 1):
        if found := re.match(r"([^\s#]\S*)\s+slots=(\d{1,6})", line):
            slots[found[1]] = int(found[2])
        elif line and not line.startswith("#"):
            raise InputError(f"line {number} of {path} is not of the form `HOST slots=N`")
    return slots


def _selection(text: str | None, known: dict[str, int], hostfile: str) -> dict[str, int]:
    """It returns how many slots of each host an --include or --exclude names."""
    counts = {}
    for host, slots in selected_slots(text):
        if host not in known:
            raise InputError(f"{host} is not in {hostfile}")
        counts[host] = len(slots)
    return counts
