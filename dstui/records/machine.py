"""This is what a machine shows during a profile, beside the ranks' stacks."""

from dataclasses import replace

from dstui.common.frozen import frozen
from dstui.records.events import PortSeen


@frozen
class Port:
    latest: PortSeen
    falls: int = 0  # how often it has gone down since it was first read
    fell_at: float | None = None  # the last time

    def after(self, seen: PortSeen) -> "Port":
        before = self.latest
        counted = 0 if before.times_down is None else (seen.times_down or 0) - before.times_down
        if falls := max(counted, int(before.is_active and not seen.is_active)):
            return Port(seen, self.falls + falls, seen.time)
        return replace(self, latest=seen)


@frozen
class Throttle:
    gpu: int
    reasons: tuple[str, ...]
    share: float  # of the readings
    celsius: int | None = None  # the highest


@frozen
class Paging:
    """These are one rank's, with its loader's workers."""

    pid: int
    swapped: int  # bytes, at the end
    major_faults: float  # a second


@frozen
class Machine:
    ports: tuple[Port, ...] = ()
    has_verbs: bool | None = None  # the ranks see the devices through which InfiniBand is used
    throttles: tuple[Throttle, ...] = ()
    swapped_in: int | None = None  # bytes a second, by the whole host
    paging: tuple[Paging, ...] = ()
