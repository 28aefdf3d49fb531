"""This module edits the variables that a command sets with `env`."""

import posixpath
from collections.abc import Mapping, Sequence

from dstui.common.tokens import Grammar, Kind, Option, switch, tokenise

_ENV = Grammar(
    (
        switch("--ignore-environment", "-i"),
        switch("--debug", "-v"),
        Option(("--unset", "-u")),
        Option(("--chdir", "-C")),
        Option(("--argv0", "-a")),
        # These take a value only after an equals sign.
        *(switch(f"--{what}-signal") for what in ("block", "default", "ignore")),
    ),
    is_complete=True,
    rest_after=1,
)


def is_env(argv: Sequence[str]) -> bool:
    return bool(argv) and posixpath.basename(argv[0]) == "env"


def with_assignments(argv: Sequence[str], values: Mapping[str, str]) -> tuple[str, ...]:
    """An `env` at the start gets the variables, because it could override or clear any that stand before it."""
    new = [f"{name}={value}" for name, value in values.items()]
    start = _assignments_start(argv)
    if start is None:
        return "env", *new, *argv
    end = start
    while end < len(argv) and "=" in argv[end]:
        end += 1
    kept = [word for word in argv[start:end] if word.partition("=")[0] not in values]
    return *argv[:start], *new, *kept, *argv[end:]


def _assignments_start(argv: Sequence[str]) -> int | None:
    if not is_env(argv):
        return None
    for token in tokenise(argv[1:], _ENV):
        if token.kind is Kind.OPTION and not token.option:  # such as -S, whose value holds the command
            return None
        if token.kind in (Kind.POSITIONAL, Kind.REST) and token.values != ("-",):
            return 1 + token.start
    return None
