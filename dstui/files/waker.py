"""A waker wakes a polling reader early when a file changes."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from watchdog.events import FileCreatedEvent, FileModifiedEvent, FileMovedEvent, FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

_MOST_FOLDERS = 8  # each costs one of the user's inotify instances, which the job may need


class Waker(FileSystemEventHandler):
    """It is only a shortcut: inotify misses other hosts' writes and has limits, so the reader always polls too."""

    def __init__(self, wake: threading.Event) -> None:
        self._wake = wake
        self._folders: set[Path] = set()
        self._observer = Observer()
        self._observer.start()

    def watch(self, folders: Iterable[Path]) -> None:
        for folder in folders:
            if folder not in self._folders and len(self._folders) < _MOST_FOLDERS:
                self._folders.add(folder)
                with suppress(OSError):
                    kinds = [FileCreatedEvent, FileModifiedEvent, FileMovedEvent]
                    self._observer.schedule(self, str(folder), event_filter=kinds)

    def on_any_event(self, event: FileSystemEvent) -> None:
        self._wake.set()

    def close(self) -> None:
        self._observer.stop()
