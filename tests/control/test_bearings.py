"""When the first steps of a resumed attempt prove that it started over."""

import pytest

from dstui.common.clues import Progress
from dstui.control.resuming.bearings import course_of
from dstui.records.watch import Bearings, LoggedLoss

FALLING = Bearings(False, 1, 100, (LoggedLoss(9.0, 1), LoggedLoss(8.0, 2), LoggedLoss(7.5, 3)), (2.1, 2.0, 2.2))
FLAT = Bearings(False, 1, 100, (LoggedLoss(0.69, 1), LoggedLoss(0.7, 2), LoggedLoss(0.68, 3)), (0.68, 0.7, 0.69))
COUNTING = Bearings(True, 1, 100)


def losses(*values, first=1):
    return [Progress(step, 100, loss) for step, loss in enumerate(values, first)]


@pytest.mark.parametrize(
    ("logged", "bearings", "course"),
    [
        (losses(2.0, first=51), FALLING, "went on"),
        (losses(9.0, 8.0), FALLING, "started over"),
        (losses(9.3, 8.4, 7.1), FALLING, "started over"),
        (losses(9.0), FALLING, None),
        (losses(2.0, 2.1, 1.9, 2.2, 2.0), FALLING, "unknown"),
        (losses(8.8, 2.1, 1.9, 2.2, 2.0), FALLING, "unknown"),  # one spike after loading
        (losses(0.69, 0.7, 0.69, 0.7, 0.69), FLAT, "unknown"),
        ([Progress(3, 100)], COUNTING, "started over"),
        ([Progress(0, 100)], COUNTING, None),
        ([Progress(3, 12), Progress(9, 12)], COUNTING, None),  # the bar of the batches that are skipped
        ([Progress(41, 100)], COUNTING, None),  # from the checkpoint before
        (losses(9.0, first=200), Bearings(True, 200), None),  # its first printed step is beyond the checkpoint anyway
    ],
)
def test_the_course(logged, bearings, course):
    finding = course_of(logged, 50, bearings)
    assert (finding and finding.course) == course


@pytest.mark.parametrize(("skipped", "course"), [(0, "started over"), (10, "unknown")])
def test_the_losses_of_the_lost_steps_come_again_in_a_log_without_steps(skipped, course):
    values = [6 - step / 100 for step in range(16)]
    bearings = Bearings(True, None, None, tuple(LoggedLoss(loss, None) for loss in values), tuple(values[8:]))
    assert course_of([Progress(None, None, loss) for loss in values[skipped:]], 10, bearings).course == course


@pytest.mark.parametrize("saved_step", [0, 1])
def test_a_checkpoint_of_the_very_start_gives_the_first_losses_again(saved_step):
    assert course_of(losses(9.0, 8.0, 7.5, 7.0, 6.5), saved_step, FALLING).course == "unknown"
