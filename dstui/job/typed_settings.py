"""This module reads a command's words as named settings, whatever their order and spelling."""

import re
from collections.abc import Iterator, Mapping

from dstui.common.tokens import Kind, Token
from dstui.job.flags import Flags
from dstui.job.setting_values import Value, setting_name, value_of, values_of_flag

POSITIONAL = "arguments"  # the name of the words that belong to no flag
_OVERRIDE = r"\+{0,2}[A-Za-z_][\w.@/-]*=(?!=)"
_TAKES_OVERRIDES = r"(?:\w+_)?(?:opts|options|overrides?|set)"
_SETTINGS_FLAG = r"(?:\w+_)?(?:config|cfg|conf|args|arguments|params|hparams|recipe)(?:_file|_path)?|c"


def settings_files(flags: Flags) -> list[str]:
    """It returns the words that name a file of settings. After another flag, JSON is more likely data."""
    found = []
    for token in flags.tokens:
        may_be_json = token.kind is not Kind.OPTION or re.fullmatch(_SETTINGS_FLAG, setting_name(token.name))
        suffixes = (".yaml", ".yml", ".toml", ".json") if may_be_json else (".yaml", ".yml", ".toml")
        found += [word for word in token.values if word.endswith(suffixes) and not re.match(_OVERRIDE, word)]
    return found


def typed_values(flags: Flags, defaults: Mapping[str, Value], files: list[str]) -> dict[str, Value]:
    """The words in `files` are left out, as their content counts. The last use of a flag holds."""
    found: dict[str, Value] = {}
    for name, text in _pairs(flags, files):
        positive = defaults.get(name.removeprefix("no_")) if name.startswith("no_") else None
        if positive and positive.text == "true" and text == "true":
            found[name.removeprefix("no_")] = value_of(False)
        else:
            found |= values_of_flag(name, text)
    return found


def _pairs(flags: Flags, files: list[str]) -> Iterator[tuple[str, str]]:
    words: dict[str, list[str]] = {}
    open_name = POSITIONAL  # an undeclared flag may take a list
    for token in flags.tokens:
        values = [word for word in token.values if word not in files]
        if token.values and not values:
            open_name = POSITIONAL
        elif _holds_overrides(token):
            words |= {setting_name(word.partition("=")[0]): [word.partition("=")[2]] for word in values}
            open_name = POSITIONAL
        elif token.kind is Kind.OPTION:
            name, switched = _name_and_switch(token)
            earlier = words.get(name, []) if token.option and token.option.collects else []
            words[name] = earlier + (values or [switched])
            open_name = name if token.is_guess else POSITIONAL
        elif values:
            words.setdefault(open_name, []).extend(values)
    return ((name, " ".join(values)) for name, values in words.items())


def _holds_overrides(token: Token) -> bool:
    if token.kind is Kind.OPTION and not re.fullmatch(_TAKES_OVERRIDES, setting_name(token.name)):
        return False
    return bool(token.values) and all(re.match(_OVERRIDE, word) for word in token.values)


def _name_and_switch(token: Token) -> tuple[str, str]:
    """It returns the longest of a flag's names, and what the flag says without a value."""
    option = token.option
    positive = [name for name in option.names if name not in option.negations] if option else []
    if not option or not positive:
        return setting_name(token.name), "true"
    return setting_name(max(positive, key=len)), "false" if token.name in option.negations else "true"
