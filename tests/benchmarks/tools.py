"""Run a program and take its time, its memory and what it writes to a terminal."""

import ctypes
import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import termios
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass
class Cost:
    wall: float
    cpu: float
    megabytes: float
    output: str

    def __str__(self):
        return f"{self.wall:.2f} s, {self.cpu:.2f} CPU s, {self.megabytes:.0f} MB"


def cost(command, times=1):
    """The median run by its CPU time. GNU time keeps this process's own size out of the peak."""
    runs = []
    for _ in range(times):
        began = time.monotonic()
        timed = ["/usr/bin/time", "-f", "\n%U %S %M", *map(str, command)]
        done = subprocess.run(timed, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        user, system, kilobytes = map(float, done.stdout.splitlines()[-1].split())
        runs.append(Cost(time.monotonic() - began, user + system, kilobytes / 1000, done.stdout))
    return sorted(runs, key=lambda run: run.cpu)[times // 2]


class Pane:
    """A program in a terminal."""

    def __init__(self, command, cwd=None, size=(120, 40)):
        self.began, self.seen, self.bytes = time.monotonic(), b"", 0
        self.pid, self._terminal = pty.fork()
        if not self.pid:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("HHHH", size[1], size[0], 0, 0))
            os.chdir(cwd or ".")
            os.execvpe(
                command[0], list(map(str, command)), os.environ | {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
            )

    def read(self, seconds, until=None):
        """The seconds until that text came, or infinity."""
        began, self.seen = time.monotonic(), b""
        with suppress(OSError):
            while (left := began + seconds - time.monotonic()) > 0:
                if select.select([self._terminal], [], [], left)[0]:
                    data = os.read(self._terminal, 1 << 16)
                    self.seen, self.bytes = self.seen[-1000:] + data, self.bytes + len(data)
                    if b"\x1b[6n" in data or b"\x1b[c" in data:  # a program may wait for these answers
                        self.press("\x1b[1;1R" * (b"\x1b[6n" in data) + "\x1b[?62c" * (b"\x1b[c" in data))
                    if until and until.encode() in self.seen:
                        return time.monotonic() - began
        return float("inf")

    def press(self, keys):
        os.write(self._terminal, keys.encode())

    def close(self):
        os.killpg(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        os.close(self._terminal)


def cpu_seconds(pid):
    """The process's CPU clock, which also counts the threads that have ended."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


def load(pids, wait, seconds):
    """Per cent of a core over that time, and the megabytes as RSS and as PSS."""
    before, began = sum(map(cpu_seconds, pids)), time.monotonic()
    wait(seconds)
    share = 100 * (sum(map(cpu_seconds, pids)) - before) / (time.monotonic() - began)
    memory = [psutil.Process(pid).memory_full_info() for pid in pids]
    return share, sum(one.rss for one in memory) / 1e6, sum(one.pss for one in memory) / 1e6
