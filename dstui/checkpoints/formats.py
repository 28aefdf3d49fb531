"""This module tells from a file's two ends whether all of it was written. Damage in the middle is not found."""

import json
import re
from typing import BinaryIO

from dstui.checkpoints import legacy_format
from dstui.checkpoints.pickles import LONGEST, ZIP_ENTRY, pickle_in
from dstui.checkpoints.reading import end_of, opened, size_of

TORCH_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".pth.tar")
SUFFIXES = (*TORCH_SUFFIXES, ".safetensors", ".pkl", ".npz")
EMPTY, CUT_SHORT, FOREIGN = "is empty", "is cut short", "is not in the format that its name stands for"

_LEGACY_MAGIC = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
_ZIP_END, _ZIP_END_BYTES = b"PK\x05\x06", 22
_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_LONGEST_HEADER = 100_000_000  # the limit of safetensors itself
_ENOUGH_TO_TELL = 16  # bytes


def flaw_of(path: str) -> str | None:
    """It returns EMPTY, CUT_SHORT or FOREIGN, and raises OSError."""
    with opened(path) as file:
        start = file.read(_ENOUGH_TO_TELL)
        if not start:
            return EMPTY
        if path.endswith(".safetensors"):
            return _safetensors_flaw(file, start)
        if end_of(file, _ZIP_END_BYTES).startswith(_ZIP_END):
            return None
        if ZIP_ENTRY.startswith(start[:4]):
            return CUT_SHORT
        if _LEGACY_MAGIC in start:
            return CUT_SHORT if legacy_format.is_cut_short(file) else None
        if start.startswith(_PICKLE_STARTS):
            return None if end_of(file, 1) == b"." else CUT_SHORT
        return FOREIGN


def lacks_tensors(path: str) -> bool:
    """If an exception ends torch.save, it still closes the archive, which then only lacks its last entries."""
    with opened(path) as file:
        end = end_of(file, _ZIP_END_BYTES)
        listed = int.from_bytes(end[12:16], "little")
        if not end.startswith(_ZIP_END) or listed > LONGEST:
            return False
        names = end_of(file, listed + 128)  # the records that close the archive follow its list
    stored = set(re.findall(rb"/data/(\d+)", names))
    return pickle_in(path).refers_to_storage(len(stored))


def _safetensors_flaw(file: BinaryIO, start: bytes) -> str | None:
    length = int.from_bytes(start[:8], "little")
    if len(start) > 8 and (start[8:9] != b"{" or length > _LONGEST_HEADER):
        return FOREIGN
    if size_of(file) < 8 + length:
        return CUT_SHORT
    file.seek(8)
    try:
        header = json.loads(file.read(length))
        ends = [int(tensor["data_offsets"][1]) for name, tensor in header.items() if name != "__metadata__"]
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return FOREIGN
    return CUT_SHORT if size_of(file) < 8 + length + max(ends, default=0) else None
