"""The thread that sees processes die in order, and samples shm between deaths.

Peers can follow a dead rank within 11 ms, so nothing that can block for long runs here.
"""

import itertools
import os
import queue
import select
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from dstui.probes import clock, exit_status, procfs
from dstui.recorder.pressure import Pressure
from dstui.records.events import Event, Exited, Paused, ProcessId

_TICK_MS, _FAST_TICK_MS = 48, 4
_STATUS_PATIENCE = 0.2  # while the parent is reaping, neither /proc nor the pidfd has the status
_PAUSE = 0.5  # seconds between two looks from which the order of deaths is lost


@dataclass
class _Watched:
    process: ProcessId
    pidfd: int | None
    death: Exited | None = None
    give_up: float = 0.0


class DeathWatch(threading.Thread):
    def __init__(self, write: Callable[[Event], None], pressure: Pressure, wake: threading.Event) -> None:
        super().__init__(daemon=True)
        self.deaths: queue.SimpleQueue[Exited] = queue.SimpleQueue()
        self._write, self._pressure, self._wake = write, pressure, wake
        self._arrivals: queue.SimpleQueue[_Watched] = queue.SimpleQueue()
        self._watched: dict[int, _Watched] = {}
        self._poller = select.poll()
        self._rounds = itertools.count()
        self._last_look = clock.now()
        exit_status.proc_shows_statuses()

    def watch(self, process: ProcessId) -> None:
        self._arrivals.put(_Watched(process, exit_status.open_pidfd(process)))

    def run(self) -> None:
        while True:
            self._admit()
            hurry = self._pressure.shm_is_growing or any(one.death for one in self._watched.values())
            ready = {descriptor for descriptor, _ in self._poller.poll(_FAST_TICK_MS if hurry else _TICK_MS)}
            now = clock.now()
            if now - self._last_look > _PAUSE:
                self._write(Paused(now, self._last_look))
            self._last_look = now
            dead = [
                one
                for one in self._watched.values()
                if one.death or (one.pidfd in ready if one.pidfd is not None else not procfs.alive(one.process))
            ]
            # All the statuses first: torchrun reaps within milliseconds.
            for one, status in [(one, exit_status.read_status(one.process, one.pidfd)) for one in dead]:
                self._settle(one, status, now)
            if dead or not next(self._rounds) % 20:
                self._reap()
            self._pressure.tick()

    def _admit(self) -> None:
        while not self._arrivals.empty():
            one = self._arrivals.get()
            if self._watched.setdefault(one.process.pid, one) is not one and one.pidfd is not None:
                os.close(one.pidfd)
            elif one.pidfd is not None:
                self._poller.register(one.pidfd, select.POLLIN)

    def _settle(self, one: _Watched, status: int | None, now: float) -> None:
        if not one.death:
            one.death = Exited(now, one.process.pid, None, *self._pressure.at_death(one.process.pid))
            one.give_up = time.monotonic() + _STATUS_PATIENCE
            if one.pidfd is not None:
                self._poller.unregister(one.pidfd)
        if status is not None or time.monotonic() > one.give_up:
            death = replace(one.death, status=status)
            self._write(death)
            del self._watched[one.process.pid]
            if one.pidfd is not None:
                os.close(one.pidfd)
            self.deaths.put(death)
            self._wake.set()

    def _reap(self) -> None:
        """The job's own process and its orphans are the recorder's children."""
        with suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                self._admit()
                if one := self._watched.get(reaped[0]):
                    self._settle(one, exit_status.launcher_style(reaped[1]), clock.now())
