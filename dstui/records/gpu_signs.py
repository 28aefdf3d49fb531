"""This module notes when a GPU began to show each sign of a fault. The samples themselves are kept only for minutes."""

from itertools import zip_longest
from typing import Literal

from dstui.common.frozen import frozen
from dstui.common.xids import xid_of
from dstui.records.events import Gpu, Sample

SignKind = Literal["xid", "ecc", "lost", "faulty"]
_WORKS = (None, "query_failed")
_MOST_BURSTS = 100  # of one Xid on one GPU: a job can survive thousands
_Key = tuple[int, SignKind, int, int | None]  # the last tells an Xid's bursts apart


@frozen
class GpuSign:
    index: int
    kind: SignKind
    number: int  # the Xid, or the count that the ECC errors have reached
    time: float
    before: Sample  # it shows who used the GPU, which a lost one no longer tells


class GpuSigns:
    """What a GPU shows at its first reading is from before the job, except for an Xid."""

    def __init__(self) -> None:
        self._signs: dict[_Key, GpuSign] = {}
        self._have_worked: set[int] = set()
        self._first_ecc_counts: dict[int, int] = {}
        self._last_whole: Sample | None = None
        self._troubled: set[int] = set()

    @property
    def all(self) -> list[GpuSign]:
        return sorted(self._signs.values(), key=lambda sign: sign.time)

    def add(self, sample: Sample) -> None:
        """A summary is stored before the samples that it stands for, so a sign's time can become earlier."""
        for gpu in sample.gpus:
            if gpu.problem in _WORKS:
                self._have_worked.add(gpu.index)
            if not gpu.problem:
                self._first_ecc_counts.setdefault(gpu.index, gpu.ecc_errors)
            if gpu.xids or gpu.ecc_errors or gpu.problem or gpu.index in self._troubled:
                self._add_signs(gpu, sample)
        if sample.gpus and not any(gpu.problem not in _WORKS and gpu.index in self._have_worked for gpu in sample.gpus):
            self._last_whole = sample

    def _add_signs(self, gpu: Gpu, sample: Sample) -> None:
        for key in self._shown_by(gpu):
            known = self._signs.get(key)
            if not known or sample.time < known.time:
                before = known.before if known else self._last_whole or sample
                self._signs[key] = GpuSign(*key[:3], sample.time, before)
                self._thin_out(key)
        if gpu.problem not in _WORKS:
            self._troubled.add(gpu.index)
        elif gpu.index in self._troubled:
            self._forget_passing_errors(gpu.index, sample.time)

    def _thin_out(self, new: _Key) -> None:
        """The earlier half stays, since a job can hang for hours on an Xid that keeps coming."""
        bursts = [key for key in self._signs if key[:3] == new[:3]] if new[1] == "xid" else []
        if len(bursts) > _MOST_BURSTS:
            bursts.sort(key=lambda key: self._signs[key].time)
            del self._signs[bursts[_MOST_BURSTS // 2]]

    def _shown_by(self, gpu: Gpu) -> list[_Key]:
        xids = zip_longest(gpu.xids, gpu.xid_times[: len(gpu.xids)])
        keys: list[_Key] = [(gpu.index, "xid", code, burst) for code, burst in xids]
        if gpu.index not in self._have_worked:
            return keys
        if gpu.ecc_errors > self._first_ecc_counts.get(gpu.index, gpu.ecc_errors):
            keys.append((gpu.index, "ecc", gpu.ecc_errors, None))
        if gpu.problem == "lost" or gpu.problem == "faulty":
            keys.append((gpu.index, gpu.problem, 0, None))
        return keys

    def _forget_passing_errors(self, index: int, time: float) -> None:
        """A query can fail once on a GPU that works."""
        key: _Key = (index, "faulty", 0, None)
        if key in self._signs and self._signs[key].time > time:
            return
        self._signs.pop(key, None)
        self._troubled.discard(index)


def may_show_a_fault(gpu: Gpu) -> bool:
    """One reading cannot tell whether the fault is new."""
    has_an_xid = any(xid_of(code).kind == "hardware" for code in gpu.xids)
    return has_an_xid or bool(gpu.ecc_errors) or gpu.problem in ("lost", "faulty")
