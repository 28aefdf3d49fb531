"""A line's shape is the line with a 0 for each digit.

A training prints few shapes, again and again. So where its numbers stand is worked out once for each.
"""

SHAPES_KEPT = 512

_TO_ZEROS = bytes.maketrans(b"123456789", b"000000000")


def shape_of(text: str) -> str:
    """Bytes are translated several times as fast as text."""
    return text.encode("utf-8", "surrogatepass").translate(_TO_ZEROS).decode("utf-8", "surrogatepass")
