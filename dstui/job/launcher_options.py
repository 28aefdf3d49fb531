"""This module finds where the launcher stands in a command, and which words are its options."""

from collections.abc import Sequence

from dstui.common.tokens import Kind, looks_like_option
from dstui.job.command_lines import is_python, launcher_run_by, program_end
from dstui.job.flags import Flags
from dstui.job.launchers.base import Launcher
from dstui.job.launchers.deepspeed import NODE_LAUNCHER as NODE_LAUNCHER
from dstui.job.launchers.deepspeed import node_launcher_flags as node_launcher_flags

_HEAD = 32  # words, enough for Python with its own options


def launcher_start(words: Sequence[str]) -> int | None:
    """A launcher's name after an option may be its value, as in `conda run -n ds`, so any other comes first."""
    starts = _possible_starts(words)
    for start in starts:
        if is_python(words[start]) or not may_be_value(words, start):
            return start
    if not starts or any(map(is_python, words)):
        return None
    return starts[-1]


def _possible_starts(words: Sequence[str]) -> list[int]:
    """A wrapper may start another launcher, so it counts only where there is no other."""
    wrappers = []
    others = []
    for index in range(len(words)):
        launcher = launcher_run_by(words[index : index + _HEAD])
        if launcher is None:
            continue
        if launcher.is_wrapper:
            wrappers.append(index)
        else:
            others.append(index)
    return others or wrappers


def may_be_value(words: Sequence[str], index: int) -> bool:
    before = words[index - 1] if index else ""
    return looks_like_option(before) and before != "--" and "=" not in before


def launcher_among(words: Sequence[str]) -> Launcher | None:
    """It finds the launcher even behind programs such as `env`, `srun` or `docker`."""
    start = launcher_start(words)
    return None if start is None else launcher_run_by(words[start:])


def launcher_flags(words: Sequence[str]) -> Flags:
    """It reads the words after the launcher's name. Those of `env`, `srun` or `docker` before it are not its own."""
    start = launcher_start(words)
    if start is None:
        return Flags()
    launcher = launcher_run_by(words[start:])
    if launcher is None or launcher.is_wrapper:
        return Flags()
    end = start + program_end(words[start:])
    return launcher.options(words[start:end], words[end:])


def launched_words(flags: Flags) -> tuple[str, ...]:
    """It returns the script and its arguments, which follow a launcher's own options."""
    for token in flags.tokens:
        if token.kind in (Kind.POSITIONAL, Kind.REST):
            return flags.words[token.start :]
        if token.is_guess and "".join(token.values).endswith(".py"):  # a switch of a newer version
            return flags.words[token.start + 1 :]
    return ()
