"""This thread sees processes die in order, and reads the gauges between deaths.

Other ranks can follow a dead rank within 11 ms, so nothing that can block for long runs here.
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
from dstui.records.events import Event, Exited, Paused, ProcessId, with_usages

_TICK_MS = 48
_FAST_TICK_MS = 4
_STATUS_PATIENCE = 0.2  # while the parent is reaping, neither /proc nor the pidfd has the status
_PAUSE = 0.5  # seconds between two looks from which the order of deaths is lost


@dataclass
class _Watched:
    process: ProcessId
    pidfd: int | None
    death: Exited | None = None
    give_up: float = 0.0

    def is_dead(self, ready_pidfds: set[int]) -> bool:
        if self.death:
            return True
        if self.pidfd is None:
            return not procfs.alive(self.process)
        return self.pidfd in ready_pidfds


class DeathWatch(threading.Thread):
    def __init__(self, write: Callable[[Event], None], pressure: Pressure, wake: threading.Event) -> None:
        super().__init__(daemon=True)
        self.deaths: queue.SimpleQueue[Exited] = queue.SimpleQueue()
        self.wakes_at_forks = False
        self._newest_pid: int | None = None
        self._write = write
        self._pressure = pressure
        self._wake = wake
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
            ready_pidfds = self._wait()
            now = clock.now()
            if now - self._last_look > _PAUSE:
                self._write(Paused(now, self._last_look))
            self._last_look = now
            dead = [one for one in self._watched.values() if one.is_dead(ready_pidfds)]
            # All the statuses first: torchrun reaps within milliseconds.
            statuses = [exit_status.read_status(one.process, one.pidfd) for one in dead]
            for one, status in zip(dead, statuses, strict=True):
                self._settle(one, status, now)
            if dead or next(self._rounds) % 20 == 0:
                self._reap()
            self._pressure.tick()
            if self.wakes_at_forks:
                self._look_for_forks()

    def _look_for_forks(self) -> None:
        """This thread is awake anyway, and to wake costs more than to look."""
        newest = procfs.newest_pid()
        if newest is None or newest != self._newest_pid:
            self._newest_pid = newest
            self._wake.set()

    def _wait(self) -> set[int]:
        """It waits for a death or the next tick, and returns the pidfds of the dead."""
        hurry = self._pressure.shm_is_growing or any(one.death for one in self._watched.values())
        ready = self._poller.poll(_FAST_TICK_MS if hurry else _TICK_MS)
        if not self._arrivals.empty():  # one that was found during the wait may have died first
            self._admit()
            ready = self._poller.poll(0)
        return {descriptor for descriptor, _ in ready}

    def _admit(self) -> None:
        while not self._arrivals.empty():
            one = self._arrivals.get()
            is_new = self._watched.setdefault(one.process.pid, one) is one
            if one.pidfd is None:
                continue
            if is_new:
                self._poller.register(one.pidfd, select.POLLIN)
            else:
                os.close(one.pidfd)

    def _settle(self, one: _Watched, status: int | None, now: float) -> None:
        if not one.death:
            usages, oom_counters = self._pressure.at_death(one.process.pid)
            one.death = with_usages(Exited(now, one.process.pid, oom_counters=oom_counters), usages)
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
