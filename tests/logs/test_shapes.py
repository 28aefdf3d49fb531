"""Lines of one shape share the places of their numbers, and nothing else."""

import re

import pytest

from dstui.job.frameworks import from_all
from dstui.logs.losses import loss_in
from dstui.logs.numbers import number_in, numbers_in
from dstui.logs.shapes import shape_of
from dstui.logs.step_lines import readings_in


def test_a_shape_keeps_the_place_of_every_character():
    assert shape_of("█ \udc80 step 129/900 ٣") == "█ \udc80 step 000/000 ٣"


@pytest.mark.parametrize(
    "line",
    [
        "█ Epoch {0}/{1} step {2}/{3} loss {4} lr {5}",
        "Epoch [{0}/{1}] [{2}/{3}] val_loss: 9.9 Loss: {4} lr={5}",
    ],
)
def test_lines_of_one_shape_give_their_own_numbers(line):
    for numbers in (1, 3, 120, 500, 2.25, 1e-05), (7, 9, 864, 975, 0.75, 3e-07):
        text = line.format(*numbers)
        (reading,) = readings_in(text)
        rate = number_in(text, "learning_rate")
        assert (reading.epoch, reading.epochs, reading.number, reading.size, reading.loss, rate) == numbers
        assert numbers_in(text).learning_rate == rate


def test_a_limit_on_the_loss_is_applied_to_its_value():
    assert loss_in("step: 5  loss: -0.0000  mfu: 3%") == 0
    assert loss_in("step: 5  loss: -1.0000  mfu: 3%") is None


def test_no_label_of_a_number_names_a_digit_that_a_shape_has_lost():
    labels = from_all(lambda framework: framework.number_patterns.values())
    assert labels
    assert not [label for label in labels if re.search("[1-9]", re.sub(r"\{[\d,]+\}", "", label))]
