"""The ssh command that starts `dstui --node` on another host, and what its failures mean."""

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
    """Those that pdsh gives to ssh."""
    with suppress(ValueError):
        given = shlex.split(f"{environment.get('PDSH_SSH_ARGS', '')} {environment.get('PDSH_SSH_ARGS_APPEND', '')}")
        kept = [word for word, following in zip(given, [*given[1:], ""], strict=False) if following != "%u"]
        return [word for word in kept if "%h" not in word and "%u" not in word]
    return []


def node_command(host: str, options: Sequence[str]) -> list[str]:
    """With this very installation if the host sees it, and otherwise with the one on its PATH."""
    same = python_command("dstui.cli.node")
    script = (
        f"test -x {shlex.quote(same[0])} && test -f {shlex.quote(__file__)} && exec {shlex.join(same)}; "
        'PATH="$PATH:$HOME/.local/bin"; exec dstui --node'
    )
    own = [word for option in _OPTIONS for word in ("-o", option)]
    return ["ssh", "-Tax", *own, *options, "--", host, shlex.join(["sh", "-c", script])]


def port_and_user(options: Sequence[str]) -> tuple[str, ...]:
    """The options that may be shown and stored. A proxy command, say, can hold a secret."""
    return tuple(word for pair in pairwise(options) if pair[0] in ("-p", "-l") for word in pair)


def trouble_of(host: str, options: Sequence[str], status: int | None, errors: str) -> Trouble:
    said = words.shortened(next(filter(None, map(str.strip, reversed(errors.splitlines()))), "").rstrip("."), 120)
    if status == 127:
        return Trouble("it has no dstui", "Install dstui there, on the PATH or at the same path as here.", False)
    if status in (255, None) or status < 0:
        remedy = "See why: " + shlex.join(["ssh", "-o", "BatchMode=yes", *port_and_user(options), "--", host, "true"])
        return Trouble(said or "it does not answer", remedy, not _REFUSED.search(errors), is_ssh=True)
    return Trouble(f"its dstui failed ({said or f'exit status {status}'})", "Install the same version there.", False)
