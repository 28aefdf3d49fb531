"""The top line says whether the job is alive, and how far along."""

import math
from collections.abc import Iterator

from textual.content import Content

from dstui.common import words
from dstui.common.clues import Progress
from dstui.common.text import one_line
from dstui.logs.phases import TRAINING
from dstui.ui.widgets.canvas import Canvas
from dstui.ui.widgets.chart import bar
from dstui.views.dead_run import NOT_LEARNING, is_not_learning
from dstui.views.progress import tokens_label
from dstui.views.snapshot import NOT_RECORDED, Snapshot

_Fact = tuple[int, str]  # how important it is, and its text
_COLOURS = {"running": "$success", "succeeded": "$primary", "failed": "$error", "hung": "$error"}


def badge(word: str, outcome: str, width: int = 0) -> tuple[str, str]:
    colour = "$warning" if word in ("resuming", NOT_LEARNING) else _COLOURS.get(outcome, "$warning")
    return f" {word.upper():<{max(0, width - 1)}} ", f"bold reverse {colour}"


class StatusLine(Canvas):
    _snapshot: Snapshot | None = None

    def show(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        if not (snapshot := self._snapshot):
            return [Content(" Reading...")]
        diagnosis = snapshot.diagnosis
        word: str = "stopped" if diagnosis.cause == "terminated" and not diagnosis.ranks else diagnosis.outcome
        if is_not_learning(diagnosis):
            word = NOT_LEARNING
        if snapshot.pause:
            word = "resuming"
        alarm = "" if diagnosis.failed else _gradient_alarm(snapshot.progress)
        room = width - len(word) - 2 - len(alarm)
        facts = _fitted([*_state_facts(snapshot), *_progress_facts(snapshot.progress)], room)
        line = Content.assemble(badge(word, diagnosis.outcome), (facts, "bold"), (alarm, "bold $error"))
        line += _progress_bar(snapshot.progress, width - line.cell_length)
        if width - line.cell_length > 8:
            line += Content.styled(f"  {one_line(snapshot.title)}", "dim")
        return [line]


def _state_facts(snapshot: Snapshot) -> Iterator[_Fact]:
    diagnosis = snapshot.diagnosis
    if diagnosis.ranks:
        yield 9, words.ranks(diagnosis.ranks)
    if diagnosis.outcome == "failed" and snapshot.alive:
        yield 7, "(some of it still runs)"
    if snapshot.gauges_title == NOT_RECORDED:
        yield 2, "gauges not recorded"
    if snapshot.elapsed is not None:
        yield 3, words.duration(snapshot.elapsed)


def _progress_facts(progress: Progress) -> Iterator[_Fact]:
    if progress.step is not None:
        of_total = f"/{progress.total}" if progress.total else ""
        yield 8, f"step {progress.step}{of_total}"
    if progress.loss is not None:
        yield 5, f"loss {progress.loss:.4g}"
    if tokens := tokens_label(progress):
        yield 1, tokens
    if progress.seconds_left:
        yield 4, f"{words.roughly(progress.seconds_left)} left"
    if progress.phase and progress.phase != TRAINING:
        yield 6, progress.phase


def _gradient_alarm(progress: Progress) -> str:
    norm = progress.gradient_norm
    return "" if norm is None or math.isfinite(norm) else f"  ! grad {norm}"


def _fitted(facts: list[_Fact], room: int) -> str:
    """A narrow line drops the least important facts first."""
    while facts and sum(len(text) + 2 for _, text in facts) > room:
        facts.remove(min(facts))
    return "".join(f"  {text}" for _, text in facts)


def _progress_bar(progress: Progress, room: int) -> Content:
    if progress.step is None or not progress.total or progress.step > progress.total or room <= 18:
        return Content("")
    done, percent = progress.step / progress.total, 100 * progress.step // progress.total
    return Content.assemble("  ", bar(done, min(20, room // 3), colour="$primary"), f" {percent}%")
