"""The step that a log had shown when it had a certain size."""

import pytest

from dstui.logs.progress import step_before
from tests.support.logs import bar, parse, traceback


@pytest.mark.parametrize("later", [traceback("RuntimeError: lost", 3), "a launcher's line\n", bar(8, 15) + "\n"])
def test_a_bar_counts_once_it_is_drawn_whatever_ends_its_line(later):
    six = "".join(bar(step, 15) for step in range(7))
    seven = six + bar(7, 15)
    log = parse(seven + later)
    assert [step_before(log, len(text.encode())) for text in (six, seven[:-20], seven)] == [6, 6, 7]
