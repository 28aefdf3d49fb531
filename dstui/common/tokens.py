"""This is the one tokeniser for command lines. It follows argparse, and marks what it had to guess."""

import re
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum

from dstui.common.frozen import frozen

MAIN = ""  # in place of a subcommand's name: the words before any subcommand


@frozen
class Option:
    """This is an option as a program declares it."""

    names: tuple[str, ...]
    least: int = 1  # values
    most: int | None = 1
    negations: tuple[str, ...] = ()  # those of its names that turn it off
    takes_rest: bool = False
    collects: bool = False  # each use adds to a list
    is_clear: bool = True  # False where the declaration does not show how many values it takes
    subcommand: str | None = MAIN  # None where the declaration does not show whose it is


def switch(*names: str) -> Option:
    return Option(names, least=0, most=0)


@frozen
class Grammar:
    """A grammar is what is known of a program's arguments. By default that is nothing."""

    options: tuple[Option, ...] = ()
    is_complete: bool = False  # the program declares nothing elsewhere
    abbreviates: bool = True
    has_positionals: bool = False
    rest_after: int | None = None  # after so many positional words, no word is an option
    subcommands: tuple[str, ...] = ()
    file_prefixes: str = ""  # a word that starts with one of these names a file of further words

    def option(self, name: str, subcommand: str) -> Option | None:
        found = [one for one in self.options if name in one.names and one.subcommand in (subcommand, None)]
        if len({(one.least, one.most, one.takes_rest) for one in found}) > 1:
            return replace(found[0], is_clear=False)
        return found[0] if found else None

    def abbreviated(self, start: str, subcommand: str) -> str | None:
        """It returns the name that `start` stands for, if that can only be one option's."""
        if not self.is_complete or not self.abbreviates:
            return None
        own = [one for one in self.options if one.subcommand in (subcommand, None)]
        found = {one.names: name for one in own for name in one.names if name.startswith(start)}
        if len(found) != 1:
            return None
        [name] = found.values()
        return name


class Kind(Enum):
    OPTION = "option"
    POSITIONAL = "positional"
    SUBCOMMAND = "subcommand"
    SEPARATOR = "separator"  # a bare --
    REST = "rest"  # a word that is passed on unread


@frozen
class Token:
    """A token is an option with its values, or one other word. It covers words[start:end]."""

    kind: Kind
    start: int
    end: int
    name: str = ""  # with an abbreviation written out
    values: tuple[str, ...] = ()
    option: Option | None = None
    prefix: str | None = None  # what stands before a value in the option's own word, such as `--x=` or `-b`
    is_bundled: bool = False  # it shares its word with other options, as in `-vx`
    subcommand: str = MAIN

    @property
    def is_guess(self) -> bool:
        """Nothing shows how many words this option takes, so the next one was taken for its value."""
        if self.kind is not Kind.OPTION or self.prefix is not None:
            return False
        return not self.option or not self.option.is_clear

    @property
    def is_open(self) -> bool:
        """A word that came after this token could become its value."""
        if self.is_guess:
            return True
        if not self.option or self.prefix is not None:
            return False
        return self.option.most is None or len(self.values) < self.option.most


def looks_like_option(word: str) -> bool:
    """A negative number, a lone dash and a text with a space in it are values."""
    return bool(re.match(r"-(?!\.?\d)[^\s=]+(?:=|\Z)", word))


def tokenise(words: Sequence[str], grammar: Grammar) -> list[Token]:
    tokens: list[Token] = []
    index = 0
    positionals = 0
    subcommand = MAIN
    while index < len(words):
        word = words[index]
        if word == "--":
            return [*tokens, Token(Kind.SEPARATOR, index, index + 1, subcommand=subcommand), *_rest(words, index + 1)]
        if options := _options_in(word, index, grammar, subcommand):
            tokens += [*options[:-1], _with_values(options[-1], words, grammar)]
        elif word in grammar.subcommands:
            subcommand = word
            tokens.append(Token(Kind.SUBCOMMAND, index, index + 1, values=(word,), subcommand=subcommand))
        else:
            positionals += 1
            tokens.append(Token(Kind.POSITIONAL, index, index + 1, values=(word,), subcommand=subcommand))
            if positionals == grammar.rest_after:
                return tokens + _rest(words, index + 1)
        index = tokens[-1].end
    return tokens


def _rest(words: Sequence[str], start: int) -> list[Token]:
    return [Token(Kind.REST, index, index + 1, values=(words[index],)) for index in range(start, len(words))]


def _options_in(word: str, index: int, grammar: Grammar, subcommand: str) -> list[Token]:
    """It returns the options that one word holds, without the values in the words after it."""
    if not word.startswith("-") or word == "-":
        return []
    name, equals, value = word.partition("=")
    token = Token(Kind.OPTION, index, index + 1, name, subcommand=subcommand)
    if not grammar.option(name, subcommand):
        if bundle := _short_options(word, token, grammar):
            return bundle
        if not looks_like_option(word):
            return []
        token = replace(token, name=grammar.abbreviated(name, subcommand) or name)
    token = replace(token, option=grammar.option(token.name, subcommand))
    if equals:
        token = replace(token, values=(value,), prefix=name + equals)
    return [token]


def _short_options(word: str, token: Token, grammar: Grammar) -> list[Token]:
    """It reads `-b64`, `-vv` and `-vb64`. The list is empty where the word may be something else."""
    found: list[Token] = []
    for place, letter in enumerate(word[1:], 2):
        option = grammar.option(f"-{letter}", token.subcommand)
        if not option:
            return []
        found.append(replace(token, name=f"-{letter}", option=option))
        value = word[place:]
        if option.most != 0 and value:
            if not grammar.is_complete and not value.isdecimal():  # -lr may be declared elsewhere, beside -l
                return []
            found[-1] = replace(found[-1], values=(value,), prefix=word[:place])
            break
    return [replace(one, is_bundled=len(found) > 1) for one in found]


def _with_values(token: Token, words: Sequence[str], grammar: Grammar) -> Token:
    if token.option and token.option.takes_rest:
        return replace(token, end=len(words), values=(*token.values, *words[token.end :]))
    if token.prefix is not None:
        return token
    values = _values_after(token, words, grammar)
    return replace(token, end=token.end + len(values), values=tuple(values))


def _values_after(token: Token, words: Sequence[str], grammar: Grammar) -> list[str]:
    option = token.option
    least, most = (option.least, option.most) if option and option.is_clear else (0, 1)
    values: list[str] = []
    for index in range(token.end, len(words)):
        if len(values) == most:
            break
        word = words[index]
        # A value that must be there may start with a dash: click takes it, and argparse would not have run.
        if len(values) >= least and (word == "--" or _options_in(word, index, grammar, token.subcommand)):
            break
        values.append(word)
    return values
