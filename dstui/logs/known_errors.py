"""This module holds the known errors of known/. Parsing them all would take longer than a whole diagnosis, so each is
parsed only when one of its literals has been found.
"""

import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import tomli

from dstui.common.known_error import KnownError, Where
from dstui.logs.condition_table import specifiers_in
from dstui.logs.signature_file import fixes_in

FOLDER = Path(__file__).parent / "known"
_HEADING = "[[error]]\n"
_LITERALS = re.compile(r"\nliteral = (.*)")
_JSON = json.JSONDecoder()


class _Entry(NamedTuple):
    literals: list[str]
    where: Where
    text: str


class Shelf:
    def __init__(self, texts: list[str]) -> None:
        self._entries = [_entry(part) for text in texts for part in f"\n{text}".split(f"\n{_HEADING}")[1:]]

    def named_in(self, text: str, where: Where) -> Iterator[KnownError]:
        for entry in self._entries:
            if entry.where == where and any(literal in text for literal in entry.literals):
                yield _parsed(entry.text)

    def of_broken_versions(self) -> list[KnownError]:
        return [_parsed(entry.text) for entry in self._entries if "\nbroken = " in entry.text]

    def all(self) -> list[KnownError]:
        return [_parsed(entry.text) for entry in self._entries]


@cache
def bundled() -> Shelf:
    return Shelf([path.read_text(encoding="utf-8") for path in sorted(FOLDER.glob("*.toml"))])


def _entry(text: str) -> _Entry:
    """The literals stand on one line, in a form that is JSON too."""
    found = _LITERALS.search(text)
    assert found, text
    literals, _ = _JSON.raw_decode(found[1])
    return _Entry(literals, "log" if '\nwhere = "log"' in text else "message", _HEADING + text)


@cache
def _parsed(text: str) -> KnownError:
    (table,) = tomli.loads(text)["error"]
    values: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in table.items()}
    values["fixes"] = fixes_in(table["fixes"], table["id"])
    values["broken"] = specifiers_in(table.get("broken", {}), f"{table['id']}: broken")
    return KnownError(**values)
