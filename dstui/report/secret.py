"""This module defines a secret's place in a text, and what stands there afterwards."""

import re
from typing import NamedTuple

REMOVED = "[redacted]"
_PLACEHOLDER = re.compile(
    r"|none|null|nil|true|false|yes|no|auto|lambda|\*+|\.+|-?\d+\.\d+|\$\{?[A-Z_]+\}?|<[\w|/ ]{1,40}>|\[redacted\]?"
    r"|\+\S{1,200}:\d{1,9}>",  # zsh traces the command of NAME=$(...) in the value's place
    re.IGNORECASE,
)


class Secret(NamedTuple):
    start: int
    end: int
    values: tuple[str, ...]  # to be removed elsewhere too


def is_placeholder(value: str) -> bool:
    """Such a value is no secret, whatever its name."""
    return bool(_PLACEHOLDER.fullmatch(value))
