"""The top line: whether it is alive, and how far along."""

from textual.content import Content

from dstui.common import words
from dstui.common.text import one_line
from dstui.logs.phases import TRAINING
from dstui.ui.widgets.canvas import Canvas
from dstui.ui.widgets.chart import bar
from dstui.views.snapshot import Snapshot

_COLOURS = {"running": "$success", "succeeded": "$primary", "failed": "$error", "hung": "$error"}


def badge(word: str, outcome: str, width: int = 0) -> tuple[str, str]:
    return f" {word.upper():<{max(0, width - 1)}} ", f"bold reverse {_COLOURS.get(outcome, '$warning')}"


class StatusLine(Canvas):
    _snapshot: Snapshot | None = None

    def show(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        if not (snapshot := self._snapshot):
            return [Content(" Reading...")]
        diagnosis, progress = snapshot.diagnosis, snapshot.progress
        done = progress.step / progress.total if progress.step is not None and progress.total else None
        # Each with how much it matters: a narrow line drops the least first.
        facts = [
            (9, words.ranks(diagnosis.ranks) if diagnosis.ranks else ""),
            (7, "(some of it still runs)" if diagnosis.outcome == "failed" and snapshot.alive else ""),
            (2, "gauges not recorded" * (snapshot.gauges_title == "not recorded")),
            (3, "" if snapshot.elapsed is None else words.duration(snapshot.elapsed)),
            (
                8,
                ""
                if progress.step is None
                else f"step {progress.step}" + (f"/{progress.total}" if progress.total else ""),
            ),
            (5, "" if progress.loss is None else f"loss {progress.loss:.4g}"),
            (4, f"{words.roughly(progress.seconds_left)} left" if progress.seconds_left else ""),
            (6, progress.phase if progress.phase and progress.phase != TRAINING else ""),
        ]
        word = "stopped" if diagnosis.cause == "terminated" and not diagnosis.ranks else diagnosis.outcome
        facts = [fact for fact in facts if fact[1]]
        while facts and len(word) + 2 + sum(len(text) + 2 for _, text in facts) > width:
            facts.remove(min(facts))
        line = Content.assemble(badge(word, diagnosis.outcome), ("".join(f"  {text}" for _, text in facts), "bold"))
        if done is not None and done <= 1 and width - line.cell_length > 18:
            line = Content.assemble(
                line, "  ", bar(done, min(20, (width - line.cell_length) // 3), colour="$primary"), f" {done:.0%}"
            )
        return [line + Content.styled(f"  {one_line(snapshot.title)}", "dim") if width - line.cell_length > 8 else line]
