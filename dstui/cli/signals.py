"""What signals to dstui mean while it waits for a job without a screen."""

import os
import signal
import threading
from contextlib import suppress
from queue import SimpleQueue
from types import FrameType

from dstui.recorder.stop import forward_signal
from dstui.store.event_file import read_recording, read_watch
from dstui.store.run_directory import Attempt

FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


class Signals:
    """Caught from before the job starts, so that none is lost, and passed on even while stdout is blocked."""

    def __init__(self) -> None:
        self.hung_up = threading.Event()
        self._dropped: tuple[int, ...] = ()
        self._received: SimpleQueue[int] = SimpleQueue()

    def catch(self, on_screen: bool = False) -> None:
        """On the screen Ctrl-C means "leave", so one that comes just before or after it must not reach the job."""
        self._dropped = (signal.SIGINT, signal.SIGTERM) if on_screen else ()
        for number in FORWARDED:
            signal.signal(number, self._note)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # under nohup it stays
            signal.signal(signal.SIGHUP, self._note)

    def forward_to(self, attempt: Attempt) -> None:
        threading.Thread(target=self._forward, args=(attempt,), daemon=True).start()

    def _note(self, number: int, _: FrameType | None) -> None:
        if number == signal.SIGHUP:
            self.hung_up.set()
        elif number not in self._dropped:
            self._received.put(number)

    def _forward(self, attempt: Attempt) -> None:
        while True:
            number = self._received.get()
            while True:
                if not read_watch(attempt.watch).retried and (
                    recording := read_recording(attempt.events, processes_only=True)
                ):
                    forward_signal(attempt, recording, number)
                if not (retried := read_watch(attempt.watch).retried):
                    break
                attempt = attempt.sibling(retried.attempt)


def reap_orphans() -> None:
    """The duty of process 1."""
    with suppress(ChildProcessError):
        while os.getpid() == 1 and os.waitpid(-1, os.WNOHANG)[0]:
            pass
