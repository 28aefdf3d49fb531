"""The recording goes on elsewhere when the run directory is deleted, as by a script that clears its output folder.

Nothing is made again in the old place: the job's own `rm` or `mkdir` could fail for it.
"""

import os
from dataclasses import replace
from pathlib import Path

from dstui.records.events import Started
from dstui.rundir import moves
from dstui.rundir.event_file import EventWriter
from dstui.rundir.run_directory import Attempt, make_host_folder, open_private, take_lock, write_private
from dstui.rundir.seal import make_seal

_BLOCK = 1 << 16


class Rescue:
    """It holds the files open from before the job's start, so that they outlive their names."""

    def __init__(self, attempt: Attempt, started: Started) -> None:
        self._attempt = attempt
        self._started = started
        self._console = open_private(attempt.console, os.O_RDONLY)
        self._copied = {path.name: open_private(path, os.O_RDONLY) for path in (attempt.watch, attempt.watch_options)}
        self._identities = [(path, os.stat(path).st_ino) for path in (attempt.console, attempt.events)]
        self._moved: Attempt | None = None
        self._has_tried = False

    @property
    def is_needed(self) -> bool:
        if self._has_tried:
            return False
        try:
            return any(os.stat(path).st_ino != inode for path, inode in self._identities)
        except (FileNotFoundError, NotADirectoryError):
            return True
        except OSError:  # a network file system's passing trouble
            return False

    def move(self, events: EventWriter) -> Attempt:
        """It returns the new place, or raises OSError."""
        self._has_tried = True
        old = self._attempt
        moved = Attempt(make_host_folder(self._new_run(), old.host) / old.folder.name)
        moved.folder.mkdir(mode=0o700)
        take_lock(moved.lock)
        # The job keeps writing to the deleted file, which only a descriptor can still reach.
        moved.console.symlink_to(f"/proc/{os.getpid()}/fd/{self._console}")
        for name, descriptor in self._copied.items():
            write_private(moved.folder / name, os.pread(descriptor, os.fstat(descriptor).st_size, 0))
        # The events come last, because readers take them for the sign that the move is done.
        events.move_to(moved.events, replace(self._started, seal=make_seal(moved.folder), moved_from=str(old.run)))
        self._moved = moved
        return moved

    def keep_the_output(self) -> None:
        """The link to the deleted file would end with this process. It raises OSError."""
        if not self._moved:
            return
        copy = self._moved.folder / ".console"
        with open(self._console, "rb", closefd=False) as source, open(open_private(copy, os.O_WRONLY), "wb") as target:
            while block := source.read(_BLOCK):
                if block.strip(b"\0"):
                    target.write(block)
                else:  # what was given up stays a hole
                    target.seek(len(block), os.SEEK_CUR)
            target.truncate()
        copy.replace(self._moved.console)

    def _new_run(self) -> Path:
        assert self._started.job_id
        usual, spare = moves.places_for(self._started.job_id)
        is_being_deleted = self._attempt.run.parent == usual.parent or not os.access(usual.parent, os.W_OK)
        return spare if is_being_deleted else usual
