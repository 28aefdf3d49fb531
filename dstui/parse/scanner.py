"""Find the few lines of a block that deserve a closer look."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

_ZEROS = bytes.maketrans(b"\r0123456789", b"\n" + b"0" * 10)
_WORTH_COMPILING = 8 << 20  # bytes of log
_SHORT = 1024


class Scanner:
    def __init__(self, literals: Iterable[str]) -> None:
        encoded = sorted({literal.encode() for literal in literals})
        self._literals = [(literal, literal.translate(_ZEROS)) for literal in encoded]
        self._candidates = lru_cache(maxsize=256)(self._possible_in)  # a live log repeats its shapes read after read

    def hits(self, block: bytes) -> list[int]:
        """The offsets at which a literal occurs, in order."""
        return [position for position, _ in self.matches(block)]

    def matches(
        self, block: bytes, without: frozenset[bytes] = frozenset(), to_come: int = 0
    ) -> list[tuple[int, bytes]]:
        """Both ways give the same result. hyperscan takes time to set up, and does not exist everywhere."""
        wanted = (
            tuple(literal for literal, _ in self._literals if literal not in without)
            if to_come >= _WORTH_COMPILING
            else ()
        )
        found: list[tuple[int, bytes]] = []
        if wanted and (database := _compiled(wanted)):
            database.scan(block, lambda index, _, end, *__: found.append((end - len(wanted[index]), wanted[index])))
            return sorted(found)
        if len(block) < 2:
            return []
        # A training log has few distinct lines once every digit is 0, so most literals are ruled out on those.
        shapes = b"\n".join(set(block.translate(_ZEROS).split(b"\n")))
        for literal in (self._candidates if len(shapes) < _SHORT else self._possible_in)(shapes):
            position = block.find(literal) if literal not in without else -1
            while position >= 0:
                found.append((position, literal))
                position = block.find(literal, position + 1)
        return sorted(found)

    def _possible_in(self, shapes: bytes) -> list[bytes]:
        return [literal for literal, shape in self._literals if shape in shapes]


@lru_cache(maxsize=2)
def _compiled(literals: tuple[bytes, ...]) -> Any:
    try:
        import hyperscan

        database = hyperscan.Database()
        database.compile(list(literals), ids=list(range(len(literals))), literal=True)
    except Exception:  # it is not installed, or this CPU lacks its instructions
        return None
    return database
