"""The terminal's title and bell, for a viewer in a pane that nobody is looking at."""

from collections.abc import Callable

from dstui.common import words
from dstui.common.text import one_line
from dstui.views.snapshot import Snapshot

_PUSH_TITLE, _POP_TITLE = "\x1b[22;0t", "\x1b[23;0t"


class Attention:
    def __init__(self, write: Callable[[str], None], bell: bool) -> None:
        self._write, self._bell = write, bell
        self._title: str | None = None
        self._state: set[object] | None = None

    def show(self, snapshot: Snapshot) -> None:
        diagnosis, progress = snapshot.diagnosis, snapshot.progress
        done = (
            f" {100 * progress.step // progress.total}%"
            if progress.step and progress.total and not diagnosis.failed
            else ""
        )
        who = f" {words.ranks(diagnosis.ranks)}" if diagnosis.ranks else ""
        warned = " with a warning" * bool(diagnosis.warnings and not diagnosis.failed)
        title = one_line(f"dstui: {diagnosis.outcome.upper()}{done}{who}{warned}")
        if title != self._title:
            self._write(f"{_PUSH_TITLE * (self._title is None)}\x1b]2;{title}\x1b\\")
            self._title = title
        state: set[object] = {diagnosis.outcome, *diagnosis.warnings}
        if self._bell and self._state is not None and state - self._state - {"running", "incomplete"}:
            self._write("\a")
        self._state = state if snapshot.alive or self._state is not None else None

    def close(self) -> None:
        if self._title is not None:
            self._write(f"\x1b]2;\x1b\\{_POP_TITLE}")
