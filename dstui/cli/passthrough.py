"""This module copies a job's output to stdout."""

import codecs
import os
import re
import select
from contextlib import suppress
from pathlib import Path

from dstui.cli.output import STDERR, STDOUT, say, write_all, write_line
from dstui.common.errors import reason
from dstui.common.text import coloured
from dstui.files.tail import Replaced, Tail
from dstui.probes.outputs import file_id
from dstui.rundir.event_file import Detail, EventReader
from dstui.rundir.run_directory import Attempt

_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,60}|\][^\x07\x1b\n]{0,500})?$")


class Passthrough:
    """It copies files byte for byte. A terminal gets colours, but no other escape sequence."""

    def __init__(self, from_end: bool = False) -> None:
        self.closed = False
        self._from_end = from_end
        self._tails: dict[Path, Tail] = {}
        self._attempt: Attempt | None = None
        self._events: dict[Path, EventReader] = {}  # of the recordings whose console.log has shown NUL bytes
        self._terminal = os.isatty(STDOUT)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self._lost = 0  # bytes that were given up, and that the reader has not been told of
        self._mid_line = False
        self._cannot_write = False
        self._poller = select.poll()
        self._poller.register(STDOUT, 0)

    def __enter__(self) -> "Passthrough":
        return self

    def __exit__(self, *_: object) -> None:
        self.end_line()
        if self._attempt:
            with suppress(OSError):
                self._attempt.passed_on.unlink()

    def add(self, path: Path) -> None:
        if self._cannot_write or path in self._tails or file_id(str(path)) in (None, file_id("/dev/stdout")):
            return
        self._tails[path] = Tail(path, start=path.stat().st_size if self._from_end else 0)

    def follow_console(self, attempt: Attempt, is_trusted: bool) -> None:
        """For another attempt than before, the same output goes on there, because its recording has moved."""
        if self._attempt and self._attempt != attempt and (tail := self._tails.pop(self._attempt.console, None)):
            tail.path = attempt.console
            self._tails[tail.path] = tail
        if self._attempt != attempt and is_trusted:
            with suppress(OSError):
                attempt.passed_on.touch(0o600)
        self._attempt = attempt
        self.add(attempt.console)

    def copy(self) -> bool:
        """It copies one block of each file, and returns whether there is more."""
        self.closed = self.closed or bool(self._poller.poll(0))  # a closed pipe shows even while the job is silent
        if self.closed:
            return False
        for path, tail in self._tails.items():
            try:
                self._copy_block(tail)
            except Replaced:
                self._tails[path] = Tail(path)
            except OSError as error:
                self.closed = isinstance(error, BrokenPipeError) or self._terminal
                if not self.closed:  # a full disk, say: leaving could end the job
                    say(f"cannot pass the output on ({reason(error)}); it is still recorded")
                    self._tails = {}
                    self._cannot_write = True
                return False
        return any(tail.unread for tail in self._tails.values())

    def end_line(self) -> None:
        """It lets dstui's own words start on a fresh line, and not in the job's last colour."""
        if self._terminal:
            with suppress(OSError):
                write_all(STDOUT, b"\x1b[0m")
        write_line(STDERR, "\n" if self._mid_line else "")
        self._mid_line = False

    def _copy_block(self, tail: Tail) -> None:
        start = tail.offset
        if not (data := tail.read()):
            return
        if self._attempt and tail.path == self._attempt.console:
            # The recorder gives up what has been read before what has not.
            with suppress(OSError), self._attempt.passed_on.open("r+b") as file:
                file.write(b"%20d" % tail.offset)
        hole = self._hole_in(tail.path, start, tail.offset) if b"\0" in data else None
        if not hole:
            self._write_after_any_loss(data)
            return
        first_lost = max(start, hole[0])
        self._write_after_any_loss(data[: first_lost - start])
        self._lost += hole[1] - first_lost
        tail.skip_to(hole[1])

    def _write_after_any_loss(self, data: bytes) -> None:
        """A loss is told only when output follows, because its hole can grow until then."""
        if data and self._lost:
            line = f"[dstui: {self._lost:,} bytes of output were given up here, to leave the job its disk]\n"
            self._lost = 0
            self._write((f"\n{line}" if self._mid_line else line).encode())
        self._write(data)

    def _hole_in(self, path: Path, start: int, end: int) -> tuple[int, int] | None:
        attempt = Attempt(path.parent)
        if path != attempt.console:
            return None
        events = self._events.setdefault(path, EventReader(attempt.events, Detail.PROCESSES))
        events.poll()
        holes = events.recording.holes if events.recording else []
        return next((hole for hole in holes if hole[0] < end and start < hole[1]), None)

    def _write(self, data: bytes) -> None:
        if data and self._terminal:
            text = self._held + self._decoder.decode(data)
            unfinished = _UNFINISHED_ESCAPE.search(text, max(0, len(text) - 600))
            cut = unfinished.start() if unfinished else len(text)
            data = coloured(text[:cut]).encode()
            self._held = text[cut:]
        if data:
            write_all(STDOUT, data)
            self._mid_line = not data.endswith(b"\n")
