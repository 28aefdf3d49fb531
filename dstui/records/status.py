"""A status is a run in one line. The watcher keeps it on disk, so that a list of runs need not read their logs."""

from dstui.common.frozen import frozen


@frozen
class Status:
    outcome: str
    summary: str
    cause: str | None = None
    ranks: tuple[int, ...] = ()
    step: int | None = None
    total: int | None = None
    loss: str | None = None  # as text, since JSON has no NaN
    phase: str | None = None
    seconds_left: float | None = None
    warnings: tuple[str, ...] = ()
    final: bool = False
