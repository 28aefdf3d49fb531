"""The hosts that a deepspeed command will use, worked out before it has run."""

import re
from pathlib import Path

from dstui.common.errors import InputError, reason
from dstui.job.command import JobCommand
from dstui.job.launchers import launcher_of

_DEFAULT = "/job/hostfile"


def hosts_of(command: JobCommand) -> dict[str, int]:
    """With the ranks of each. Empty where it starts none over ssh. Raises InputError."""
    flags = command.launcher_flags
    named = flags.value("--hostfile")
    if launcher_of(command) != "deepspeed" or flags.has("--no_ssh") or not (named or Path(_DEFAULT).is_file()):
        return {}
    slots = _read(Path(named or _DEFAULT))
    included = _selection(flags.value("--include"))
    excluded = _selection(flags.value("--exclude"))
    if unknown := [host for host in (*included, *excluded) if host not in slots]:
        raise InputError(f"{unknown[0]} is not in {named or _DEFAULT}")
    each = flags.number("--num_gpus")
    ranks = {
        host: each or included.get(host) or count - excluded.get(host, 0)
        for host, count in slots.items()
        if (not included or host in included) and excluded.get(host) != 0
    }
    hosts = dict([(host, count) for host, count in ranks.items() if count > 0][: flags.number("--num_nodes") or None])
    return hosts if len(hosts) > 1 or flags.has("--force_multi") else {}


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


def _selection(text: str | None) -> dict[str, int]:
    """How many slots of each host it names. Zero stands for all."""
    parts = (part.partition(":") for part in (text or "").split("@") if part)
    return {host: len(slots.split(",")) if slots else 0 for host, _, slots in parts}
