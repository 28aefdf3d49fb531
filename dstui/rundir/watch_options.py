"""The watch options have a file of their own, which goes when the watcher ends: a webhook's URL is a secret."""

from dstui.records.watch import WatchOptions
from dstui.rundir import codec
from dstui.rundir.run_directory import Attempt, write_private


def write_watch_options(attempt: Attempt, options: WatchOptions) -> None:
    write_private(attempt.watch_options, codec.encode_record(options))


def read_watch_options(attempt: Attempt) -> WatchOptions:
    return codec.read_record(attempt.watch_options, WatchOptions) or WatchOptions()
