"""Find the few lines of a block that deserve a closer look."""

from collections.abc import Iterable


class Scanner:
    def __init__(self, literals: Iterable[str]) -> None:
        self._literals = {literal.encode() for literal in literals}

    def hits(self, block: bytes) -> list[int]:
        """The offsets at which a literal occurs, in order."""
        found = []
        for literal in self._literals:
            position = block.find(literal)
            while position >= 0:
                found.append(position)
                position = block.find(literal, position + len(literal))
        return sorted(found)
