"""Find the few lines of a block that deserve a closer look."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

_ZEROS = bytes.maketrans(b"\r0123456789", b"\n" + b"0" * 10)
_WORTH_COMPILING = 8 << 20  # bytes of log
_SHORT = 1024


class Scanner:
    def __init__(self, literals: Iterable[str]) -> None:
        self._all = frozenset(literal.encode() for literal in literals)
        self._literals = [(literal, literal.translate(_ZEROS)) for literal in self._all]
        self._candidates = lru_cache(maxsize=256)(self._possible_in)  # a live log repeats its shapes read after read

    def hits(self, block: bytes) -> list[int]:
        """The offsets at which a literal occurs, in order."""
        return [position for position, _ in self.matches(block)]

    def matches(
        self, block: bytes, without: frozenset[bytes] = frozenset(), to_come: int = 0
    ) -> list[tuple[int, bytes]]:
        """Both ways give the same result. hyperscan takes time to set up, and does not exist everywhere."""
        if to_come >= _WORTH_COMPILING and (compiled := _compiled(self._all - without if without else self._all)):
            database, wanted, single_bytes = compiled
            found = _occurrences(block, single_bytes)
            database.scan(block, lambda index, _, end, *__: found.append((end - len(wanted[index]), wanted[index])))
            return sorted(found)
        if len(block) < 2:
            return []
        # A training log has few distinct lines once every digit is 0, so most literals are ruled out on those.
        shapes = b"\n".join(set(block.translate(_ZEROS).split(b"\n")))
        possible = (self._candidates if len(shapes) < _SHORT else self._possible_in)(shapes)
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


@lru_cache(maxsize=2)
def _compiled(literals: frozenset[bytes]) -> tuple[Any, list[bytes], list[bytes]] | None:
    """The database, its literals, and those left out: one of a single byte would halve its speed."""
    longer = sorted(literal for literal in literals if len(literal) > 1)
    try:
        import hyperscan

        database = hyperscan.Database()
        database.compile(longer, ids=list(range(len(longer))), literal=True)
    except Exception:  # it is not installed, or this CPU lacks its instructions
        return None
    return database, longer, [literal for literal in literals if len(literal) == 1]
