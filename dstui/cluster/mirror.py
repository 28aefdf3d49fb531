"""A mirror is the copy of another host's recording in the run directory, put on this host's clock."""

import base64
import json
import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dstui.records.events import Started
from dstui.records.profile import HostSamples
from dstui.records.watch import StacksTaken
from dstui.rundir import codec, requests
from dstui.rundir.event_file import recent_files
from dstui.rundir.run_directory import Attempt, open_private, write_private
from dstui.rundir.seal import make_seal

_RECENT_SECONDS = 300


class Mirror:
    """It has one line for each of the far file's, so the number of lines says where to go on. It raises OSError."""

    def __init__(self, attempt: Attempt, host: str, started: Started) -> None:
        self.attempt = attempt
        self.is_running = False  # as far as its events have shown
        self._host = host
        self._started = started
        self._last_recent = 0.0
        self._rotated = 0.0

    def lines(self) -> int:
        """It counts the lines that have been copied, and drops a torn last one."""
        count = 0
        size = 0
        with suppress(FileNotFoundError), self.attempt.events.open("r+b") as file:
            for line in file:
                if line.endswith(b"\n"):
                    count += 1
                    size += len(line)
                    self._note(line)
            file.truncate(size)
        return count

    def take(self, message: dict[str, Any], ahead: float) -> None:
        """`ahead` is how far the far clock is ahead of this host's."""
        for folder in (self.attempt.folder.parent, self.attempt.folder):
            folder.mkdir(mode=0o700, exist_ok=True)
        if "events" in message:
            self._take_events(message["events"], ahead)
        elif "recent" in message:
            self._take_recent(message["recent"], ahead)
        elif "saved" in message:
            number, size = map(int, message["saved"])
            self._take_saved_log(number, size, base64.b64decode(message["data"]))
        elif "stacks" in message:
            self._take_stacks(message["stacks"])
        elif "samples" in message and (samples := codec.decode_record(message["samples"], HostSamples)):
            requests.answer_with_samples(self.attempt, replace(samples, began=samples.began - ahead))

    def _take_events(self, far_lines: list[str], ahead: float) -> None:
        lines = [self._translated(line, ahead) for line in far_lines]
        with open(open_private(self.attempt.events, os.O_WRONLY | os.O_APPEND), "ab") as file:
            file.write(b"".join(lines))
        for line in lines:
            self._note(line)

    def _take_saved_log(self, number: int, size: int, data: bytes) -> None:
        older = set(self.attempt.folder.glob(f"log-{number}-*.saved"))
        path = self.attempt.saved_log(number, size)
        write_private(path, data)
        for other in older - {path}:
            other.unlink()

    def _take_stacks(self, line: str) -> None:
        taken = codec.decode(line.encode())
        if isinstance(taken, StacksTaken):
            stacks = tuple(replace(stack, host=self._host) for stack in taken.stacks)
            requests.answer(self.attempt, replace(taken, stacks=stacks))

    def _note(self, line: bytes) -> None:
        if line.startswith(b'{"event":"Started"'):
            self.is_running = True
        elif line.startswith(b'{"event":"Ended"'):
            self.is_running = False

    def _take_recent(self, lines: list[str], ahead: float) -> None:
        """The recent samples are sent anew after a reconnection, so their times say which are new."""
        timed = [(_parsed(line).get("time", 0), line) for line in lines]
        new = [(time, line) for time, line in timed if time > self._last_recent]
        if not new:
            return
        older, newer = recent_files(self.attempt.events)
        self._last_recent = max(time for time, _ in new)
        if self._last_recent - self._rotated > _RECENT_SECONDS:
            self._rotated = self._last_recent
            with suppress(FileNotFoundError):
                os.replace(newer, older)
        with open(open_private(newer, os.O_WRONLY | os.O_APPEND), "ab") as file:
            file.write(b"".join(self._translated(line, ahead) for _, line in new))

    def _translated(self, line: str, ahead: float) -> bytes:
        record = _parsed(line)
        for name in ("time", "began"):
            if isinstance(record.get(name), int | float):
                record[name] = round(record[name] - ahead, 4)
        if record.get("event") == "Started":
            own = self._started
            # Its pids are never acted on from here, even if that host is this one.
            record |= {"host": self._host, "machine": "", "boot_time": None, "seal": make_seal(self.attempt.folder)}
            record |= {"command": own.command, "cwd": own.cwd, "utc_offset": own.utc_offset, "relayed": True}
        return json.dumps(record, separators=(",", ":")).encode() + b"\n"


def _parsed(line: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(line), dict):
            return record
    return {}
