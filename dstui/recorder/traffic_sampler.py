"""Rates are read every few seconds, in a thread: InfiniBand's counters come from a card's firmware, which can hang."""

import threading
import time
from dataclasses import replace

from dstui.probes import traffic
from dstui.records.events import PortSeen, Rate
from dstui.records.rates import Counters, rate_between

_FIRST_PAUSE, _PAUSE = 1.5, 5.0  # seconds
_STALE = 3 * _PAUSE


class TrafficSampler(threading.Thread):
    def __init__(self, root: str = "") -> None:
        super().__init__(daemon=True)
        self._root = root
        self._counters: dict[str, Counters] = {}
        self._read_at = 0.0
        self._rates: tuple[Rate, ...] = ()
        self._ports: list[PortSeen] = []
        self._told: dict[str, PortSeen] = {}

    def run(self) -> None:
        self.read()
        time.sleep(_FIRST_PAUSE)
        while True:
            self.read()
            time.sleep(_PAUSE)

    def read(self) -> None:
        now, counters = time.monotonic(), traffic.counters(self._root)
        rates = (rate_between(name, old, counters[name], now - self._read_at) for name, old in self._counters.items())
        self._rates = tuple(filter(None, rates))
        self._counters, self._read_at = counters, now
        self._ports = traffic.ports(self._root)

    def rates(self) -> tuple[Rate, ...]:
        return self._rates if time.monotonic() - self._read_at < _STALE else ()

    def changed_ports(self) -> list[PortSeen]:
        """It returns those that are new, or have changed, since the last call."""
        changed = [port for port in self._ports if not self._is_told(port)]
        self._told |= {port.name: port for port in changed}
        return changed

    def _is_told(self, port: PortSeen) -> bool:
        told = self._told.get(port.name)
        return told is not None and (told is port or replace(told, time=port.time) == port)
