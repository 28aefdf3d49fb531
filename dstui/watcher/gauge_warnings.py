"""Warnings from the samples: something is running out, or a GPU is unwell."""

from collections import Counter, defaultdict
from collections.abc import Collection

from dstui.common import words
from dstui.logs import phases
from dstui.records.events import Gpu, Sample
from dstui.watcher.trend import Trend
from dstui.watcher.warning_board import WarningBoard

_THROTTLED = 10  # samples in a row
_HARMLESS_XIDS = (43, 45, 63)
_KEPT = "Save a checkpoint now, then look for tensors or batches that are kept from step to step."
_ADVICE = {"shm": "See what fills it: ls -lhS /dev/shm | head", "disk": "Free space, or keep fewer checkpoints."}


class GaugeWarnings:
    def __init__(self, board: WarningBoard) -> None:
        self._board = board
        self._trends: dict[str, Trend] = defaultdict(Trend)
        self._windows: dict[str, int] = {}
        self._throttled: Counter[int] = Counter()
        self._training = False

    def add(self, sample: Sample, phase: str | None, training: bool, gpus: Collection[str]) -> None:
        """`gpus` are the job's, where that is known."""
        if training and not self._training:  # what grew before the first step was start-up
            for trend in self._trends.values():
                trend.forget()
        self._training = training
        ours = [gpu for gpu in sample.gpus if not gpus or str(gpu.index) in gpus]
        readings = {
            kind: (name, usage.used, usage.total)
            for kind, name, usage in (("host_memory", "Host memory", sample.memory), ("shm", "/dev/shm", sample.shm))
            if usage
        }
        readings |= {
            f"disk:{disk.path}": (f"The disk of {disk.path}", disk.total - disk.free, disk.total)
            for disk in sample.disks
        }
        readings |= {
            f"gpu_memory:{gpu.index}": (f"GPU {gpu.index}'s memory", gpu.used, gpu.total)
            for gpu in ours
            if gpu.used and gpu.total
        }
        least_share = 0.9 if phase not in (None, phases.TRAINING) else 0 if training else 0.75
        for kind, (name, used, total) in readings.items():
            self._trends[kind].add(sample.time, used, total)
            self._forecast(kind, name, least_share)
        for gpu in ours:
            self._health(gpu)

    def _forecast(self, kind: str, name: str, least_share: float) -> None:
        trend = self._trends[kind]
        if kind in self._board.standing:
            if trend.has_levelled(self._windows.get(kind, 720)):
                self._board.clear(kind)
                trend.forget()
        elif forecast := trend.forecast(least_share):
            self._windows[kind] = forecast.window
            unit, seconds = ("minute", 60) if forecast.window <= 720 else ("hour", 3600)
            evidence = (
                f"It is at {words.share(trend.used, trend.total)}, and has grown by "
                f"{words.size(forecast.growth * seconds)} "
                f"a{'n' * (unit == 'hour')} {unit} for {words.roughly(forecast.window)}."
            )
            text = f"{name} is on course to run out in about {words.roughly(forecast.seconds_left)}."
            self._board.warn(kind, text, evidence, _ADVICE.get(kind.partition(":")[0], _KEPT), forecast.seconds_left)

    def _health(self, gpu: Gpu) -> None:
        board, name = self._board, f"GPU {gpu.index}"
        report = "Save a checkpoint now, and report it to whoever runs the machine."
        self._throttled[gpu.index] = min(_THROTTLED, self._throttled[gpu.index] + (1 if gpu.throttles else -1))
        if self._throttled[gpu.index] == _THROTTLED:
            heat = f"It is at {gpu.celsius}°C." if gpu.celsius is not None else "NVML reports it."
            board.warn(
                f"throttle:{gpu.index}",
                f"{name} is slowed by {words.listing(gpu.throttles)}.",
                heat,
                "Every rank waits for it. Check its cooling and power.",
            )
        elif self._throttled[gpu.index] < 0:
            self._throttled[gpu.index] = 0
            board.clear(f"throttle:{gpu.index}")
        if gpu.ecc_errors:
            board.warn(
                f"ecc:{gpu.index}",
                f"{name} has {words.plural(gpu.ecc_errors, 'uncorrected ECC error')}.",
                "NVML counts them since the driver was loaded.",
                report,
            )
        if xids := [str(xid) for xid in gpu.xids if xid not in _HARMLESS_XIDS]:
            board.warn(
                f"xid:{gpu.index}",
                f"{name} reported Xid {words.listing(xids)}.",
                "NVML saw it during this run.",
                report,
            )
        if "the GPU is lost" in gpu.missing.values():
            board.warn(
                f"lost:{gpu.index}",
                f"{name} is lost.",
                "The driver can no longer reach it.",
                "The machine needs a reboot.",
            )
