"""The numbers in torch's out-of-memory message, in each of its wordings."""

import re

from dstui.common.frozen import frozen

_SIZE = r"(\d{1,12}(?:\.\d{1,4})?) ?(bytes|[KMGT]iB)"
_UNITS = {"bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}


@frozen
class OomMessage:
    gpu: int | None = None  # among the visible ones
    wanted: int | None = None  # one request, not the shortfall
    total: int | None = None
    free: int | None = None
    allocated: int | None = None  # live tensors
    cached: int | None = None  # reserved by torch, but in pieces that did not fit
    own: int | None = None  # this process in all
    allowed: int | None = None
    processes: tuple[tuple[int, int], ...] = ()  # pids and sizes; in a container this process is among them
    has_expandable_segments: bool = True


def read_oom(text: str) -> OomMessage:
    def size(*patterns: str) -> int | None:
        found = next(filter(None, (re.search(pattern.replace("#", _SIZE), text) for pattern in patterns)), None)
        return _bytes(found[1], found[2]) if found else None

    text = text[max(0, text.find("out of memory")) :][:4000]
    gpu = re.search(r"GPU (\d{1,4})(?:;| has)", text)
    allocated = size("# already allocated", "# is allocated by PyTorch")
    reserved = size("# reserved in total")
    listed = re.findall(rf"Process (\d{{1,9}}) has {_SIZE} memory in use", text)
    return OomMessage(
        int(gpu[1]) if gpu else None,
        size("Tried to allocate #"),
        size("# total capacity", "total capaci?ty of #"),
        size("# free", "# is free"),
        allocated,
        max(0, reserved - allocated)
        if reserved and allocated is not None
        else size("# cached", "# is reserved by PyTorch"),
        size("this process has #"),
        size("# allowed"),
        tuple((int(pid), _bytes(number, unit)) for pid, number, unit in listed),
        has_expandable_segments="total capacity;" not in text or "expandable_segments" in text,
    )


def _bytes(number: str, unit: str) -> int:
    return int(float(number) * _UNITS[unit])
