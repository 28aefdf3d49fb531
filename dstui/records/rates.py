"""This module is the table of a host's rates, and the arithmetic that they share."""

from collections.abc import Iterable, Mapping

from dstui.common.frozen import frozen
from dstui.records.events import Rate

DISK, NETWORK, INFINIBAND, PCIE, NVLINK = "disk", "network", "infiniband", "pcie", "nvlink"

Counters = Mapping[str, tuple[int, int]]  # by device, the bytes that have come in and gone out so far


@frozen
class RateKind:
    name: str  # it is stored in recordings
    label: str
    inward: str = "in"
    outward: str = "out"


RATES = (
    RateKind(DISK, "Disk", "read", "write"),
    RateKind(NETWORK, "Network"),
    RateKind(INFINIBAND, "InfiniBand"),
    RateKind(PCIE, "PCIe"),
    RateKind(NVLINK, "NVLink"),
)


def rate_between(name: str, before: Counters, after: Counters, seconds: float) -> Rate | None:
    """A counter that falls has wrapped or was reset. Nothing tells which, so that one reading is unknown."""
    devices = before.keys() & after.keys()
    inward = [after[device][0] - before[device][0] for device in devices]
    outward = [after[device][1] - before[device][1] for device in devices]
    if not devices or seconds <= 0 or min(inward + outward) < 0:
        return None
    return Rate(name, round(sum(inward) / seconds), round(sum(outward) / seconds))


def sums(rates: Iterable[Rate]) -> tuple[Rate, ...]:
    """It returns one rate for each name."""
    return tuple(_total(name, alike, 1) for name, alike in _by_name(rates).items())


def means(rates: Iterable[Rate]) -> tuple[Rate, ...]:
    return tuple(_total(name, alike, len(alike)) for name, alike in _by_name(rates).items())


def _total(name: str, rates: list[Rate], divisor: int) -> Rate:
    return Rate(name, sum(rate.inward for rate in rates) // divisor, sum(rate.outward for rate in rates) // divisor)


def _by_name(rates: Iterable[Rate]) -> dict[str, list[Rate]]:
    found: dict[str, list[Rate]] = {}
    for rate in rates:
        found.setdefault(rate.name, []).append(rate)
    return found
