"""This module holds a job's command line, the edits to it, and safe quoting."""

import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property

from dstui.common.frozen import frozen
from dstui.common.tokens import Grammar
from dstui.job.command_lines import is_python, name_length
from dstui.job.environment import is_env, with_assignments
from dstui.job.flags import Flags, UnclearEditError
from dstui.job.flags import as_count as as_count
from dstui.job.launcher_options import launcher_flags


def quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # Bash's $'...' keeps the value and puts no control character on the terminal.
    escaped = (chr(b) if 32 <= b < 127 and chr(b) not in "'\\" else f"\\x{b:02x}" for b in _bytes(word))
    return f"$'{''.join(escaped)}'"


def shell_line(words: Sequence[str]) -> str:
    return " ".join(map(quoted, words))


def _bytes(word: str) -> bytes:
    try:
        return word.encode(sys.getfilesystemencoding(), sys.getfilesystemencodeerrors())
    except UnicodeEncodeError:
        return word.encode(errors="replace")


@frozen
class JobCommand:
    launcher: tuple[str, ...]  # everything before the script
    script: tuple[str, ...]  # the script and its arguments
    directory: str | None = None  # where it must run, if not where the user's own command ran
    written_in: str | None = None  # the wrapper that holds this command
    grammar: Grammar = field(default_factory=Grammar)  # what the script declares
    doubt: str | None = None  # why an edit was not made; such a command must not be run or shown

    @property
    def argv(self) -> tuple[str, ...]:
        return *self.launcher, *self.script

    @property
    def program(self) -> str:
        """This is the script, the module or the program, without its arguments."""
        return "".join(self.script[: name_length(self.script)][-1:])

    @cached_property
    def flags(self) -> Flags:
        return Flags(self.script[name_length(self.script) :], self.grammar)

    @cached_property
    def launcher_flags(self) -> Flags:
        return launcher_flags(self.launcher)

    def value(self, flag: str) -> str | None:
        return self.flags.value(flag)

    def has(self, flag: str) -> bool:
        return self.flags.has(flag)

    def with_flag(self, flag: str, value: object = True) -> "JobCommand":
        """The flag is set in place, or added. Without a value it is a switch, and is turned on."""
        return self._with_script_edit(_setting(flag, value), lambda: self.flags.with_value(flag, value))

    def without_flag(self, flag: str, values: int | None = None) -> "JobCommand":
        """`values` says how many the flag takes, in case the script does not declare that."""
        return self._with_script_edit(f"drop {flag}", lambda: self.flags.without(flag, values))

    def with_override(self, key: str, value: object) -> "JobCommand":
        """This sets the `key=value` words, and None drops them."""
        action = f"drop {key}" if value is None else _setting(key, value)
        return self._with_script_edit(action, lambda: self.flags.with_override(key, value))

    def assigned(self, key: str) -> str | None:
        """It returns the value of the last `key=value` word. Hydra lets one or two + stand before the key."""
        values = [word.partition("=")[2] for word in self.flags.words if _assigns(word, key)]
        return values[-1] if values else None

    def with_assigned(self, key: str, value: object) -> "JobCommand":
        """The `key=value` words are changed where they stand, or one is added at the end."""
        if self.assigned(key) is None:
            return replace(self, script=(*self.script, f"{key}={value}"))
        words = [f"{word.partition('=')[0]}={value}" if _assigns(word, key) else word for word in self.script]
        return replace(self, script=tuple(words))

    @property
    def variables(self) -> dict[str, str]:
        """These are set before the launcher. A NAME=value after it belongs to an option."""
        before = self.launcher[: len(self.launcher) - len(self.launcher_flags.words)]
        return dict(word.split("=", 1) for word in before if "=" in word and word[0].isupper())

    def with_variables(self, values: Mapping[str, str]) -> "JobCommand":
        """They stand right before the program, so that they reach it in a container too."""
        if not values:
            return self
        is_plain = is_env(self.launcher) or any(map(is_python, self.launcher))
        start = 0 if is_plain else len(self.launcher)
        argv = (*self.argv[:start], *with_assignments(self.argv[start:], values))
        return replace(self, launcher=argv[: -len(self.script)])

    def with_launcher_flag(self, flag: str, value: object = True) -> "JobCommand":
        old = self.launcher_flags
        try:
            new = old.with_value(flag, value)
        except UnclearEditError as error:
            return self.with_doubt(_setting(flag, value), str(error))
        return replace(self, launcher=self.launcher[: len(self.launcher) - len(old.words)] + new.words)

    def without_launcher_flag(self, flag: str) -> "JobCommand":
        """The flag takes one value."""
        old = self.launcher_flags
        try:
            new = old.without(flag, 1)
        except UnclearEditError as error:
            return self.with_doubt(f"drop {flag}", str(error))
        return replace(self, launcher=self.launcher[: len(self.launcher) - len(old.words)] + new.words)

    def with_doubt(self, action: str, why: str) -> "JobCommand":
        return replace(self, doubt=self.doubt or f"dstui cannot {action}: {why}")

    def _with_script_edit(self, action: str, edit: Callable[[], Flags]) -> "JobCommand":
        try:
            return replace(self, script=self.script[: name_length(self.script)] + edit().words)
        except UnclearEditError as error:
            return self.with_doubt(action, str(error))

    def line(self, before: str = "") -> str:
        """The line is ready to paste. `before` holds variable assignments or a program to run it under."""
        change_folder = f"cd {quoted(self.directory)} &&" if self.directory else ""
        return " ".join(part for part in (change_folder, before, shell_line(self.argv)) if part)

    @property
    def where_to_edit(self) -> str:
        """This is a sentence to append to a fix that changes the command."""
        return f" This command is built by {self.written_in}: make the change there." if self.written_in else ""


def _assigns(word: str, key: str) -> bool:
    return bool(re.match(rf"\+{{0,2}}{re.escape(key)}=", word))


def _setting(flag: str, value: object) -> str:
    return f"turn {flag} on" if value is True else f"set {flag} to {value}"
