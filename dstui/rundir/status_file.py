"""status.json only saves time: it can be worked out again from the rest."""

from contextlib import suppress

from dstui.records.status import Status
from dstui.rundir import codec
from dstui.rundir.run_directory import Attempt, write_private


def write_status(attempt: Attempt, status: Status) -> None:
    if status != read_status(attempt):
        with suppress(OSError):
            write_private(attempt.status, codec.encode_record(status))


def read_status(attempt: Attempt) -> Status | None:
    return codec.read_record(attempt.status, Status)
