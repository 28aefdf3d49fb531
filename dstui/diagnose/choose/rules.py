"""A rule is a named function that says whether a candidate is to be preferred."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
Rule = Callable[[T], bool]


def ranked(candidates: Iterable[T], rules: Sequence[Rule[T]]) -> list[T]:
    """An earlier rule counts before all later ones. Candidates that no rule tells apart keep their order."""
    return sorted(candidates, key=lambda candidate: [not rule(candidate) for rule in rules])


def best(candidates: Iterable[T], rules: Sequence[Rule[T]]) -> T | None:
    return next(iter(ranked(candidates, rules)), None)
