"""A link is the starting host's end of the connection to one other host. It reconnects for as long as the job runs."""

import math
import os
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

from dstui.cluster.mirror import Mirror
from dstui.cluster.pdsh import Pdsh
from dstui.common.errors import reason
from dstui.control.messages import Inbox, send
from dstui.control.ssh import Trouble, node_command, trouble_of
from dstui.probes import clock
from dstui.records.events import Event
from dstui.records.watch import CONNECTED, LOST, UNRECORDED, Linked, LinkState
from dstui.rundir import requests

_NO_ANSWER = 10.0  # seconds
_SLOW_LOGIN = 60.0
_FIRST_PAUSE = 0.25  # before a reconnection; it doubles with each failure
_LONGEST_PAUSE = 300.0
_LONGEST_PAUSE_WHEN_LOST = 5.0
_QUICK_PINGS = 4  # the first ones follow each other quickly, to measure the far clock
_DRIFT = 5e-5  # of a quartz clock, at worst


class Link(threading.Thread):
    def __init__(self, host: str, name: str, pdsh: Pdsh, mirror: Mirror, write: Callable[[Event], None]) -> None:
        """`name` is that of the far recording."""
        super().__init__(daemon=True)
        self.pdsh = pdsh
        self.mirror = mirror
        self.closing = threading.Event()  # the link then lasts only while the far recorder does
        self.state: Linked | None = None
        self._host = host
        self._name = name
        self._write = write
        self._ahead = 0.0  # seconds by which the far clock is ahead
        self._error = math.inf  # of that measurement
        self._heard: float | None = None

    def run(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            began = time.monotonic()
            try:
                trouble = self._connect()
            except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
                trouble = Trouble(f"the link failed here ({reason(error)})", "Check the run directory's disk, and ssh.")
            if not trouble:
                return
            is_lost = self._heard is not None and trouble.may_pass
            state: LinkState = LOST if is_lost else UNRECORDED
            self._tell(Linked(self._heard or clock.now(), self._host, state, trouble.problem, trouble.remedy))
            if not trouble.may_pass:
                return
            pause = _next_pause(pause, time.monotonic() - began, is_lost)
            if self.closing.wait(pause):
                return

    def _tell(self, state: Linked) -> None:
        if not self.state or state.state != self.state.state:
            self.state = state
            self._write(state)

    def _connect(self) -> Trouble | None:
        pipe = subprocess.PIPE
        command = node_command(self._host, self.pdsh.options)
        with subprocess.Popen(
            command, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, env=self.pdsh.environment, start_new_session=True
        ) as ssh:
            assert ssh.stdin and ssh.stdout and ssh.stderr
            os.set_blocking(ssh.stderr.fileno(), False)
            errors = bytearray()
            status = None
            try:
                if self._talk(ssh.stdin.fileno(), Inbox(ssh.stdout.fileno()), ssh.stderr, errors):
                    with suppress(subprocess.TimeoutExpired):
                        ssh.wait(2)
                    return None
            except (EOFError, BrokenPipeError):
                with suppress(subprocess.TimeoutExpired):
                    status = ssh.wait(2)
            finally:
                ssh.kill()
            if status is None:  # ssh has not ended by itself, so what it printed is not the reason
                return trouble_of(self._host, self.pdsh.options, None, "")
            errors += ssh.stderr.read(1 << 16) or b""
            return trouble_of(self._host, self.pdsh.options, status, errors.decode(errors="replace"))

    def _talk(self, out: int, inbox: Inbox, stderr: IO[bytes], errors: bytearray) -> bool:
        """It returns whether the connection has ended as it should. It keeps the end of ssh's stderr in `errors`."""
        send(out, name=self._name, have=self.mirror.lines())
        deadline = time.monotonic() + _SLOW_LOGIN
        ping_due = math.inf
        pings = 0
        waiting: list[dict[str, Any]] = []
        while (now := time.monotonic()) < deadline:
            if now >= ping_due:
                pings += 1
                ping_due = now + (1 if pings > _QUICK_PINGS else 0.1)
                errors += stderr.read(1 << 16) or b""
                del errors[:-4096]
                self._ping(out)
            if self._is_done(pings):
                send(out, done=True)
                return True
            for message in inbox.receive(max(0, min(1, ping_due - now))):
                deadline = time.monotonic() + _NO_ANSWER
                if "ready" in message:
                    ping_due = 0
                elif "pong" in message:
                    self._measure(message)
                else:
                    waiting.append(message)
            self._store(waiting)
        return False

    def _is_done(self, pings: int) -> bool:
        if not self.closing.is_set() or self.mirror.is_running:
            return False
        return pings > _QUICK_PINGS or not self._heard

    def _store(self, waiting: list[dict[str, Any]]) -> None:
        """The messages wait until the far clock has been measured, which the first answer to a ping does."""
        while waiting and self._heard:
            self.mirror.take(waiting.pop(0), self._ahead)

    def _ping(self, out: int) -> None:
        pdsh = self.pdsh
        node_rank = pdsh.hosts.index(self._host) if self._host in pdsh.hosts else "none"
        launcher = {"words": [*pdsh.words, f"--node_rank={node_rank}"], "age": time.time() - pdsh.began}
        send(out, ping=clock.now(), launcher=launcher)
        for what, seconds in requests.take(self.mirror.attempt).items():
            send(out, **{what: seconds})

    def _measure(self, pong: dict[str, Any]) -> None:
        """The far clock was read between the question and the answer, which bounds its offset."""
        now = clock.now()
        error = (now - pong["pong"]) / 2
        ahead = pong["now"] - (now - error)
        self._error += _DRIFT * (now - (self._heard or now))
        if error < self._error or abs(ahead - self._ahead) > error + self._error:
            self._ahead = ahead
            self._error = error
        self._heard = now
        self._tell(Linked(now, self._host, CONNECTED, clock_error=round(self._error + 0.001, 4)))
        self._correct_clock_error()

    def _correct_clock_error(self) -> None:
        """It writes the clock's error again when that has moved far from the one that was written."""
        if not self.state or not self.state.clock_error:
            return
        written = self.state.clock_error
        if not written / 4 < self._error + 0.001 < written * 1.5:
            self.state = replace(self.state, clock_error=round(1.5 * self._error + 0.001, 4))
            self._write(self.state)


def _next_pause(pause: float, lasted: float, is_lost: bool) -> float:
    """A connection that has outlasted any login was a good one, so the pauses start short again."""
    if lasted > _SLOW_LOGIN:
        return _FIRST_PAUSE
    return min(2 * pause, _LONGEST_PAUSE_WHEN_LOST if is_lost else _LONGEST_PAUSE)
