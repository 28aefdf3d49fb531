import random

import pytest

from dstui.logs.scanner import Scanner

LITERALS = ["\x1b", "\xa0", "abc", "time      :", "time     ", "  size  ", "world   size", "Error:"]
NEAR_MISSES = [b"time   ", b"world   ", b"\xc2", b"\xa0", b"\xff\xfe\xfd", b" ", b":", b"\n", b"\r", b"7"]


def test_both_scanners_find_every_occurrence_and_nothing_else():
    pytest.importorskip("hyperscan")
    literals = [literal.encode() for literal in LITERALS]
    block = b"".join(random.Random(1).choices(literals + NEAR_MISSES, k=3_000))
    expected = sorted((at, one) for one in literals for at in range(len(block)) if block.startswith(one, at))
    scanner = Scanner(LITERALS)
    assert scanner.matches(block) == expected
    assert scanner.matches(block, to_come=1 << 30) == expected
