"""The top line: state, elapsed time, step and loss."""

from textual.content import Content
from textual.widgets import Static

from dstui.model import words
from dstui.model.snapshot import Snapshot
from dstui.parse.phases import TRAINING
from dstui.parse.text import one_line

_COLOURS = {"running": "$success", "succeeded": "$primary", "failed": "$error", "hung": "$error"}


def badge(word: str, outcome: str, width: int = 0) -> tuple[str, str]:
    return f" {word.upper():<{max(0, width - 1)}} ", f"bold $background on {_COLOURS.get(outcome, '$warning')}"


class StatusLine(Static):
    def __init__(self) -> None:
        super().__init__(Content(" Reading..."))

    def show(self, snapshot: Snapshot) -> None:
        diagnosis, progress = snapshot.diagnosis, snapshot.progress
        facts = [
            words.ranks(diagnosis.ranks) if diagnosis.ranks else "",
            "(some of it still runs)" if diagnosis.outcome == "failed" and snapshot.alive else "",
            "" if snapshot.elapsed is None else words.duration(snapshot.elapsed),
            "" if progress.step is None else f"step {progress.step}" + (f"/{progress.total}" if progress.total else ""),
            "" if progress.loss is None else f"loss {progress.loss:.4g}",
            f"{words.roughly(progress.seconds_left)} left" if progress.seconds_left else "",
            progress.phase if progress.phase != TRAINING else "",
        ]
        word = "stopped" if diagnosis.cause == "terminated" and not diagnosis.ranks else diagnosis.outcome
        state = badge(word, diagnosis.outcome)
        shown = "".join(f"  {fact}" for fact in facts if fact)
        self.update(Content.assemble(state, (shown, "bold"), (f"  {one_line(snapshot.title)}", "dim")), layout=False)
