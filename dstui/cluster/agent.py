"""An agent is the far end of a link. It starts a recorder for this host's launcher, and passes on what that writes.

The recorder is detached and writes to this host's own folder, so nothing is lost while the link is down.
"""

import base64
import os
import re
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, Literal

from dstui.common.errors import InputError
from dstui.control.host_sampling import Sampler
from dstui.control.messages import Inbox, send
from dstui.control.reviver import revive_recorder
from dstui.control.start import start_watching
from dstui.control.stop import stop_job
from dstui.probes import clock, procfs, roles
from dstui.probes.stacks import take_stacks
from dstui.records.events import LogSaved, ProcessId
from dstui.records.watch import StacksTaken
from dstui.rundir import codec, requests, run_directory
from dstui.rundir.event_file import Detail, EventReader, Lines, recent_files
from dstui.rundir.liveness import liveness
from dstui.rundir.run_directory import Attempt
from dstui.views.rank_rows import live_ranks

_LONGEST_SILENCE = 60.0  # seconds without a word from the starting host
_KEEP_SECONDS = 7 * 86_400  # for a recording that the starting host never came back for
_BATCH = 200


class Agent:
    def __init__(self, inbox: Inbox, request: dict[str, Any]) -> None:
        self._inbox = inbox
        self._lock = threading.Lock()
        self._attempt = _attempt_for(re.sub(r"\W", "_", request["name"])[:100])
        self._reader = EventReader(self._attempt.events, Detail.PROCESSES)
        self._events = Lines(self._attempt.events)
        self._recent = [Lines(path) for path in recent_files(self._attempt.events)]
        for _ in islice(self._events.raw(), request["have"]):  # the starting host has these already
            pass
        self._wanted_launcher: dict[str, Any] | None = None
        self._search_due = 0.0
        self._sampler = Sampler(lambda samples: self._send(samples=codec.encode_record(samples).decode()))
        self._reader.poll()
        if self._reader.recording:
            clock.adopt(self._reader.recording)

    def run(self) -> None:
        heard = time.monotonic()
        self._send(ready=True)
        with suppress(EOFError, OSError):
            while time.monotonic() - heard < _LONGEST_SILENCE:
                for message in self._inbox.receive(0.25):
                    heard = time.monotonic()
                    self._handle(message)
                self._record()
                self._pass_on()
        self._sampler.close()

    def _send(self, **fields: object) -> None:
        with self._lock:
            send(1, **fields)

    def _handle(self, message: dict[str, Any]) -> None:
        recording = self._reader.recording
        if "ping" in message:
            now = clock.on(recording.started.boot_time) if recording else clock.now()
            self._send(pong=message["ping"], now=now)
            self._wanted_launcher = message["launcher"] | {"since": time.time() - message["launcher"]["age"] - 5}
        elif requests.STACKS in message:
            _in_background(self._send_stacks)
        elif requests.SAMPLES in message and recording:
            self._sampler.start(recording, message[requests.SAMPLES])
        elif (stop := requests.stop_among(message)) and recording:
            _in_background(lambda: stop_job(self._attempt, *stop))
        elif "done" in message and (not recording or recording.ended):
            shutil.rmtree(self._attempt.run, ignore_errors=True)
            raise EOFError

    def _send_stacks(self) -> None:
        recording = self._reader.recording
        stacks = take_stacks(live_ranks(recording)) if recording else ()
        taken = StacksTaken(clock.now(), tuple(replace(stack, host=None) for stack in stacks), 0)
        self._send(stacks=codec.encode(taken).decode())

    def _record(self) -> None:
        self._reader.poll()
        recording = self._reader.recording
        if not self._wanted_launcher or time.monotonic() < self._search_due:
            return
        if recording and liveness(recording).job:
            self._search_due = time.monotonic() + 2
            revive_recorder(self._attempt, recording)
        elif launcher := _find_launcher(self._wanted_launcher["words"], self._wanted_launcher["since"]):
            start_watching(self._attempt, procfs.link(f"/proc/{launcher.pid}/cwd") or "/", [], launcher)

    def _pass_on(self) -> None:
        events = [line for _, line in islice(self._events.raw(), _BATCH * 10)]
        for line in events:
            if line.startswith(b'{"event":"LogSaved"'):
                self._send_saved_log(line)
        recent = [line for file in self._recent for _, line in file.raw()]
        del self._recent[:-1]  # only the newest file still grows
        self._send_lines("events", events)
        self._send_lines("recent", recent)

    def _send_saved_log(self, line: bytes) -> None:
        saved = codec.decode(line)
        if not isinstance(saved, LogSaved):
            return
        with suppress(FileNotFoundError):  # a later copy has replaced it
            data = self._attempt.saved_log(saved.log, saved.size).read_bytes()
            self._send(saved=[saved.log, saved.size], data=base64.b64encode(data).decode())

    def _send_lines(self, kind: Literal["events", "recent"], lines: list[bytes]) -> None:
        for start in range(0, len(lines), _BATCH):
            batch = [line.decode(errors="replace") for line in lines[start : start + _BATCH]]
            self._send(**{kind: batch})


def _in_background(work: Callable[[], object]) -> None:
    def quietly() -> None:
        with suppress(OSError, InputError):
            work()

    threading.Thread(target=quietly).start()


def _attempt_for(name: str) -> Attempt:
    folder = run_directory.remote_runs_folder()
    for old in folder.glob("*"):
        with suppress(OSError, ValueError):
            last_written = max(path.stat().st_mtime for path in (old, *old.glob("hosts/*/*/*.jsonl")))
            if time.time() - last_written > _KEEP_SECONDS:
                shutil.rmtree(old)
    first = Attempt(folder / name / "hosts" / run_directory.host_name() / "1")
    return first if first.folder.is_dir() else run_directory.new_attempt(folder / name, listed=False)


def _find_launcher(words: list[str], since: float) -> ProcessId | None:
    """An older one with the same arguments is a leftover of another run."""
    for pid in reversed(procfs.numbered("/proc")):
        if procfs.uid(pid) == os.getuid() and set(words) <= set(procfs.argv(pid)) and roles.is_launcher(pid):
            process = procfs.stat(pid)
            if process and not process.dead and procfs.began(process.id) >= since:
                return process.id
    return None
