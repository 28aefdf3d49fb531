"""The scanner finds the few lines of a block that deserve a closer look."""

import re
from collections.abc import Iterable
from functools import lru_cache

_ZEROS = bytes.maketrans(b"\r0123456789", b"\n" + b"0" * 10)
_WORTH_COMPILING = 8 << 20  # bytes of log
_LONGEST_CACHED = 1024  # bytes of shapes
# hyperscan's shortest literal sets its stride. With three bytes it is two, which is the fastest on logs by a third.
_SETS_THE_STRIDE = b"\xff\xfe\xfd"


class Scanner:
    def __init__(self, literals: Iterable[str]) -> None:
        self._all = frozenset(literal.encode() for literal in literals)
        self._literals = [(literal, literal.translate(_ZEROS)) for literal in self._all]
        # A live log repeats its shapes read after read.
        self._cached_possible_in = lru_cache(maxsize=256)(self._possible_in)

    def hits(self, block: bytes) -> list[int]:
        """It returns the offsets at which a literal occurs, in order."""
        return [position for position, _ in self.matches(block)]

    def matches(
        self, block: bytes, without: frozenset[bytes] = frozenset(), to_come: int = 0
    ) -> list[tuple[int, bytes]]:
        """Both ways give the same result. hyperscan takes time to set up, and does not exist everywhere."""
        if to_come >= _WORTH_COMPILING:
            literals = self._all - without if without else self._all
            if compiled := _compiled(literals):
                return compiled.matches(block)
        return self._matches_by_shape(block, without)

    def _matches_by_shape(self, block: bytes, without: frozenset[bytes]) -> list[tuple[int, bytes]]:
        """A training log has few distinct lines once every digit is 0, so most literals are ruled out on those."""
        if len(block) < 2:
            return []
        shapes = b"\n".join(set(block.translate(_ZEROS).split(b"\n")))
        possible = self._cached_possible_in(shapes) if len(shapes) < _LONGEST_CACHED else self._possible_in(shapes)
        return sorted(_occurrences(block, (literal for literal in possible if literal not in without)))

    def _possible_in(self, shapes: bytes) -> list[bytes]:
        return [literal for literal, shape in self._literals if shape in shapes]


def _occurrences(block: bytes, literals: Iterable[bytes]) -> list[tuple[int, bytes]]:
    found = []
    for literal in literals:
        position = block.find(literal)
        while position >= 0:
            found.append((position, literal))
            position = block.find(literal, position + 1)
    return found


class _Hyperscan:
    def __init__(self, literals: frozenset[bytes]) -> None:
        import hyperscan

        self._short = [literal for literal in literals if len(literal) < len(_SETS_THE_STRIDE)]
        self._longer = sorted(literals.difference(self._short))
        self._starts = [*map(_start_of, self._longer), _SETS_THE_STRIDE]
        self._database = hyperscan.Database()
        self._database.compile(self._starts, ids=list(range(len(self._starts))), literal=True)

    def matches(self, block: bytes) -> list[tuple[int, bytes]]:
        # One byte is ruled out many times faster than two.
        found = _occurrences(block, (literal for literal in self._short if literal[0] in block))
        literals, starts = self._longer, self._starts

        def on_match(index: int, _start: int, end: int, _flags: int, _context: object) -> None:
            position = end - len(starts[index])
            if index < len(literals) and block.startswith(literals[index], position):
                found.append((position, literals[index]))

        self._database.scan(block, on_match)
        return sorted(found)


def _start_of(literal: bytes) -> bytes:
    """A literal that ends in many spaces would make hyperscan look closely at every bar and every padded column."""
    padding = re.search(rb"\S   ", literal)
    return literal[: padding.end()] if padding else literal


@lru_cache(maxsize=2)
def _compiled(literals: frozenset[bytes]) -> _Hyperscan | None:
    try:
        return _Hyperscan(literals)
    except Exception:  # it is not installed, or this CPU lacks its instructions
        return None
