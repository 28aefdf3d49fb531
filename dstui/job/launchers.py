"""Take a typed command apart before it has run, and read what its launcher's options say."""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress

from dstui.job.command import JobCommand, as_count
from dstui.job.command_lines import is_python, launcher_in, without_interpreter
from dstui.job.launcher_options import launched_words, launcher_flags, launcher_start, may_be_value

DEFAULT_PORT = 29500
FACTORY_PROGRAMS = ("llamafactory-cli", "lmf")
_OPERATOR = re.compile(r"[;&|<>()]+")


def split_command(argv: Sequence[str]) -> JobCommand:
    """Into the launcher with its options, and the script. Without a launcher, a Python script is one rank."""
    words = tuple(argv)
    if launched := _with_launcher(words):
        return launched
    for shell_text in (words[index + 1] for index, word in enumerate(words[:-1]) if re.fullmatch(r"-\w*c", word)):
        if inner := next((one for one in map(split_command, _statements(shell_text)) if launcher_of(one)), None):
            return JobCommand(inner.launcher, inner.script, written_in="the shell command")
    if words and is_python(words[0]) and (script := without_interpreter(words)):
        return JobCommand(words[: -len(script)], script)
    return JobCommand((), words)


def launcher_of(command: JobCommand) -> str | None:
    start = launcher_start(command.launcher)
    return None if start is None else launcher_in(command.launcher[start:])


def is_factory(command: JobCommand) -> bool:
    """LLaMA-Factory, which starts torchrun itself."""
    program = command.script[0] if command.script else ""
    return os.path.basename(program) in FACTORY_PROGRAMS or "llamafactory" in program


def asked_ranks(command: JobCommand) -> tuple[int | None, int | None]:
    """The ranks on each node and the nodes, where the options give them."""
    options, launcher = command.launcher_flags, launcher_of(command)
    if launcher == "accelerate":
        nodes, total = options.number("--num_machines") or 1, options.number("--num_processes")
        return (max(1, total // nodes) if total else None), nodes
    if launcher == "torchrun":
        each = options.number("--nproc_per_node") if options.has("--nproc_per_node") else 1
        return each, as_count((options.value("--nnodes") or "1").rpartition(":")[2])
    if launcher == "deepspeed":
        if hosts := [part.partition(":")[2] for part in _included(command).split("@") if part]:
            return (len(hosts[0].split(",")) if hosts[0] else None), len(hosts)
        nodes_asked = options.number("--num_nodes") or (None if options.has("--hostfile") else 1)
        return options.number("--num_gpus"), nodes_asked
    return None, None


def spans_nodes(argv: Sequence[str]) -> bool:
    """As far as the typed command shows it."""
    command = split_command(argv)
    return (asked_ranks(command)[1] or 1) > 1 or command.launcher_flags.has("--no_ssh")


def asked_gpus(command: JobCommand, visible: str | None) -> list[str] | None:
    """The GPUs of this node that the ranks get, in order. None stands for all, from 0."""
    options = command.launcher_flags
    if launcher_of(command) == "deepspeed":
        if listed := _included(command).partition("@")[0].partition(":")[2]:
            return listed.split(",")
        visible = None if options.has("--num_gpus") else visible
    if options.value("--gpu_ids") not in (None, "all"):
        visible = options.value("--gpu_ids")
    return None if visible is None else [entry.strip() for entry in visible.split(",") if entry.strip()]


def port_flag(command: JobCommand) -> str | None:
    """The launcher's option that decides the master port."""
    if command.launcher_flags.has("--rdzv_endpoint"):
        return "--rdzv_endpoint"
    flags = {"deepspeed": "--master_port", "torchrun": "--master_port", "accelerate": "--main_process_port"}
    return flags.get(launcher_of(command) or "")


def asked_port(command: JobCommand) -> int | None:
    """None when the launcher picks a free one, or there is no launcher."""
    flag, options = port_flag(command), command.launcher_flags
    if not flag or options.has("--standalone"):
        return None
    return as_count((options.value(flag) or str(DEFAULT_PORT)).rpartition(":")[2]) or None


def _included(command: JobCommand) -> str:
    return command.launcher_flags.value("--include") or ""


def _with_launcher(words: tuple[str, ...]) -> JobCommand | None:
    start = launcher_start(words)
    if start is None or launcher_in(words[start:]) == "mpirun":
        return None
    script = launched_words(launcher_flags(words))
    if may_be_value(words, start) and words[start - 1].startswith("--") and not "".join(script[:1]).endswith(".py"):
        return None
    return JobCommand(words[: len(words) - len(script)], script)


def _statements(text: str) -> list[list[str]]:
    found: list[list[str]] = [[]]
    with suppress(ValueError):
        for line in text.replace("\\\n", " ").splitlines():
            lexer = shlex.shlex(re.sub(r"(?<=\s)\d(?=>)", "", line), posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            for word in (*lexer, ";"):
                if _OPERATOR.fullmatch(word):
                    found.append([])
                else:
                    found[-1].append(word)
    return found
