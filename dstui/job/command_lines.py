"""This module reads the shape of a command line: which launcher, which script."""

import posixpath
import re
from collections.abc import Sequence

from dstui.common.tokens import Grammar, Kind, Option, Token, switch, tokenise
from dstui.job.launchers.base import Launcher
from dstui.job.launchers.registry import BY_MODULE, BY_PROGRAM

_PYTHON = Grammar(
    (
        *(switch(f"-{letter}") for letter in "bBdEiIOPqRsSuvx"),
        *(Option((name,)) for name in ("-W", "-X", "--check-hash-based-pycs")),
        *(Option((name,), takes_rest=True) for name in ("-m", "-c")),
    ),
    is_complete=True,
    abbreviates=False,
    rest_after=1,
)
_SHELL = Grammar(
    (
        *(switch(f"-{letter}") for letter in "abBCeEfhHiklmnpPrstTuvx"),
        *(switch(name) for name in ("--login", "--norc", "--noprofile", "--noediting", "--posix", "--verbose")),
        *(Option((name,)) for name in ("-o", "-O", "--rcfile", "--init-file")),
        Option(("-c",), takes_rest=True),
    ),
    is_complete=True,
    abbreviates=False,
    rest_after=1,
)


def is_python(program: str) -> bool:
    return bool(re.fullmatch(r"(?:python|pypy)[\d.]*\w?", posixpath.basename(program)))


def without_interpreter(argv: Sequence[str]) -> tuple[str, ...]:
    """`python -u train.py --x` becomes `train.py --x`, and `python -m tool` becomes `-m tool`."""
    if not argv or not is_python(argv[0]):
        return tuple(argv)
    target = _python_target(argv)
    if not target:
        return ()
    start = 1 + target.start
    if target.is_bundled and target.prefix is None:  # the -m of `-um tool` stays with the interpreter
        start += 1
    return tuple(argv[start:])


def module_in(argv: Sequence[str]) -> str | None:
    """It returns the module that this command line runs with `python -m`."""
    target = _python_target(argv)
    return target.values[0] if target and target.name == "-m" and target.values else None


def program_end(argv: Sequence[str]) -> int:
    """It returns the index at which the arguments of the program, script or module begin."""
    target = _python_target(argv)
    if not target:
        return len(argv) if argv and is_python(argv[0]) else 1
    is_one_word = target.kind is not Kind.OPTION or target.prefix is not None
    return 1 + target.start + (1 if is_one_word else 2)


def launcher_run_by(argv: Sequence[str]) -> Launcher | None:
    """It returns the launcher that this command line runs, if it runs one."""
    if module := module_in(argv):
        return BY_MODULE.get(module)
    words = without_interpreter(argv)
    return BY_PROGRAM.get(posixpath.basename(words[0])) if words else None


def launcher_in(argv: Sequence[str]) -> str | None:
    """It returns the name of the launcher that this command line runs."""
    launcher = launcher_run_by(argv)
    return launcher.name if launcher else None


def name_length(script: Sequence[str]) -> int:
    """It returns the number of words that name a script: two for `-m tool` and `-c code`."""
    return 2 if script and script[0] in ("-m", "-c") else 1


def script_words(argv: Sequence[str]) -> tuple[str, ...]:
    """It returns a rank's script and arguments, without the --local_rank that a launcher puts first."""
    words = without_interpreter(argv)
    first = name_length(words)
    if first < len(words) and re.fullmatch(r"--local[-_]rank=\d+", words[first]):
        return words[:first] + words[first + 1 :]
    return words


def local_rank_in(argv: Sequence[str]) -> int | None:
    """It returns the `--local_rank=N` that a launcher has added to a rank's command."""
    for token in tokenise(argv, Grammar()):
        if token.prefix == "--local_rank=" and re.fullmatch(r"\d{1,4}", token.values[0]):
            return int(token.values[0])
    return None


def values_in(argv: Sequence[str]) -> list[str]:
    """It returns all that is not an option's name, and so may be a path. Of `key=value` it is the value."""
    return [value.rpartition("=")[2] for token in tokenise(argv, Grammar()) for value in token.values]


def is_unbuffered(argv: Sequence[str]) -> bool:
    return any(token.name == "-u" for token in tokenise(argv[1:], _PYTHON))


def runs_inline_code(argv: Sequence[str]) -> bool:
    """It tells whether a shell or Python runs code from its arguments, as in `bash -ec CODE`."""
    return any(token.name == "-c" for token in _interpreter_tokens(argv))


def script_in(argv: Sequence[str]) -> str | None:
    """It returns the file that a shell or Python was told to run."""
    for token in _interpreter_tokens(argv):
        if token.kind in (Kind.POSITIONAL, Kind.REST):
            return token.values[0]
    return None


def _interpreter_tokens(argv: Sequence[str]) -> list[Token]:
    return tokenise(argv[1:], _PYTHON if argv and is_python(argv[0]) else _SHELL)


def _python_target(argv: Sequence[str]) -> Token | None:
    """It returns the token of the script, the module or the code that Python runs. Its places count from argv[1]."""
    if not argv or not is_python(argv[0]):
        return None
    for token in tokenise(argv[1:], _PYTHON):
        if token.kind in (Kind.POSITIONAL, Kind.REST) or token.name in ("-m", "-c"):
            return token
    return None
