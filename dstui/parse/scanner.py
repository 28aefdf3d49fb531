"""Find the few lines of a block that deserve a closer look."""

from collections.abc import Iterable

_ZEROS = bytes.maketrans(b"\r0123456789", b"\n" + b"0" * 10)


def shapes_of(block: bytes) -> set[bytes]:
    """The block's distinct pieces, with every digit as 0. A training log has few: only its numbers change."""
    return set(block.translate(_ZEROS).split(b"\n"))


class Scanner:
    def __init__(self, literals: Iterable[str]) -> None:
        encoded = {literal.encode() for literal in literals}
        self._literals = [(literal, literal.translate(_ZEROS)) for literal in encoded]

    def hits(self, block: bytes) -> list[int]:
        """The offsets at which a literal occurs, in order."""
        shapes = b"\n".join(shapes_of(block))
        found = []
        for literal, shape in self._literals:
            position = block.find(literal) if shape in shapes else -1
            while position >= 0:
                found.append(position)
                position = block.find(literal, position + len(literal))
        return sorted(found)
