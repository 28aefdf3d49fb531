"""A viewer or watcher of the first release that outlives an upgrade starts its next watcher by this name."""

from dstui.watcher.daemon import main

__all__ = ["main"]
