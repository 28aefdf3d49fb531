"""This module looks up plain values in the bytes of a torch file's pickle. Nothing in it is ever run."""

import re

from dstui.checkpoints.reading import opened
from dstui.common.frozen import frozen

ZIP_ENTRY = b"PK\x03\x04"
LONGEST = 32 << 20  # a pickle holds no tensor's data: one of 100,000 tensors is a third of this
_BLOCK = 1 << 16
_LONGEST_VALUE = 4096  # bytes, with its key
_MEMO = rb"(?:q.|r....|\x94)?"
_INTEGER = rb"(?:K.|M..|J....)"


@frozen
class Pickle:
    """A key is found where its text first stands. A later use of the same text is only a reference to that."""

    data: bytes = b""

    def has(self, key: str) -> bool:
        return self._after(key) is not None

    def number(self, key: str) -> int | None:
        found = re.match(_INTEGER, self._after(key) or b"", re.DOTALL)
        return _number(found[0]) if found else None

    def numbers(self, key: str) -> list[int]:
        """The key's value is a list."""
        found = re.match(rb"\]" + _MEMO + rb"\(?(" + _INTEGER + rb"*)[ae]", self._after(key) or b"", re.DOTALL)
        return list(map(_number, re.findall(_INTEGER, found[1], re.DOTALL))) if found else []

    def is_true(self, key: str) -> bool:
        return (self._after(key) or b"").startswith(b"\x88")

    def is_none(self, key: str) -> bool:
        return (self._after(key) or b"").startswith(b"N")

    def is_set(self, key: str) -> bool:
        return self.has(key) and not self.is_none(key)

    def refers_to_storage(self, number: int) -> bool:
        """torch.save numbers the storages from 0, and refers to each as (..., number, device, length)."""
        device = rb"(?:h.|j....|X.\0\0\0[\w:]{1,20}" + _MEMO + rb")"
        rest = _MEMO + device + rb"(?:" + _INTEGER + rb"|\x8a.{2,9})t" + _MEMO + rb"Q"
        return bool(re.search(re.escape(_spellings(str(number))[0]) + rest, self.data, re.DOTALL))

    def _after(self, key: str) -> bytes | None:
        for spelling in _spellings(key):
            if (start := self.data.find(spelling)) >= 0:
                rest = self.data[start + len(spelling) : start + _LONGEST_VALUE]
                return re.sub(b"^" + _MEMO, b"", rest, count=1, flags=re.DOTALL)
        return None


def _number(opcode: bytes) -> int:
    return int.from_bytes(opcode[1:], "little", signed=opcode[:1] == b"J")


def _spellings(text: str) -> tuple[bytes, bytes]:
    """They are those of protocols 2 and 4."""
    return b"X" + len(text).to_bytes(4, "little") + text.encode(), b"\x8c" + bytes([len(text)]) + text.encode()


def pickle_in(path: str) -> Pickle:
    """It is the archive's first entry, which torch does not compress, or the start of a file of the older format."""
    blocks: list[bytes] = []
    try:
        with opened(path) as file:
            while len(blocks) < LONGEST // _BLOCK and (block := file.read(_BLOCK)):
                end = block.find(ZIP_ENTRY, 0 if blocks else 1)
                blocks.append(block if end < 0 else block[:end])
                if end >= 0 or not block.strip(b"\0"):
                    break
    except OSError:
        return Pickle()
    return Pickle(b"".join(blocks))
