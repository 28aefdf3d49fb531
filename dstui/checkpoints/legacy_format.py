"""Before 1.6, and still on request, torch.save writes five pickles in a row, and then each storage after its length."""

import io
import re
from typing import BinaryIO

from dstui.checkpoints.pickles import LONGEST
from dstui.checkpoints.reading import size_of

_PICKLES = 5
_COUNT_BYTES = 8
_ITEM_BYTES = {
    "Double": 8,
    "Long": 8,
    "Float": 4,
    "Int": 4,
    "Half": 2,
    "BFloat16": 2,
    "Short": 2,
    "ComplexDouble": 16,
    "ComplexFloat": 8,
}


def is_cut_short(file: BinaryIO) -> bool:
    file.seek(0)
    start = io.BytesIO(file.read(LONGEST))
    try:
        storages = sum(sum(_storages(start).values()) for _ in range(_PICKLES))
    except (ValueError, OverflowError):
        return size_of(file) <= LONGEST
    return size_of(file) < start.tell() + storages


def _storages(stream: BinaryIO) -> dict[object, int]:
    """It lists one pickle's opcodes. A storage is ("storage", its type, its key, its device, its length, None)."""
    import pickletools

    sizes: dict[object, int] = {}
    memo: dict[object, object] = {}
    values: list[object] = [None] * 4
    for opcode, argument, _ in pickletools.genops(stream):
        if opcode.name.endswith("PUT"):
            memo[argument] = values[-1]
        elif opcode.name == "BINPERSID" and isinstance(length := values[-1], int):
            kind = re.fullmatch(r"torch\S* (\w+)Storage", str(values[-4]))
            sizes[str(values[-3])] = _COUNT_BYTES + length * (_ITEM_BYTES.get(kind[1], 1) if kind else 1)
        elif argument is not None:
            values = [*values[1:], memo.get(argument) if opcode.name.endswith("GET") else argument]
    return sizes
