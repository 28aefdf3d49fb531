"""A shell script that wraps a job shows whether it hands its arguments on, and what it removes before the start."""

import re
import shlex
from collections.abc import Iterator, Mapping

from dstui.job.resuming import VARIABLE

_ALL_ARGUMENTS = r"""(?:"\$@"|"\$\{@\}"|\$@|\$\{@\})"""
_READS_ARGUMENTS = r"\bshift\b|\bgetopts\b|\bset +--|\$\{?[1-9#*]|^\s*(?:function +\w+|\w+ *\(\))"
_REFERENCE = r"\$(?:\{(\w+)(?::?[-=]([^{}]*))?\}|(\w+))"
_CHANGES_AT_EACH_START = r"\$\(date|`date|mktemp|\$\{?SLURM_JOB_?ID"


def _lines(text: str) -> list[str]:
    """These are without comments, and a line that is continued is joined."""
    joined = re.sub(r"\\\r?\n", " ", text.lstrip("\ufeff"))
    return [re.sub(r"(?:^|\s)#.*", "", line).strip() for line in joined.splitlines()]


def reads_variable(text: str) -> bool:
    return any(VARIABLE in line for line in _lines(text))


def hands_on_arguments(text: str, program: str) -> bool:
    """It is True if the one line that starts the program ends in "$@", and nothing else takes the arguments."""
    lines = _lines(text)
    if any(re.search(_READS_ARGUMENTS, line) for line in lines):
        return False
    users = [line for line in lines if re.search(_ALL_ARGUMENTS, line)]
    launches = [line for line in lines if program in line and not line.startswith("echo")]
    if len(users) != 1 or launches != users:
        return False
    return bool(re.search(rf"{re.escape(program)}[^|;&]*(?<! --)\s{_ALL_ARGUMENTS}\s*(?:$|[|;&>]|\d>)", users[0]))


def makes_new_names(text: str, folder: str) -> bool:
    """It is True if the folder may be another at the next start."""
    is_numbered = bool(re.search(r"\d{4}|tmp\.\w{10}", folder))
    return is_numbered and any(re.search(_CHANGES_AT_EACH_START, line) for line in _lines(text))


def removed_in(text: str, variables: Mapping[str, str], program: str = "") -> Iterator[tuple[str, str]]:
    """It yields each glob that `rm` gets before the program starts, with that command. `*` is what is unknown."""
    known = dict(variables)
    conditions: list[str] = []
    commands = [part.strip() for line in _lines(text) for part in line.split(";")]
    last = max((index for index, one in enumerate(commands) if program and program in one), default=len(commands))
    for command in commands[: last + 1]:
        if re.match(r"if\b", command):
            conditions.append(command)
        elif re.match(r"fi\b", command):
            conditions = conditions[:-1]
        if found := re.fullmatch(r"(?:export +|local +|readonly +)?(\w+)=(\S*|\".*\")", command):
            known[found[1]] = _expanded(found[2], known).replace('"', "").replace("'", "")
        if not any(VARIABLE in one for one in (*conditions, command)):
            yield from _removals(command.partition(program)[0] if program else command, known)


def _removals(command: str, known: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for found in re.finditer(r"(?<![\w.-])rm +((?:-[\w-]+ +)*)([^|&>]*)", command):
        try:
            words = shlex.split(_expanded(found[2], known))
        except ValueError:
            continue
        yield from ((word, found[0].strip()) for word in words if word.strip("*/"))
        for name in re.findall(r"\$\{?(\w+)\}?\"?/?\*?(?:\s|$)", found[2]):
            if "r" in found[1] and "*" in known.get(name, "*") and re.search(r"(?i)out|save|ckpt|checkpoint", name):
                yield "/*", found[0].strip()  # its name alone says that it holds the checkpoints


def _expanded(text: str, known: Mapping[str, str]) -> str:
    text = re.sub(r"\$\([^()]*\)|`[^`]*`", "*", text)
    return re.sub(_REFERENCE, lambda found: known.get(found[1] or found[3]) or found[2] or "*", text)
