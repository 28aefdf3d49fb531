"""This module decides what signals to dstui mean while it waits for a job that it has started."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from types import FrameType

from dstui.cli.output import say
from dstui.control.stop import forward_signal
from dstui.rundir.event_file import read_recording, read_watch
from dstui.rundir.lineage import later_attempt
from dstui.rundir.moves import wait_for_move
from dstui.rundir.run_directory import Attempt

_CAUGHT = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def catch_unless_ignored(number: int, handler: Callable[[int, FrameType | None], object]) -> None:
    """A signal that the caller ignores, as nohup does, would not have reached the job without dstui either."""
    if signal.getsignal(number) != signal.SIG_IGN:
        signal.signal(number, handler)


class Signals:
    """They are caught from before the job starts, so that none is lost, and passed on even while stdout is blocked."""

    def __init__(self, began_on_screen: bool, lifeline: str | None) -> None:
        """`lifeline` says why dstui's leaving would end the job."""
        self.leave = threading.Event()
        self._began_on_screen = began_on_screen
        self.lifeline = lifeline
        self._received: SimpleQueue[int] = SimpleQueue()
        self._interrupts = self._received
        for number in _CAUGHT:
            catch_unless_ignored(number, self._note)

    def forward_to(self, attempt: Attempt, job_id: str) -> None:
        threading.Thread(target=self._forward, args=(attempt, job_id), daemon=True).start()

    def screen_is_gone(self) -> None:
        """Ctrl-C now arrives as a signal and not as a key, and keeps the meaning that it had on the screen."""
        if not self.lifeline:
            say("Ctrl-C leaves, and the job runs on")
        elif os.isatty(0):
            self._interrupts = SimpleQueue()
            threading.Thread(target=self._ask_before_interrupting, daemon=True).start()

    def _note(self, number: int, _: FrameType | None) -> None:
        means_leave = self._began_on_screen and not self.lifeline and number in (signal.SIGINT, signal.SIGTERM)
        if number == signal.SIGHUP or means_leave:
            self.leave.set()
        elif number == signal.SIGINT:
            self._interrupts.put(number)
        else:
            self._received.put(number)

    def _ask_before_interrupting(self) -> None:
        while True:
            number = self._interrupts.get()
            say(f"{self.lifeline} End the job? [y/N]")
            with suppress(OSError):
                if os.read(0, 4096).strip().lower() in (b"y", b"yes"):
                    self._received.put(number)
            while not self._interrupts.empty():
                self._interrupts.get()

    def _forward(self, attempt: Attempt, job_id: str) -> None:
        while True:
            number = self._received.get()
            while True:
                attempt = wait_for_move(attempt, job_id)
                recording = read_recording(attempt.events, processes_only=True)
                if recording and not read_watch(attempt.watch).retried:
                    forward_signal(attempt, recording, number)
                if not (retried := read_watch(attempt.watch).retried):
                    break
                attempt = later_attempt(attempt, retried)


def reap_orphans() -> None:
    """Process 1 has the duty to reap orphans."""
    with suppress(ChildProcessError):
        while os.getpid() == 1 and os.waitpid(-1, os.WNOHANG)[0]:
            pass
