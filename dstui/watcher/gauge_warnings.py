"""This module warns from the samples: something is running out, or a GPU is unwell."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from dstui.common import words
from dstui.common.frozen import frozen
from dstui.common.xids import xid_of
from dstui.logs import phases
from dstui.probes.gpu.registry import VENDORS
from dstui.records.events import Gpu, Sample
from dstui.records.gauges import GAUGES, LEAK_ADVICE
from dstui.records.gpu_signs import may_show_a_fault
from dstui.watcher.trend import MINUTES_WINDOW, Forecast, Trend
from dstui.watcher.warning_board import WarningBoard

_THROTTLED = 10  # samples in a row
_DISK_ADVICE = "Free space, or keep fewer checkpoints."
_FAULT_ADVICE = "Save a checkpoint now, and report it to whoever runs the machine."


@frozen
class _Reading:
    """A reading is of anything that can run out."""

    warning_kind: str
    subject: str
    advice: str
    used: int
    total: int


class GaugeWarnings:
    def __init__(self, board: WarningBoard) -> None:
        self._board = board
        self._trends: dict[str, Trend] = defaultdict(Trend)
        self._windows: dict[str, int] = {}
        self._throttled: Counter[int] = Counter()
        self._training = False
        self._unwell_before: set[int] | None = None  # at the first reading

    def add(self, sample: Sample, phase: str | None, training: bool, gpus: Collection[str]) -> None:
        """`gpus` are the job's, where that is known."""
        if training and not self._training:  # what grew before the first step was start-up
            for trend in self._trends.values():
                trend.forget()
        self._training = training
        if self._unwell_before is None and sample.gpus:
            self._unwell_before = {gpu.index for gpu in sample.gpus if may_show_a_fault(gpu) or gpu.remap_failed}
        ours = [gpu for gpu in sample.gpus if not gpus or str(gpu.index) in gpus]
        least_share = _least_share(phase, training)
        for reading in _readings(sample, ours):
            self._trends[reading.warning_kind].add(sample.time, reading.used, reading.total)
            self._forecast(reading, least_share)
        vendor = VENDORS.get(sample.gpu_vendor)  # another host may run a later release
        source = vendor.library if vendor else "The driver"
        for gpu in ours:
            self._check_throttling(gpu, source)
            if gpus or not self._may_be_left_out(gpu, sample):
                self._check_faults(gpu, source)

    def _may_be_left_out(self, gpu: Gpu, sample: Sample) -> bool:
        """A job may avoid a GPU that was unwell before it. That shows only once its ranks are there."""
        return len(sample.gpus) > 1 and gpu.index in (self._unwell_before or ()) and not gpu.xids

    def _forecast(self, reading: _Reading, least_share: float) -> None:
        kind = reading.warning_kind
        trend = self._trends[kind]
        if kind in self._board.standing:
            if trend.has_levelled(self._windows.get(kind, MINUTES_WINDOW)):
                self._board.clear(kind)
                trend.forget()
        elif forecast := trend.forecast(least_share):
            self._windows[kind] = forecast.window
            text = f"{reading.subject} is on course to run out in about {words.roughly(forecast.seconds_left)}."
            evidence = (
                f"It is at {words.share(reading.used, reading.total)}, and has grown by "
                f"{_growth(forecast)} for {words.roughly(forecast.window)}."
            )
            self._board.warn(kind, text, evidence, reading.advice, forecast.seconds_left)

    def _check_throttling(self, gpu: Gpu, source: str) -> None:
        change = 1 if gpu.throttles else -1
        count = min(_THROTTLED, self._throttled[gpu.index] + change)
        self._throttled[gpu.index] = max(0, count)
        if count == _THROTTLED:
            self._board.warn(
                f"throttle:{gpu.index}",
                f"GPU {gpu.index} is slowed by {words.listing(gpu.throttles)}.",
                f"{source} reports it." if gpu.celsius is None else f"It is at {gpu.celsius}°C.",
                "Every rank waits for it. Check its cooling and power.",
            )
        elif count < 0:
            self._board.clear(f"throttle:{gpu.index}")

    def _check_faults(self, gpu: Gpu, source: str) -> None:
        if gpu.remap_failed:
            text = f"GPU {gpu.index} has faulty memory that it could not replace."
            self._board.warn(f"ecc:{gpu.index}", text, f"{source} reports it. No reset mends that.", _FAULT_ADVICE)
        elif gpu.ecc_errors:
            self._board.warn(
                f"ecc:{gpu.index}",
                f"GPU {gpu.index} has {words.plural(gpu.ecc_errors, 'uncorrected ECC error')}.",
                f"{source} counts them since the driver was loaded.",
                _FAULT_ADVICE,
            )
        if xids := [str(code) for code in gpu.xids if xid_of(code).kind in ("hardware", "unclear")]:
            self._board.warn(
                f"xid:{gpu.index}",
                f"GPU {gpu.index} reported Xid {words.listing(xids)}.",
                f"{source} saw it during this run.",
                _FAULT_ADVICE,
            )
        if gpu.problem == "faulty":
            text = f"GPU {gpu.index} answers with an error."
            self._board.warn(f"faulty:{gpu.index}", text, f"{source} says: {gpu.fault}.", _FAULT_ADVICE)
        elif not gpu.problem:
            self._board.clear(f"faulty:{gpu.index}")
        if gpu.problem == "lost":
            self._board.warn(
                f"lost:{gpu.index}",
                f"GPU {gpu.index} is lost.",
                "The driver can no longer reach it.",
                "The machine needs a reboot.",
            )


def _readings(sample: Sample, gpus: list[Gpu]) -> Iterator[_Reading]:
    for gauge in GAUGES:
        if usage := sample.usage(gauge.name):
            yield _Reading(gauge.warning_kind, gauge.warning_subject, gauge.warning_advice, usage.used, usage.total)
    for disk in sample.disks:
        used = disk.total - disk.free
        yield _Reading(f"disk:{disk.path}", f"The disk of {disk.path}", _DISK_ADVICE, used, disk.total)
    for gpu in gpus:
        if gpu.used and gpu.total:
            yield _Reading(f"gpu_memory:{gpu.index}", f"GPU {gpu.index}'s memory", LEAK_ADVICE, gpu.used, gpu.total)


def _least_share(phase: str | None, training: bool) -> float:
    """Growth is normal outside training, so a gauge must be this full before a forecast counts."""
    if phase not in (None, phases.TRAINING):
        return 0.9
    return 0 if training else 0.75


def _growth(forecast: Forecast) -> str:
    if forecast.window <= MINUTES_WINDOW:
        return f"{words.size(forecast.growth * 60)} a minute"
    return f"{words.size(forecast.growth * 3600)} an hour"
