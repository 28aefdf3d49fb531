"""This module gives a setting's value in two forms: as the user typed it, and as what it means."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from dstui.common.frozen import frozen
from dstui.job.documents import Document

_NUMBER = r"[+-]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40})(?:[eE][+-]?\d{1,3})?"
_WORDS = {"true": "true", "yes": "true", "false": "false", "no": "false", "none": "none", "null": "none"}


@frozen
class Value:
    text: str
    meaning: tuple[object, ...]  # equal for two spellings of one value
    is_default: bool = False


def value_of(given: object, is_default: bool = False) -> Value:
    """It takes the text of a flag, or what a file holds. A list means the same with commas, spaces or brackets."""
    text = _text_of(given)
    parts = re.split(r"[\s,]+", text.strip().removeprefix("[").removesuffix("]").strip())
    return Value(text, tuple(_meaning_of(part.strip("'\"")) for part in parts), is_default)


def exactly(text: str) -> Value:
    """It is for a name or a version, of which 1.10 is not 1.1."""
    return Value(text, (text,))


def is_number(text: str) -> bool:
    return bool(re.fullmatch(_NUMBER, text))


def setting_name(flag: str) -> str:
    return flag.lstrip("-+").replace("-", "_")


def values_in(document: Document, text: str | None = None) -> dict[str, Value]:
    """The keys have dots. With the file's text, a number keeps its spelling."""
    return dict(_leaves(document.data, _as_typed(document, text) if text else None, ""))


def values_of_flag(name: str, text: str) -> dict[str, Value]:
    """A flag may hold a table in JSON, which a file would hold as a section."""
    with suppress(ValueError, RecursionError):
        if text.startswith("{"):
            return dict(_leaves(json.loads(text, parse_float=str), None, f"{name}."))
    return {name: value_of(text)}


def _leaves(section: Mapping[Any, Any], typed: object, prefix: str) -> Iterator[tuple[str, Value]]:
    for key, item in section.items():
        name = prefix + setting_name(str(key))
        spelled = typed.get(str(key)) if isinstance(typed, dict) else None
        if isinstance(item, dict):
            yield from _leaves(item, spelled, f"{name}.")
        elif isinstance(spelled, str) and value_of(spelled).meaning == value_of(item).meaning and item is not None:
            yield name, value_of(spelled)
        elif item is not None:
            yield name, value_of(item)


def _as_typed(document: Document, text: str) -> object:
    import yaml

    with suppress(ValueError, RecursionError, yaml.YAMLError):
        if document.is_yaml:
            return yaml.load(text, yaml.BaseLoader)  # it makes nothing but texts, lists and tables
        return json.loads(text.lstrip("\ufeff"), parse_float=str)
    return None


def _text_of(given: object) -> str:
    if isinstance(given, bool):
        return str(given).lower()
    if isinstance(given, list | tuple):
        return f"[{', '.join(map(_text_of, given))}]"
    if isinstance(given, dict):
        return "{" + ", ".join(sorted(f"{key}: {_text_of(item)}" for key, item in given.items())) + "}"
    return str(given)


def _meaning_of(word: str) -> object:
    if is_number(word):
        return Decimal(word)
    if "/" in word and "://" not in word:
        return posixpath.normpath(word)
    return _WORDS.get(word.lower(), word)
