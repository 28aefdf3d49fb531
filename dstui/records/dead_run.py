"""A dead run goes on making steps, and learns nothing from them."""

from typing import Final, Literal

from dstui.common.frozen import frozen

DEAD_RUN: Final = "dead_run"  # the kind of its warning

# A "hidden nan" is a loss of 0 beside a gradient norm that is not finite.
Sign = Literal["nan", "hidden nan", "skipped", "gradient", "zero", "jump", "frozen"]


@frozen
class DeadRun:
    sign: Sign
    step: int | None  # the first that shows it
    last_alive: int | None  # the last step before it that showed nothing of the kind
    loss: float | None = None  # at which it is frozen, or to which it jumped
    loss_before: float | None = None  # None for a run that never showed a sound loss
    has_loss_scale: bool = False
    stuck_rate: float | None = None  # a learning rate that has not moved since
    logged_rate: float | None = None  # the latest learning rate in the log

    def came_after(self, step: int | None) -> bool:
        """A run that is dead at its second step may have been ruined by its first."""
        return step is not None and self.last_alive is not None and self.last_alive > 1 and step <= self.last_alive
