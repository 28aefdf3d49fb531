"""This module takes a typed command apart before it has run."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from itertools import dropwhile, pairwise

from dstui.job.command import JobCommand
from dstui.job.command_lines import is_python, launcher_run_by, without_interpreter
from dstui.job.environment import is_env
from dstui.job.frameworks import own_command
from dstui.job.launcher_options import launched_words, launcher_among, launcher_flags, launcher_start, may_be_value

# These run the rest of their command line as it is, on files that this machine sees too.
_PREFIXES = (
    *("srun", "env", "uv", "conda", "nohup", "time", "timeout", "stdbuf"),
    *("nice", "ionice", "chrt", "prlimit", "numactl", "taskset"),
)
_OPERATOR = re.compile(r"[;&|<>()]+")


def split_command(argv: Sequence[str]) -> JobCommand:
    words = tuple(argv)
    if command := _with_launcher(words) or own_command(words) or _in_shell_text(words):
        return command
    plain = tuple(dropwhile(lambda word: "=" in word, words[1:])) if is_env(words) else words
    if plain and is_python(plain[0]) and (script := without_interpreter(plain)):
        return JobCommand(words[: -len(script)], script)
    script = script_behind_a_prefix(words)
    return JobCommand(words[: -len(script)], script) if script else JobCommand((), words)


def script_behind_a_prefix(words: Sequence[str]) -> tuple[str, ...]:
    """It finds the Python script or module in `srun python train.py`, `nice python train.py` and the like."""
    hands_on = len(words) > 2 and re.fullmatch(r"-\w*c", words[1]) and words[2].rstrip().endswith('"$@"')
    if not words or not (hands_on or posixpath.basename(words[0]) in _PREFIXES):
        return ()
    scripts = (without_interpreter(words[index:]) for index, word in enumerate(words) if is_python(word))
    return next((script for script in scripts if script and (script[0].endswith(".py") or script[0] == "-m")), ())


def _with_launcher(words: tuple[str, ...]) -> JobCommand | None:
    start = launcher_start(words)
    if start is None:
        return None
    launcher = launcher_run_by(words[start:])
    if launcher and launcher.is_wrapper:
        return None
    script = launched_words(launcher_flags(words))
    follows_long_option = may_be_value(words, start) and words[start - 1].startswith("--")
    starts_python_file = bool(script) and script[0].endswith(".py")
    if follows_long_option and not starts_python_file:
        return None
    return JobCommand(words[: len(words) - len(script)], script)


def _in_shell_text(words: tuple[str, ...]) -> JobCommand | None:
    """It finds the first statement with a launcher in the text of `bash -c TEXT`."""
    for option, text in pairwise(words):
        if not re.fullmatch(r"-\w*c", option):
            continue
        for statement in _statements(text):
            inner = split_command(statement)
            if launcher_among(inner.launcher) or own_command(inner.argv):
                return JobCommand(inner.launcher, inner.script, written_in="the shell command")
    return None


def _statements(text: str) -> list[list[str]]:
    found: list[list[str]] = [[]]
    with suppress(ValueError):
        for line in text.replace("\\\n", " ").splitlines():
            without_descriptors = re.sub(r"(?<=\s)\d(?=>)", "", line)  # the 2 of `2>file` is no argument
            lexer = shlex.shlex(without_descriptors, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            for word in (*lexer, ";"):
                if _OPERATOR.fullmatch(word):
                    found.append([])
                else:
                    found[-1].append(word)
    return found
