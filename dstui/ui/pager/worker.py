"""The pager runs in a thread of its own, so that a search through gigabytes never holds up a key."""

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
        self._pager = Pager(self._tick)
        self._page = Page()
        self._keys_sent = self._keys_seen = 0
        # These are about the step that is running.
        self._began = 0.0
        self._bytes_passed = 0
        self._progress_shown_at = 0.0

    def request(self, step: Step, by_key: bool = True) -> None:
        if by_key:
            self._keys_sent += 1
        self._steps.put((step, by_key))

    def close(self) -> None:
        self._keys_sent += 1
        self._steps.put((None, True))

    def run(self) -> None:
        while True:
            step, by_key = self._steps.get()
            if not step:
                return
            if by_key:
                self._keys_seen += 1
                self._pager.message = ""
            self._began = time.monotonic()
            self._bytes_passed = 0
            self._progress_shown_at = 0
            try:
                step(self._pager)
                page = self._pager.page() if self._steps.empty() else self._page
            except _Superseded:
                continue
            except Exception as error:  # the rest of the screen goes on
                page = replace(self._page, message=f"The log cannot be shown ({type(error).__name__}: {error}).")
            if page != self._page or self._progress_shown_at:
                self._page = page
                self._deliver(page)

    def _tick(self, bytes_passed: int) -> None:
        self._bytes_passed += bytes_passed
        now = time.monotonic()
        if now - self._began < _PATIENCE:
            return
        if self._keys_sent != self._keys_seen:
            raise _Superseded
        if now - self._progress_shown_at > _PATIENCE:
            self._progress_shown_at = now
            total = sum(self._pager.view.annotated.sizes)
            progress = words.share(min(self._bytes_passed, total), total)
            self._deliver(replace(self._page, message=f"Searching: {progress}. Esc cancels."))
