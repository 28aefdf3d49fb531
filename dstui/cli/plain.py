"""Watch without a screen: pass the output through until the job ends.

Under sbatch or Kubernetes the job ends when dstui does, so nothing here parses the job's output.
"""

import codecs
import math
import os
import re
import select
import threading
import time
from contextlib import suppress
from pathlib import Path

from dstui.cli.output import STDERR, STDOUT, say, write_all, write_line
from dstui.cli.signals import reap_orphans
from dstui.diagnose.stack_groups import compare
from dstui.job.command import quoted
from dstui.model import words
from dstui.model.errors import reason
from dstui.model.events import Event
from dstui.parse.text import coloured
from dstui.probes.outputs import file_id
from dstui.recorder.keeper import Keeper, resume_watcher
from dstui.store.discovery import find_logs
from dstui.store.event_file import EventReader, WatchReader, read_recording
from dstui.store.liveness import is_over, is_watched, liveness
from dstui.store.run_directory import Attempt
from dstui.store.status_file import read_status
from dstui.store.tail import Replaced, Tail

_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,60}|\][^\x07\x1b\n]{0,500})?$")


class Passthrough:
    """Copies files to stdout byte for byte. A terminal gets colours, but no other escape sequence."""

    def __init__(self) -> None:
        self.closed = False
        self._tails: dict[Path, Tail] = {}
        self._terminal = os.isatty(STDOUT)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self._mid_line = self._given_up = False
        self._poller = select.poll()
        self._poller.register(STDOUT, 0)

    def add(self, path: Path, from_end: bool = False) -> None:
        if not self._given_up and path not in self._tails and file_id(str(path)) not in (None, file_id("/dev/stdout")):
            self._tails[path] = Tail(path, start=path.stat().st_size if from_end else 0)

    def copy(self) -> bool:
        """One block of each file. Whether there is more."""
        self.closed = self.closed or bool(self._poller.poll(0))  # a closed pipe shows even while the job is silent
        for path, tail in self._tails.items() if not self.closed else ():
            try:
                self._write(tail.read())
            except Replaced:
                self._tails[path] = Tail(path)
            except OSError as error:
                self.closed = isinstance(error, BrokenPipeError) or self._terminal
                if not self.closed:  # a full disk, say: leaving could end the job
                    say(f"cannot pass the output on ({reason(error)}); it is still recorded")
                    self._tails, self._given_up = {}, True
                return False
        return not self.closed and any(tail.unread for tail in self._tails.values())

    def end_line(self) -> None:
        """So that dstui's own words start on a fresh line, and not in the job's last colour."""
        if self._terminal:
            with suppress(OSError):
                write_all(STDOUT, b"\x1b[0m")
        write_line(STDERR, "\n" * self._mid_line)
        self._mid_line = False

    def _write(self, data: bytes) -> None:
        if data and self._terminal:
            text = self._held + self._decoder.decode(data)
            cut = found.start() if (found := _UNFINISHED_ESCAPE.search(text, max(0, len(text) - 600))) else len(text)
            data, self._held = coloured(text[:cut]).encode(), text[cut:]
        if data:
            write_all(STDOUT, data)
            self._mid_line = not data.endswith(b"\n")


class _News:
    """Says on stderr what the watcher finds, as it happens."""

    def __init__(self) -> None:
        self._attempt: Attempt | None = None
        self._reader: WatchReader | None = None
        self._told: set[Event] = set()
        self._status_due, self._failed_looks = 0.0, 0

    def tell(self, attempt: Attempt, output: Passthrough) -> None:
        if attempt != self._attempt or not self._reader:
            self._attempt, self._reader = attempt, WatchReader(attempt.watch)
        self._tell_of_a_failure(attempt, output)
        if not self._reader.poll():
            return
        watch = self._reader.watch
        lines: dict[Event, str] = {one: f"warning: {one.text} {one.evidence}" for one in watch.warnings.values()}
        if watch.hung:
            stacks = f": {compare(watch.stacks.stacks).sentence}" if watch.stacks else ""
            lines[watch.hung] = f"no progress for {words.roughly(watch.hung.time - watch.hung.since)}{stacks}"
        for event in (event for event in lines if event not in self._told):
            output.end_line()
            say(lines[event])
        self._told = set(lines)

    def _tell_of_a_failure(self, attempt: Attempt, output: Passthrough) -> None:
        """The rest of a failed job can wait for half an hour."""
        if time.monotonic() < self._status_due:
            return
        status, self._status_due = read_status(attempt), time.monotonic() + 5
        self._failed_looks = self._failed_looks + 1 if status and status.outcome == "failed" else 0
        if status and self._failed_looks == 4:
            output.end_line()
            say(f"{status.summary} Some of the job still runs; see `dstui diagnose {quoted(str(attempt.run))}`")


def follow(
    attempt: Attempt | None, paths: list[Path], keeper: Keeper, output: Passthrough, leave: threading.Event, stay: bool
) -> Attempt | None:
    """Until the job ends, `leave` is set or stdout closes; with `stay`, only the first. Returns the attempt shown."""
    reader = EventReader(attempt.events) if attempt else None
    logs, search_due, news = [], 0.0, _News()
    while True:
        reap_orphans()
        if paths and time.monotonic() >= search_due:
            logs, search_due = find_logs(paths), time.monotonic() + 2
        for log in logs:
            output.add(log)
        if (current := keeper.tend(attempt, reader.recording if reader else None, logs)) != attempt:
            attempt, reader = current, EventReader(current.events) if current else None
        if reader:
            reader.poll()
        recording = reader.recording if reader else None
        alive = not is_over(recording) if recording else keeper.writers_alive
        if attempt and not paths:
            output.add(attempt.console)
            for found in recording.logs.values() if recording and not recording.started.command else ():
                output.add(attempt.folder / found.found.path)
        more = output.copy()
        if attempt and not more:
            news.tell(attempt, output)
        if not alive:
            deadline = time.monotonic() + (1 if recording and liveness(recording).job else math.inf)
            while output.copy() and time.monotonic() < deadline:
                pass
            return attempt
        if not stay and (leave.is_set() or output.closed):
            return attempt
        if not more:
            time.sleep(0.05)


def next_attempt(attempt: Attempt, leave: threading.Event, stay: bool) -> Attempt | None:
    """Waits for the watcher's last deed, since in a batch job it would end with dstui."""
    recording, reader = read_recording(attempt.events, processes_only=True), WatchReader(attempt.watch)
    reader.poll()
    while recording and is_over(recording) and is_watched(reader.watch) and (stay or not leave.is_set()):
        reap_orphans()
        resume_watcher(attempt, recording)
        time.sleep(0.05)
        reader.poll()
    reader.poll()
    return attempt.sibling(reader.watch.retried.attempt) if reader.watch.retried else None
