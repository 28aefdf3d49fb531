"""Note each finished checkpoint on disk, and whether there is room for the next."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress

from dstui.common import words
from dstui.control.checkpoints import checkpoints_below
from dstui.probes import host
from dstui.records.events import Event
from dstui.records.watch import CheckpointSeen
from dstui.watcher.warning_board import WarningBoard

_KIND = "checkpoint_room"


class CheckpointWatch:
    def __init__(self, write: Callable[[Event], None], board: WarningBoard, last: CheckpointSeen | None) -> None:
        self._write, self._board, self._last = write, board, last

    def look(self, folders: Iterable[str], named: Iterable[str], began: float, trained_on: float) -> None:
        """One counts as finished if the job has trained on since its last write. `named` are those in the log."""
        paths = {*named, *(entry.path for folder in folders for entry in checkpoints_below(folder))}
        newest = max(paths - {path for path in paths if "latest" in os.path.basename(path)}, key=_changed, default=None)
        if newest and began <= _changed(newest) and (not self._last or _changed(newest) > self._last.time + 0.001):
            size, written = _measured(newest)
            if size and written < trained_on:
                step = re.search(r"(?:checkpoint|ckpt|step|iter)[-_=]?(\d{1,12})", os.path.basename(newest))
                self._last = CheckpointSeen(written, newest, size, int(step[1]) if step else None)
                self._write(self._last)
        for disk in host.disks([os.path.dirname(self._last.path)]) if self._last else ():
            assert self._last
            if disk.free >= self._last.size:
                self._board.clear(_KIND)
            elif not newest or _changed(newest) <= self._last.time + 0.001:  # or the next is under way
                evidence = (
                    f"{self._last.path} took {words.size(self._last.size)}, and {words.size(disk.free)} are free."
                )
                self._board.warn(
                    _KIND, "There is too little disk for the next checkpoint.", evidence, "Delete older ones now."
                )


def _changed(path: str) -> float:
    with suppress(OSError):
        return os.stat(path).st_mtime
    return 0


def _measured(path: str) -> tuple[int, float]:
    """Its size, and when it was last written to."""
    size, written = 0, _changed(path)
    for file in [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names][:20_000] or [path]:
        with suppress(OSError):
            found = os.stat(file)
            size, written = size + found.st_size * os.path.isfile(file), max(written, found.st_mtime)
    return size, written
