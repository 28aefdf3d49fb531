"""These words of a command say where a node stands in one start of a job. They change when it gets other machines."""

import re
from collections.abc import Sequence

_NODE_RANKS = ("node_rank", "machine_rank")
_NAMES = (
    *_NODE_RANKS,
    "master_addr",
    "master_port",
    "rdzv_endpoint",
    "rdzv_id",
    "main_process_ip",
    "main_process_port",
)
_FLAGS = "|".join(name.replace("_", "[_-]") for name in (*_NAMES, "hostfile"))
# It is applied to the words joined by NUL, and so also finds them in the text of `sh -c`.
_SETTING = rf"(?<![\w-])(--({_FLAGS})[=\0 ]|({'|'.join(_NAMES).upper()})=)([^\0\s;]+)"


def without_placement(argv: Sequence[str]) -> str:
    return re.sub(_SETTING, r"\1", "\0".join(argv))


def node_rank_in(argv: Sequence[str]) -> str | None:
    """A variable that a shell has yet to fill in is none."""
    values = _values(argv)
    return next((values[name] for name in _NODE_RANKS if values.get(name, "").isdecimal()), None)


def placed_like(argv: Sequence[str], model: Sequence[str]) -> tuple[str, ...]:
    values = _values(model)
    placed = re.sub(_SETTING, lambda match: match[1] + values.get(_name(match), match[4]), "\0".join(argv))
    return tuple(placed.split("\0"))


def _values(argv: Sequence[str]) -> dict[str, str]:
    return {_name(match): match[4] for match in re.finditer(_SETTING, "\0".join(argv))}


def _name(match: re.Match[str]) -> str:
    return (match[2] or match[3]).lower().replace("-", "_")
