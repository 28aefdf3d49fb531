"""This module reads and edits one program's arguments. An edit changes the option that it names and no other word."""

import re
from collections.abc import Sequence
from dataclasses import field, replace
from functools import cached_property

from dstui.common.frozen import frozen
from dstui.common.tokens import MAIN, Grammar, Kind, Option, Token, looks_like_option, tokenise
from dstui.common.words import shortened

_BOOLEANS = ("true", "false", "yes", "no")


class UnclearEditError(Exception):
    """An edit depends on the role of a word, and nothing shows that role. The message says why."""


def as_count(value: object) -> int | None:
    """It reads a whole number from a command line or a configuration file."""
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


@frozen
class Flags:
    """Flags are the words after a program's name. The edits raise UnclearEditError."""

    words: tuple[str, ...] = ()
    grammar: Grammar = field(default_factory=Grammar)

    @cached_property
    def tokens(self) -> list[Token]:
        return tokenise(self.words, self.grammar)

    @cached_property
    def options(self) -> list[Token]:
        return [token for token in self.tokens if token.kind is Kind.OPTION]

    @cached_property
    def _declared_names(self) -> dict[str, str]:
        """This holds each declared name, by itself and by its spelling with underscores."""
        names = [name for option in self.grammar.options for name in option.names]
        return {_underscored(name): name for name in reversed(names)} | {name: name for name in names}

    def declared_name(self, flag: str) -> str | None:
        """It returns the flag as the program spells it, with dashes or with underscores."""
        return self._declared_names.get(flag) or self._declared_names.get(_underscored(flag))

    def uses(self, flag: str) -> list[Token]:
        """It returns the tokens that give the flag, under any of its names."""
        declared = self.declared_name(flag)

        def gives_it(token: Token) -> bool:
            if token.option:
                return declared in token.option.names
            if declared and self.grammar.is_complete:
                return token.name == flag
            return _underscored(token.name) == _underscored(flag)

        return [token for token in self.options if gives_it(token)]

    def value(self, flag: str) -> str | None:
        """It returns the value of the flag's last use. That is empty for a switch, and None when the flag is absent."""
        uses = self.uses(flag)
        if not uses:
            return None
        return "False" if _turns_off(uses[-1]) else " ".join(uses[-1].values)

    def number(self, flag: str) -> int | None:
        return as_count(self.value(flag))

    def has(self, flag: str) -> bool:
        return bool(self.uses(flag))

    def override(self, key: str) -> str | None:
        """It returns the value of the last `key=value` word."""
        found = self._overrides(key)
        return self.words[found[-1][0]].partition("=")[2] if found else None

    def with_value(self, flag: str, value: object) -> "Flags":
        """True turns a switch on, and False turns it off."""
        self._check_all_is_seen(flag, value)
        uses = self.uses(flag)
        if not uses:
            return self._with_added(flag, value)
        if len(uses) > 1 and uses[0].option and uses[0].option.collects:
            raise UnclearEditError("the script makes a list of its uses")
        edited = self
        for token in reversed(uses):
            edited = edited._with_replaced(token, self._rewritten(token, value))
        return edited

    def without(self, flag: str, values: int | None = None) -> "Flags":
        """`values` says how many the flag takes, in case the program does not declare that."""
        undeclared = tuple(token.name for token in self.uses(flag) if not token.option)
        edited = self
        if undeclared and values is not None:
            assumed = Option(undeclared, values, values, subcommand=None)
            edited = replace(self, grammar=replace(self.grammar, options=(*self.grammar.options, assumed)))
        while uses := edited.uses(flag):
            _check_value_is_its_own(uses[-1])
            edited = edited._with_replaced(uses[-1], [])
        return replace(self, words=edited.words)

    def with_override(self, key: str, value: object) -> "Flags":
        """None takes the `key=value` words out."""
        words = list(self.words)
        for index, token in reversed(self._overrides(key)):
            if token.kind is Kind.OPTION:
                raise UnclearEditError(f"{_shown(words[index])} may be a setting or a value of {_shown(token.name)}")
            words[index : index + 1] = [] if value is None else [f"{key}={value}"]
        return replace(self, words=tuple(words))

    def _overrides(self, key: str) -> list[tuple[int, Token]]:
        """It returns the places of the `key=value` words. The one value of a declared option is none of them."""
        found = []
        for token in self.tokens:
            is_single = token.option and token.option.most == 1 and not token.option.collects and not token.is_guess
            if not is_single:
                found += [(at, token) for at in range(token.start, token.end) if self.words[at].startswith(f"{key}=")]
        return found

    def _check_all_is_seen(self, flag: str, value: object) -> None:
        """The flag may have a value that `uses` does not find."""
        for word in self.words:
            if word.startswith(tuple(self.grammar.file_prefixes)):
                raise UnclearEditError(f"it may also stand in {_shown(word)}")
        if self.grammar.abbreviates and as_count(value) is not None:
            self._check_no_abbreviation_follows(flag)

    def _check_no_abbreviation_follows(self, flag: str) -> None:
        uses = self.uses(flag)
        for token in self.options:
            if token.option or (uses and token.start <= uses[-1].start) or as_count("".join(token.values)) is None:
                continue
            if _underscored(flag).startswith(_underscored(token.name)):
                raise UnclearEditError(f"{_shown(token.name)} may be short for it")

    def _rewritten(self, token: Token, value: object) -> list[str]:
        word = self.words[token.start]
        if token.option and _is_switch(token.option):
            return _switch_words(token.option, value, None if _turns_off(token) else word)
        if len(token.values) > 1:
            raise UnclearEditError("it has a list of values")
        if token.prefix is not None:
            return [f"{token.prefix}{value}"]
        if value is True and not token.values:
            return [word]
        if isinstance(value, bool):
            _check_value_is_its_own(token)
        else:
            self._check_no_list_follows(token)
        return _valued_words(word, value)

    def _check_no_list_follows(self, token: Token) -> None:
        if token.is_guess and token.end < len(self.words) and as_count(self.words[token.end]) is not None:
            raise UnclearEditError("it may have a list of values")

    def _with_replaced(self, token: Token, words: Sequence[str]) -> "Flags":
        if token.is_bundled and not (words and token.values):
            raise UnclearEditError(f"it shares the word {_shown(self.words[token.start])} with other options")
        if not words:
            self._check_gap_can_close(token)
        return replace(self, words=(*self.words[: token.start], *words, *self.words[token.end :]))

    def _check_gap_can_close(self, dropped: Token) -> None:
        """The word after a dropped option must not become a value of the option before it."""
        earlier = [token for token in self.options if token.end <= dropped.start]
        if not earlier or dropped.end == len(self.words) or looks_like_option(self.words[dropped.end]):
            return
        before = earlier[-1]
        if before.is_guess or (before.is_open and before.end == dropped.start):
            following = _shown(self.words[dropped.end])
            raise UnclearEditError(f"{following} could then become a value of {_shown(before.name)}")

    def _with_added(self, flag: str, value: object) -> "Flags":
        name = self.declared_name(flag) or flag
        subcommand, option = self._owner(name)
        if option and _is_switch(option):
            words = _switch_words(option, value, None)
        elif value is True and not (option and option.least):
            words = [name]
        else:
            words = _valued_words(name, value)
        index = self._place_for(option, subcommand)
        edited = replace(self, words=(*self.words[:index], *words, *self.words[index:]))
        for token in edited.options:
            if token.start == index and token.end > index + len(words):
                raise UnclearEditError(f"it could take {_shown(self.words[index])} for its value")
        return edited

    def _owner(self, name: str) -> tuple[str, Option | None]:
        """It returns the subcommand among whose words the option belongs, and its declaration there."""
        chosen = [token.subcommand for token in self.tokens if token.kind is Kind.SUBCOMMAND]
        for subcommand in (*reversed(chosen), MAIN):
            option = self.grammar.option(name, subcommand)
            if option and option.subcommand is not None:
                return subcommand, option
        if self.grammar.subcommands:
            raise UnclearEditError("the script does not show that this subcommand takes it")
        return MAIN, None

    def _place_for(self, option: Option | None, subcommand: str) -> int:
        """A new option goes at the end, unless it would not be read as an option there."""
        if not self.tokens:
            return 0
        is_unclear = option is not None and self._ends_in_unexplained_word()
        if self.tokens[-1].subcommand == subcommand and not self._ends_in_rest() and not is_unclear:
            return len(self.words)
        # Before another option it neither takes a positional word nor parts two of them.
        if own := [token for token in self.options if token.subcommand == subcommand]:
            return own[-1].start
        if is_unclear:
            raise UnclearEditError(f"the script does not show whether it goes before or after {_shown(self.words[-1])}")
        return self._start_of(subcommand)

    def _ends_in_rest(self) -> bool:
        """The last words are, or may be, ones that the program passes on unread."""
        last = self.tokens[-1]
        if last.kind in (Kind.SEPARATOR, Kind.REST) or (last.option and last.option.takes_rest):
            return True
        return last.kind is Kind.POSITIONAL and self.grammar.rest_after is not None

    def _ends_in_unexplained_word(self) -> bool:
        """A parser that is partly built elsewhere may take all words from the first positional one."""
        is_explained = self.grammar.is_complete or self.grammar.has_positionals
        return self.tokens[-1].kind is Kind.POSITIONAL and not is_explained

    def _start_of(self, subcommand: str) -> int:
        for token in self.tokens:
            if token.kind is Kind.SUBCOMMAND and token.subcommand == subcommand:
                return token.end
        return 0


def _is_switch(option: Option) -> bool:
    return option.is_clear and option.most == 0


def _switch_words(option: Option, value: object, typed: str | None) -> list[str]:
    """`typed` is the name that turns it on in the command."""
    if value is True:
        return [typed] if typed else [name for name in option.names if name not in option.negations][:1]
    if value is False:
        return list(option.negations[:1])
    raise UnclearEditError("the script declares it without a value")


def _valued_words(name: str, value: object) -> list[str]:
    if name.startswith("--") and str(value).startswith("-"):  # argparse takes -1e-4 for an option
        return [f"{name}={value}"]
    return [name, str(value)]


def _check_value_is_its_own(token: Token) -> None:
    if token.is_guess and token.values and token.values[0].lower() not in _BOOLEANS:
        raise UnclearEditError(
            f"the script does not show whether {_shown(token.values[0])} is its value or a positional argument"
        )


def _turns_off(token: Token) -> bool:
    return token.option is not None and token.name in token.option.negations


def _underscored(name: str) -> str:
    return re.sub(r"(?<=\w)-", "_", name)


def _shown(word: str) -> str:
    return repr(shortened(word, 60))
