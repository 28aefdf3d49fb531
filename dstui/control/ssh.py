"""This module builds the ssh command that starts `dstui --node` on another host, and says what its failures mean."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.recorder.helper_process import python_command

# Never the master of a shared connection: the job's own sessions would end with it.
_OPTIONS = ("BatchMode=yes", "ControlMaster=no", "ClearAllForwardings=yes", "ConnectTimeout=10")
_REFUSED = re.compile(r"Permission denied|Host key verification|Too many authentication|REMOTE HOST IDENT")


@frozen
class Trouble:
    problem: str
    remedy: str
    may_pass: bool = True  # a refused login is not tried again, since that can get the job's own host banned
    is_ssh: bool = False  # and so the job's own too


def pdsh_options(environment: Mapping[str, str]) -> list[str]:
    """It returns the options that pdsh gives to ssh, without those that pdsh fills with a host or a user."""
    with suppress(ValueError):
        given = shlex.split(f"{environment.get('PDSH_SSH_ARGS', '')} {environment.get('PDSH_SSH_ARGS_APPEND', '')}")
        kept = [word for word, following in zip(given, [*given[1:], ""], strict=False) if following != "%u"]
        return [word for word in kept if "%h" not in word and "%u" not in word]
    return []


def node_command(host: str, options: Sequence[str]) -> list[str]:
    """The command runs this very installation if the host sees it, and otherwise the one on its PATH."""
    same = python_command("dstui.cli.node")
    script = (
        f"test -x {shlex.quote(same[0])} && test -f {shlex.quote(__file__)} && exec {shlex.join(same)}; "
        'PATH="$PATH:$HOME/.local/bin"; exec dstui --node'
    )
    own = [word for option in _OPTIONS for word in ("-o", option)]
    return ["ssh", "-Tax", *own, *options, "--", host, shlex.join(["sh", "-c", script])]


def port_and_user(options: Sequence[str]) -> tuple[str, ...]:
    """It returns the options that may be shown and stored. A proxy command, say, can hold a secret."""
    return tuple(word for pair in pairwise(options) if pair[0] in ("-p", "-l") for word in pair)


def trouble_of(host: str, options: Sequence[str], status: int | None, errors: str) -> Trouble:
    """`status` is ssh's exit status, or None if it did not end. `errors` is what it printed on stderr."""
    said = words.shortened(_last_line(errors).rstrip("."), 120)
    if status == 127:
        remedy = "Install dstui there, on the PATH or at the same path as here."
        return Trouble("it has no dstui", remedy, may_pass=False)
    if status is None or status == 255 or status < 0:
        remedy = "See why: " + shlex.join(["ssh", "-o", "BatchMode=yes", *port_and_user(options), "--", host, "true"])
        return Trouble(said or "it does not answer", remedy, may_pass=not _REFUSED.search(errors), is_ssh=True)
    why = said or f"exit status {status}"
    return Trouble(f"its dstui failed ({why})", "Install the same version there.", may_pass=False)


def _last_line(text: str) -> str:
    for line in reversed(text.splitlines()):
        if line.strip():
            return line.strip()
    return ""
