"""The top line: state, elapsed time, step and loss."""

from textual.content import Content
from textual.widgets import Static

from dstui.model import words
from dstui.model.snapshot import Snapshot
from dstui.parse.text import one_line

_COLOURS = {"running": "$success", "succeeded": "$primary", "failed": "$error"}


class StatusLine(Static):
    def __init__(self) -> None:
        super().__init__(Content(" Reading..."))

    def show(self, snapshot: Snapshot) -> None:
        diagnosis, progress = snapshot.diagnosis, snapshot.progress
        facts = [
            words.ranks(diagnosis.ranks) if diagnosis.ranks else "",
            "(some of it still runs)" if diagnosis.failed and snapshot.alive else "",
            "" if snapshot.elapsed is None else words.duration(snapshot.elapsed),
            "" if progress.step is None else f"step {progress.step}" + (f"/{progress.total}" if progress.total else ""),
            "" if progress.loss is None else f"loss {progress.loss:.4g}",
        ]
        word = "stopped" if diagnosis.cause == "terminated" and not diagnosis.ranks else diagnosis.outcome
        state = (f" {word.upper()} ", f"bold $background on {_COLOURS.get(diagnosis.outcome, '$warning')}")
        shown = "".join(f"  {fact}" for fact in facts if fact)
        self.update(Content.assemble(state, (shown, "bold"), (f"  {one_line(snapshot.title)}", "dim")), layout=False)
