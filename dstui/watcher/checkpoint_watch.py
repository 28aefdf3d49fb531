"""This module notes each finished checkpoint on disk, and whether there is room for the next."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from dstui.checkpoints.judge import judge
from dstui.checkpoints.search import enclosing, paths_below
from dstui.common import words
from dstui.probes.disks import disks_of
from dstui.records.events import Event
from dstui.records.watch import CheckpointSeen
from dstui.watcher.warning_board import WarningBoard

_KIND = "checkpoint_room"


class CheckpointWatch:
    def __init__(self, write: Callable[[Event], None], board: WarningBoard, last: CheckpointSeen | None) -> None:
        self._write = write
        self._board = board
        self._last = last

    def look(self, folders: Iterable[str], named: Iterable[str], began: float, trained_on: float) -> None:
        """A checkpoint is finished if the job has trained on since its last write. `named` are those in the log."""
        newest = _newest(folders, named)
        if newest and began <= _changed(newest) and self._is_new(newest):
            found = judge(newest)
            if found and found.state not in ("torn", "unreadable") and found.written < trained_on:
                self._last = CheckpointSeen(max(found.written, _changed(newest)), newest, found.size, found.step)
                self._write(self._last)
        if self._last:
            self._check_room(self._last, newest)

    def _is_new(self, path: str) -> bool:
        return not self._last or _changed(path) > self._last.time + 0.001

    def _check_room(self, last: CheckpointSeen, newest: str | None) -> None:
        for disk in disks_of([os.path.dirname(last.path)]):
            if disk.free >= last.size:
                self._board.clear(_KIND)
            elif not newest or not self._is_new(newest):  # or the next is under way
                evidence = f"{last.path} took {words.size(last.size)}, and {words.size(disk.free)} are free."
                self._board.warn(
                    _KIND, "There is too little disk for the next checkpoint.", evidence, "Delete older ones now."
                )


def _newest(folders: Iterable[str], named: Iterable[str]) -> str | None:
    paths = {path for place in {*map(enclosing, named), *folders} for path in paths_below(place)}
    return max(paths, key=_changed, default=None)


def _changed(path: str) -> float:
    with suppress(OSError):
        return os.stat(path).st_mtime
    return 0
