"""The Catalog holds the signatures, and matches a line against them."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import get_args

from dstui.common.causes import CONFIDENCES
from dstui.common.clues import IN_AN_EXCEPTION, Role, Signature
from dstui.common.xids import with_xid_codes
from dstui.logs.prefixes import split_speakers
from dstui.logs.signature_file import read_signatures

_ROLES = get_args(Role)
_LONGEST_LINE = 4_000  # a regex sees no more than this, so that no line can make it slow
_ZEROS = str.maketrans("123456789", "0" * 9)
_LONGEST_CACHED = 500  # characters


class Catalog:
    """The first signature that matches wins: the user's own, then by role, the specific before the vague."""

    def __init__(self, bundled: Iterable[Signature], own: Iterable[Signature] = ()) -> None:
        kept = {signature.id: signature for signature in bundled}
        own = [_in_place_of(kept.pop(signature.id, None), signature) for signature in own]
        self.signatures = [*sorted(own, key=_precedence), *sorted(kept.values(), key=_precedence)]
        self._literals = [(literal, signature) for signature in self.signatures for literal in signature.literal]
        self._shapes = [literal.translate(_ZEROS) for literal, _ in self._literals]
        # Ranks and retries repeat a message with other numbers.
        self._cached_possible_in = lru_cache(maxsize=512)(self._possible_in)

    def match(self, text: str, raised: bool = True) -> tuple[Signature | None, dict[str, str]]:
        """`raised` says that the text is an exception or the rest of its message."""
        is_short = len(text) <= _LONGEST_CACHED
        for literal, signature in self._cached_possible_in(text.translate(_ZEROS)) if is_short else self._literals:
            if literal not in text or (signature.counts == IN_AN_EXCEPTION and not raised):
                continue
            if raised and signature.is_layout:
                continue
            if signature.regex is None:
                return signature, {}
            start = max(0, text.find(literal) - _LONGEST_LINE // 2) if len(text) > _LONGEST_LINE else 0
            if found := re.search(signature.regex, text[start : start + _LONGEST_LINE]):
                return signature, {name: value for name, value in found.groupdict().items() if value is not None}
        return None, {}

    def _possible_in(self, shape: str) -> list[tuple[str, Signature]]:
        """A text's shape has 0 for every digit."""
        return [entry for entry, part in zip(self._literals, self._shapes, strict=True) if part in shape]

    def failed_examples(self, signature: Signature) -> list[str]:
        problems = [] if signature.examples else ["it has no examples"]
        for example in signature.examples:
            winner = self._match_example(example)
            if not winner:
                problems.append(f"no match for its example {example!r}")
            elif not _is_the_same(winner, signature):
                problems.append(f"{winner.id} wins its example {example!r}")
        for example in signature.counter_examples:
            if (winner := self._match_example(example)) and _is_the_same(winner, signature):
                problems.append(f"it matches its counter-example {example!r}")
        return problems

    def _match_example(self, line: str) -> Signature | None:
        """Its prefixes are taken off, as in a log."""
        matches = (self.match(content, raised) for _, content in split_speakers(line) for raised in (True, False))
        return next((signature for signature, _ in matches if signature), None)


def _in_place_of(replaced: Signature | None, own: Signature) -> Signature:
    """The line still comes from where it came from."""
    return replace(own, source=replaced.source) if replaced and own.source == "job" else own


def _is_the_same(listed: Signature, signature: Signature) -> bool:
    return listed == _in_place_of(listed, signature)


def _precedence(signature: Signature) -> tuple[bool, int, int]:
    doubt = CONFIDENCES.index(signature.confidence) if signature.vague else 0
    return signature.vague, _ROLES.index(signature.role), doubt


@cache
def bundled() -> Catalog:
    files = sorted((Path(__file__).parent / "signatures").glob("*.toml"))
    return Catalog(_with_xid_codes(signature) for path in files for signature in read_signatures(path))


def _with_xid_codes(signature: Signature) -> Signature:
    return (
        replace(signature, regex=with_xid_codes(signature.regex))
        if signature.regex and "Xids)" in signature.regex
        else signature
    )
