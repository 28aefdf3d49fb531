"""The starting host's end of the connection to one other host. It is made again for as long as the job runs."""

import math
import os
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

from dstui.cluster.messages import Inbox, send
from dstui.cluster.mirror import Mirror
from dstui.cluster.pdsh import Pdsh
from dstui.cluster.ssh import Trouble, node_command, trouble_of
from dstui.common.errors import reason
from dstui.probes import clock
from dstui.records.events import Event
from dstui.records.watch import CONNECTED, LOST, UNRECORDED, Linked, LinkState
from dstui.rundir import requests

_NO_ANSWER, _SLOW_LOGIN = 10.0, 60.0  # seconds
_DRIFT = 5e-5  # of a quartz clock, at worst


class Link(threading.Thread):
    def __init__(self, host: str, name: str, pdsh: Pdsh, mirror: Mirror, write: Callable[[Event], None]) -> None:
        """`name` is that of the far recording."""
        super().__init__(daemon=True)
        self.pdsh, self.mirror = pdsh, mirror
        self.closing = threading.Event()  # the link then lasts only while the far recorder does
        self.state: Linked | None = None
        self._host, self._name, self._write = host, name, write
        self._ahead, self._error = 0.0, math.inf
        self._heard: float | None = None

    def run(self) -> None:
        pause = 0.25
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
            pause = 0.25 if time.monotonic() - began > _SLOW_LOGIN else min(2 * pause, 5 if is_lost else 300)
            if not trouble.may_pass or self.closing.wait(pause):
                return

    def _tell(self, state: Linked) -> None:
        if not self.state or state.state != self.state.state:
            self.state = state
            self._write(state)

    def _connect(self) -> Trouble | None:
        pipe, command = subprocess.PIPE, node_command(self._host, self.pdsh.options)
        with subprocess.Popen(
            command, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, env=self.pdsh.environment, start_new_session=True
        ) as ssh:
            assert ssh.stdin and ssh.stdout and ssh.stderr
            os.set_blocking(ssh.stderr.fileno(), False)
            errors, status = bytearray(), None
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
            errors += (ssh.stderr.read(1 << 16) or b"") * (status is not None)
            return trouble_of(
                self._host, self.pdsh.options, status, errors.decode(errors="replace") * (status is not None)
            )

    def _talk(self, out: int, inbox: Inbox, complaints: IO[bytes], errors: bytearray) -> bool:
        """Whether it has ended as it should."""
        send(out, name=self._name, have=self.mirror.lines())
        deadline, ping_due, pings, waiting = time.monotonic() + _SLOW_LOGIN, math.inf, 0, []
        while (now := time.monotonic()) < deadline:
            if now >= ping_due:
                pings += 1
                ping_due = now + (1 if pings > 4 else 0.1)
                errors[:] = (errors + (complaints.read(1 << 16) or b""))[-4096:]
                self._ping(out)
            if self.closing.is_set() and not self.mirror.is_running and (pings > 4 or not self._heard):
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
            while waiting and self._heard:  # and so the clock has been measured
                self.mirror.take(waiting.pop(0), self._ahead)
        return False

    def _ping(self, out: int) -> None:
        pdsh = self.pdsh
        place = pdsh.hosts.index(self._host) if self._host in pdsh.hosts else "none"
        launcher = {"words": [*pdsh.words, f"--node_rank={place}"], "age": time.time() - pdsh.began}
        send(out, ping=clock.now(), launcher=launcher)
        for what, seconds in requests.take_asks(self.mirror.attempt).items():
            send(out, **{what: seconds})

    def _measure(self, pong: dict[str, Any]) -> None:
        """The far clock was read between the question and the answer, which bounds its offset."""
        now = clock.now()
        error = (now - pong["pong"]) / 2
        ahead = pong["now"] - (now - error)
        self._error += _DRIFT * (now - (self._heard or now))
        if error < self._error or abs(ahead - self._ahead) > error + self._error:
            self._ahead, self._error = ahead, error
        self._heard = now
        connected = Linked(now, self._host, CONNECTED, clock_error=round(self._error + 0.001, 4))
        self._tell(connected)
        told = self.state.clock_error if self.state else None
        if self.state and told and not told / 4 < self._error + 0.001 < told * 1.5:
            self.state = replace(self.state, clock_error=round(1.5 * self._error + 0.001, 4))
            self._write(self.state)
