"""The pager in a thread of its own, so that a search through gigabytes never holds up a key."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from queue import SimpleQueue

from dstui.common import words
from dstui.ui.pager.pager import Page, Pager

Step = Callable[[Pager], object]
_PATIENCE = 0.2  # seconds after which a step shows its progress, and a key may end it


class _Superseded(Exception):
    pass


class PagerThread(threading.Thread):
    def __init__(self, deliver: Callable[[Page], object]) -> None:
        super().__init__(daemon=True)
        self._deliver = deliver
        self._steps: SimpleQueue[tuple[Step | None, bool]] = SimpleQueue()
        self._pager, self._page = Pager(self._tick), Page()
        self._keys = self._keys_seen = self._passed = 0
        self._began = self._told = 0.0

    def ask(self, step: Step, by_key: bool = True) -> None:
        self._keys += by_key
        self._steps.put((step, by_key))

    def close(self) -> None:
        self._keys += 1
        self._steps.put((None, True))

    def run(self) -> None:
        while True:
            step, by_key = self._steps.get()
            if not step:
                return
            self._keys_seen += by_key
            self._began, self._told, self._passed = time.monotonic(), 0, 0
            self._pager.message = "" if by_key else self._pager.message
            try:
                step(self._pager)
                page = self._pager.page() if self._steps.empty() else self._page
            except _Superseded:
                continue
            except Exception as error:  # the rest of the screen goes on
                page = replace(self._page, message=f"The log cannot be shown ({type(error).__name__}: {error}).")
            if page != self._page or self._told:
                self._page = page
                self._deliver(page)

    def _tick(self, passed: int) -> None:
        self._passed += passed
        if (now := time.monotonic()) - self._began < _PATIENCE:
            return
        if self._keys != self._keys_seen:
            raise _Superseded
        if now - self._told > _PATIENCE:
            self._told, total = now, sum(self._pager.view.library.sizes)
            self._deliver(
                replace(self._page, message=f"Searching: {words.share(min(self._passed, total), total)}. Esc cancels.")
            )
