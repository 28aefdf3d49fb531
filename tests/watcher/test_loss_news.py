import pytest

from dstui.logs.progress_tracker import ProgressTracker
from dstui.records.dead_run import DEAD_RUN
from dstui.records.watch import Warned
from dstui.watcher.loss_news import LossNews
from dstui.watcher.training_warnings import TrainingWarnings
from dstui.watcher.warning_board import WarningBoard


def told(losses, interval):
    """It returns each notification's kind and second, for a job that prints a loss every `interval` seconds."""
    found, tracker, now = [], ProgressTracker(), 0

    def write(event):
        if isinstance(event, Warned) and not news.holds_back(event):
            found.append((event.kind, now))

    board = WarningBoard(write)
    warnings, news = TrainingWarnings(board), LossNews(board)
    for now in range((len(losses) + 5) * interval):
        if now % interval == 0 and now // interval < len(losses):
            tracker.feed(f"step {now // interval + 1} loss {losses[now // interval]}\n".encode())
        warnings.look(now, tracker)
        warnings.look_for_a_dead_run(tracker, lambda: Warned(0, DEAD_RUN, "It is dead."))
        found += [(warning.kind, now) for warning in news.due(now, tracker)]
    return found


@pytest.mark.parametrize(
    ("losses", "interval", "expected"),
    [
        (["2.0", *["nan"] * 7], 60, [(DEAD_RUN, 300)]),
        (["2.0", "nan", "1.9"], 60, [("loss", 120)]),
        (["2.0", "nan"], 2, [("loss", 11)]),
        (["2.0", *["nan"] * 5], 400, [("loss", 1000), (DEAD_RUN, 2000)]),
    ],
)
def test_a_nan_loss_is_told_by_itself_unless_a_dead_run_follows_soon(losses, interval, expected):
    assert told(losses, interval) == expected
