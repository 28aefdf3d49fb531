"""A status is a run in one line. The watcher keeps it on disk, so that a list of runs need not read their logs."""

from dstui.common.frozen import frozen


@frozen
class Pause:
    """The job is resumed after so many seconds. With an obstacle, it is if that passes within them."""

    seconds: int
    fix: str
    obstacle: str | None = None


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
    pause: Pause | None = None  # it is never stored, as it changes with each second
    is_dead: bool = False  # it has stopped learning, whatever its outcome
