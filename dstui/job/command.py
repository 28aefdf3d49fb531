"""A job's command line, edits to it, and safe quoting."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace

from dstui.model.frozen import frozen


def quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # Bash's $'...' keeps the value and puts no control character on the terminal.
    escaped = (chr(b) if 32 <= b < 127 and chr(b) not in "'\\" else f"\\x{b:02x}" for b in _bytes(word))
    return f"$'{''.join(escaped)}'"


def shell_line(words: Sequence[str]) -> str:
    return " ".join(map(quoted, words))


def as_count(value: object) -> int | None:
    """A whole number from a command line or a configuration file."""
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


def _bytes(word: str) -> bytes:
    try:
        return os.fsencode(word)
    except UnicodeEncodeError:
        return word.encode(errors="replace")


@frozen
class JobCommand:
    launcher: tuple[str, ...]  # everything before the script
    script: tuple[str, ...]  # the script and its arguments
    directory: str | None = None  # where it must run, if not where the user's own command ran
    written_in: str | None = None  # the wrapper that holds this command

    @property
    def argv(self) -> tuple[str, ...]:
        return *self.launcher, *self.script

    @property
    def launcher_flags(self) -> "JobCommand":
        return JobCommand((), self.launcher)

    def spelt(self, flag: str) -> str:
        """The flag as this command writes it: many parsers take both dashes and underscores."""
        names = (word.partition("=")[0] for word in self.script)
        return next((name for name in names if name.replace("-", "_") == flag.replace("-", "_")), flag)

    def value(self, flag: str) -> str | None:
        """What follows the flag's last use, as argparse reads it. Empty for a switch, None when absent."""
        flag = self.spelt(flag)
        for index in reversed(range(len(self.script))):
            name, equals, value = self.script[index].partition("=")
            if name == flag:
                following = self.script[index + 1 : index + 2]
                return value if equals else next((word for word in following if not word.startswith("--")), "")
        return None

    def number(self, flag: str) -> int | None:
        return as_count(self.value(flag))

    def has(self, flag: str) -> bool:
        return self.value(flag) is not None

    def with_flag(self, flag: str, value: object = None) -> "JobCommand":
        """With the flag set in place, or added. Without a value it is a switch."""
        if not self.has(flag):
            return replace(self, script=(*self.script, flag, *([] if value is None else [str(value)])))
        words, flag = list(self.script), self.spelt(flag)
        for index, word in reversed(list(enumerate(self.script if value is not None else ()))):
            if word == flag:
                is_switch = all(following.startswith("--") for following in words[index + 1 : index + 2])
                words[index + 1 : index + 2 - is_switch] = [str(value)]
            elif word.startswith(flag + "="):
                words[index] = f"{flag}={value}"
        return replace(self, script=tuple(words))

    def without_flags(self, flags: Sequence[str]) -> "JobCommand":
        """Without them and their values."""
        kept, dropping = [], False
        for word in self.script:
            dropping = word.partition("=")[0] in flags if word.startswith("--") else dropping
            kept += [] if dropping else [word]
        return replace(self, script=tuple(kept))

    def with_launcher_flag(self, flag: str, value: object = None) -> "JobCommand":
        return replace(self, launcher=self.launcher_flags.with_flag(flag, value).script)

    def line(self, before: str = "") -> str:
        """Ready to paste. `before` holds variable assignments or a program to run it under."""
        parts = [f"cd {quoted(self.directory)} &&" if self.directory else "", before]
        return " ".join(filter(None, [*parts, shell_line(self.argv)]))

    @property
    def where_to_edit(self) -> str:
        """A sentence to append to a fix that changes the command."""
        return f" This command is built by {self.written_in}: make the change there." if self.written_in else ""
