"""The terminal's title and bell are for a viewer in a pane that nobody is looking at."""

from collections.abc import Callable

from dstui.common import words
from dstui.common.text import one_line
from dstui.views.dead_run import NOT_LEARNING, is_not_learning
from dstui.views.snapshot import Snapshot

_PUSH_TITLE = "\x1b[22;0t"
_POP_TITLE = "\x1b[23;0t"
_QUIET_OUTCOMES = {"running", "incomplete"}


class Attention:
    def __init__(self, write: Callable[[str], None], bell: bool) -> None:
        self._write = write
        self._bell = bell
        self._title: str | None = None
        self._state: set[object] | None = None  # the outcome and the warnings; None until the job is seen alive

    def show(self, snapshot: Snapshot) -> None:
        self._set_title(_title_of(snapshot))
        state: set[object] = {snapshot.diagnosis.outcome, *snapshot.diagnosis.warnings}
        if self._state is None and not snapshot.alive:
            return
        if self._bell and self._state is not None and state - self._state - _QUIET_OUTCOMES:
            self._write("\a")
        self._state = state

    def close(self) -> None:
        if self._title is not None:
            self._write(f"\x1b]2;\x1b\\{_POP_TITLE}")

    def _set_title(self, title: str) -> None:
        if title == self._title:
            return
        push = _PUSH_TITLE if self._title is None else ""
        self._write(f"{push}\x1b]2;{title}\x1b\\")
        self._title = title


def _title_of(snapshot: Snapshot) -> str:
    diagnosis, progress = snapshot.diagnosis, snapshot.progress
    state = NOT_LEARNING if is_not_learning(diagnosis) else diagnosis.outcome
    title = f"dstui: {'RESUMING' if snapshot.pause else state.upper()}"
    if progress.step and progress.total and not diagnosis.failed:
        title += f" {100 * progress.step // progress.total}%"
    if diagnosis.ranks:
        title += f" {words.ranks(diagnosis.ranks)}"
    if diagnosis.warnings and not diagnosis.failed and state != NOT_LEARNING:
        title += " with a warning"
    return one_line(title)
