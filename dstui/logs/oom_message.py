"""This module reads the numbers in torch's out-of-memory message, in each of its wordings."""

import re

from dstui.common.frozen import frozen

_SIZE = r"(\d{1,12}(?:\.\d{1,4})?) ?(bytes|[KMGT]iB)"
_ROUNDING = 1.01
_UNKNOWN = 1 << 63  # under WSL, NVML gives the largest number for a process's memory, and torch prints it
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
    platform: str = "CUDA"  # as torch names it
    is_outside_torch: bool = False  # the driver or a library asked, and not torch's allocator
    is_from_collectives: bool = False

    @property
    def counts_released_memory(self) -> bool:
        """torch goes on counting what a sleeping inference engine has given back."""
        return bool(self.total) and (self.allocated or 0) + (self.cached or 0) > _ROUNDING * (self.total or 0)


def read_oom(text: str) -> OomMessage:
    platform = re.search(r"\b(HIP|NPU|XPU|MPS)(?: error:| failure| backend| out of)", text)
    is_hip = re.search("hipError|HSA_STATUS|rocblas_", text)
    is_from_collectives = bool(re.search("NCCL|nccl|(?:Cuda|CUDA|HIP) failure", text))
    start = max(0, text.find("out of memory"))
    text = text[start : start + 4000]
    gpu = re.search(r"[GN]PU (\d{1,4})(?:;| has)", text)
    allocated = _size(text, "# already allocated", "# is allocated by PyTorch")
    listed = re.findall(rf"Process (\d{{1,9}}) has {_SIZE} memory in use", text)
    processes = [(int(pid), _bytes(number, unit)) for pid, number, unit in listed]
    return OomMessage(
        gpu=int(gpu[1]) if gpu else None,
        wanted=_size(text, "Tried to allocate #"),
        total=_size(text, "# total capacity", "total capaci?ty of #"),
        free=_size(text, "# free", "# is free"),
        allocated=allocated,
        cached=_cached(text, allocated),
        own=_size(text, "this process has #"),
        allowed=_size(text, "# allowed"),
        processes=tuple((pid, size) for pid, size in processes if size < _UNKNOWN),
        has_expandable_segments="total capacity;" not in text or "expandable_segments" in text,
        platform=platform[1] if platform else "HIP" if is_hip else "CUDA",
        is_outside_torch=not re.search(r"out of memory(?:\.| \()|OutOfMemoryError|CUDACachingAllocator", text),
        is_from_collectives=is_from_collectives,
    )


def _cached(text: str, allocated: int | None) -> int | None:
    reserved = _size(text, "# reserved in total")
    if reserved and allocated is not None:
        return max(0, reserved - allocated)
    return _size(text, "# cached", "# is reserved by PyTorch")


def _size(text: str, *wordings: str) -> int | None:
    """The first wording that occurs counts. In each, `#` stands for the size."""
    for wording in wordings:
        if found := re.search(wording.replace("#", _SIZE), text):
            size = _bytes(found[1], found[2])
            return size if size < _UNKNOWN else None
    return None


def _bytes(number: str, unit: str) -> int:
    return int(float(number) * _UNITS[unit])
