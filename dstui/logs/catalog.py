"""Load signatures from TOML, and match a line against them."""

import re
from collections.abc import Iterable
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

from dstui.common import toml
from dstui.common.causes import CAUSE_IDS
from dstui.common.clues import CONFIDENCES, COUNTS, IN_AN_EXCEPTION, ROLES, Signature
from dstui.common.errors import InputError, reason
from dstui.logs.prefixes import split_speakers

_SHORTEST_LITERAL = 3
_LONGEST_LINE = 4_000  # a regex sees no more than this, so that no line can make it slow


class Catalog:
    """The first signature that matches wins: the user's own, then by role, the specific before the vague."""

    def __init__(self, bundled: Iterable[Signature], own: Iterable[Signature] = ()) -> None:
        own = list(own)
        replaced = {signature.id for signature in own}
        kept = (signature for signature in bundled if signature.id not in replaced)
        self.signatures = [*sorted(own, key=_precedence), *sorted(kept, key=_precedence)]
        self._literals = [(literal, signature) for signature in self.signatures for literal in signature.literal]

    def match(self, text: str, raised: bool = True) -> tuple[Signature | None, dict[str, str]]:
        """`raised` says that the text is an exception or the rest of its message."""
        for literal, signature in self._literals:
            if literal not in text or (signature.counts == IN_AN_EXCEPTION and not raised):
                continue
            if signature.regex is None:
                return signature, {}
            start = max(0, text.find(literal) - _LONGEST_LINE // 2) if len(text) > _LONGEST_LINE else 0
            if found := re.search(signature.regex, text[start : start + _LONGEST_LINE]):
                return signature, {name: value for name, value in found.groupdict().items() if value is not None}
        return None, {}

    def failed_examples(self, signature: Signature) -> list[str]:
        problems = [] if signature.examples else ["it has no examples"]
        for example in signature.examples:
            if (winner := self._match_example(example)) != signature:
                problems.append(f"{f'{winner.id} wins' if winner else 'no match for'} its example {example!r}")
        wrongly = (example for example in signature.counter_examples if self._match_example(example) == signature)
        return problems + [f"it matches its counter-example {example!r}" for example in wrongly]

    def _match_example(self, line: str) -> Signature | None:
        """With its prefixes taken off, as in a log."""
        return next(filter(None, (self.match(content)[0] for _, content in split_speakers(line))), None)


def _precedence(signature: Signature) -> tuple[bool, int, int]:
    return signature.vague, ROLES.index(signature.role), CONFIDENCES.index(signature.confidence) * signature.vague


def read_signatures(path: Path) -> list[Signature]:
    """Raises InputError, naming the file and the signature."""
    try:
        content = toml.loads(path.read_text(encoding="utf-8-sig"))
        entries = content.get("signature")
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise ValueError("it has no [[signature]] table")
        return [_signature(entry, number) for number, entry in enumerate(entries, 1)]
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {reason(error)}") from error


def _signature(entry: dict[str, Any], number: int) -> Signature:
    name = f"signature {entry.get('id', number)}"
    values = dict(entry)
    for key, value in entry.items():
        if key not in _KEYS:
            raise ValueError(f"{name} has an unknown key, {key}")
        if key in ("literal", "examples", "counter_examples"):
            values[key] = tuple(value) if isinstance(value, list) else (value,)
        items = values[key] if isinstance(values[key], tuple) else [value]
        if not all(isinstance(item, bool if key == "vague" else str) for item in items):
            raise ValueError(f"{name}: {key} must be {'true or false' if key == 'vague' else 'text'}")
    if missing := [key for key in ("id", "role", "literal") if not values.get(key)]:
        raise ValueError(f"{name} lacks {' and '.join(missing)}")
    signature = Signature(**values)
    choices = {"role": ROLES, "confidence": CONFIDENCES, "counts": COUNTS}
    for key, allowed in (choices | {"cause": CAUSE_IDS} if signature.role in ("cause", "symptom") else choices).items():
        if getattr(signature, key) not in allowed:
            raise ValueError(f"{name}: {key} must be one of {', '.join(allowed)}")
    if any(len(literal) < _SHORTEST_LITERAL or "\n" in literal for literal in signature.literal):
        raise ValueError(f"{name}: a literal must be one line of at least {_SHORTEST_LITERAL} characters")
    return signature


def check_regex(signature: Signature) -> None:
    """Apart from loading, because the bundled ones are compiled only when their literal is found."""
    try:
        re.compile(signature.regex or "")
    except re.error as error:
        raise ValueError(f"signature {signature.id}: its regex is wrong: {error}") from error


_KEYS = {field.name for field in fields(Signature)} - {"own"}


@cache
def bundled() -> Catalog:
    files = sorted((Path(__file__).parent / "signatures").glob("*.toml"))
    return Catalog(signature for path in files for signature in read_signatures(path))
