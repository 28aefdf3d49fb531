import math
import random
from array import array
from itertools import pairwise

import pytest
from rich.cells import cell_len

from dstui.charts.axes import scale_for, step_ticks, value_labels
from dstui.charts.chart import Chart, Line, View
from dstui.charts.drawing import Drawing
from dstui.charts.figure import figure_of
from dstui.charts.outline import outline_of
from dstui.charts.text import as_text, metrics_lines, overlay_lines
from dstui.charts.thinning import column_of, thin
from dstui.records.metrics import Metrics, Series, StepMark

GUTTER = 8
ODD_VALUES = (math.nan, math.inf, -math.inf, 0.0, -1.0, 1.7e308, -1.7e308, 5e-324, 1e-310)
ODD_NAMES = ("[bold]x[/]", "\x1b[2Ja\nb", "損失" * 250, "e\u0301" * 90, "🔥" * 40, "")


def series(values, name="loss", every=1):
    return Series(name, range(every, every * len(values) + 1, every), array("d", values))


def drawn(one, width=68, height=12, marks=(), cursor=None, **view):
    drawing = Drawing(Chart(one.name, (Line(one),), marks), View(**view), width, height)
    return [line.ljust(width) for line in as_text(drawing.rows(cursor))]


def inked(line):
    return [x for x, letter in enumerate(line) if "\u2800" < letter <= "\u28ff"]


def random_series(chance, name="loss"):
    count = chance.choice([0, 1, 2, 7, 64, 65, 300, 2000])
    start, stride = chance.choice([0, 1, 10**6, 10**12]), chance.choice([1, 3, 1000])
    steps = sorted(chance.sample(range(start, start + count * stride), count))
    middle, spread = chance.choice([0, 7.62, -3, 1e-9, 1e30]), 10.0 ** chance.randint(-14, 4)
    values = [chance.gauss(middle, spread) for _ in steps]
    for _ in range(chance.choice([0, 0, 1, 9]) if count else 0):
        values[chance.randrange(count)] = chance.choice(ODD_VALUES)
    return Series(name, steps, array("d", values))


@pytest.mark.parametrize("seed", range(4))
def test_each_column_holds_its_extremes_and_the_range_holds_every_column(seed):
    chance = random.Random(seed)
    for _ in range(60):
        one, count, log = random_series(chance), chance.randint(1, 200), chance.random() < 0.4
        figure = figure_of(Chart("", (Line(one),)), View(log, chance.choice([0, 0.1])), count)
        by_column = {}
        for step, value in zip(one.steps, one.values, strict=True):
            by_column.setdefault(column_of(step, figure.steps, count), []).append(value)
        (line,) = figure.lines
        assert [column.x for column in line.columns] == list(by_column)
        assert line.not_finite == [x for x, values in by_column.items() if not all(map(math.isfinite, values))]
        for column in line.columns:
            if shown := [value for value in by_column[column.x] if math.isfinite(value) and (value > 0 or not log)]:
                assert (column.low, column.high) == (min(shown), max(shown))
        for column in (column for column in line.columns + line.means if column.low <= column.high):
            assert 0 <= figure.scale.share(column.low) <= figure.scale.share(column.high) <= 1


@pytest.mark.parametrize("seed", range(4))
def test_nothing_exceeds_the_size(seed):
    chance = random.Random(seed)
    for _ in range(40):
        width, height = chance.choice([1, 11, 12, 20, 50, 80, 200]), chance.randint(1, 14)
        runs = [(name, random_series(chance, name)) for name in chance.sample(ODD_NAMES, 2)]
        view = View(chance.random() < 0.4, chance.choice([0, 0.1]), cursor=chance.choice([None, 5]))
        options = dict(height=height, view=view, ascii_only=chance.random() < 0.3)
        metrics = Metrics(dict(runs), (StepMark("failure", 9), StepMark("checkpoint", 3)))
        for line in metrics_lines(metrics, width, **options) + overlay_lines("loss", runs, width, **options):
            assert cell_len(line) <= width
            assert line.isprintable()
            assert line.isascii() or not options["ascii_only"]
        assert len(drawn(runs[0][1], width, height)) == height


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_five_spikes_in_a_long_run_all_show_where_they_were(smoothing):
    values = [2.0] * 60_000
    spikes = (6_500, 18_500, 30_500, 42_500, 54_500)
    for step in spikes:
        values[step] = 9.5
    lines = drawn(series(values), smoothing=smoothing)
    assert lines[1].startswith("    9.5┤")
    assert [x - GUTTER for x in inked(lines[1])] == [step // 1000 for step in spikes]
    assert ("mean of 6001" in lines[0]) == bool(smoothing)


def test_a_flat_series_is_one_level_line():
    lines = drawn(series([7.6204] * 20 + [7.6199] * 20))
    assert len([line for line in lines if inked(line)]) == 1


def test_a_stretch_of_nan_is_marked_and_not_bridged():
    lines = drawn(series([1.0] * 200 + [math.nan] * 200 + [2.0] * 200))
    gap = {x for x, letter in enumerate(lines[-2]) if letter == "!"}
    assert len(gap) == pytest.approx(20, abs=1)
    assert "! NaN or inf" in lines[0]
    assert not {x for line in lines for x in inked(line)} & set(sorted(gap)[1:-1])


def test_sparse_points_are_joined_and_a_single_one_shows():
    lines = drawn(series([3.0, 2.0, 2.5], every=1000))
    assert {x for line in lines for x in inked(line)} == set(range(GUTTER, 68))
    assert "●" in "".join(drawn(series([3.0])))


def test_a_log_scale_says_what_it_leaves_out():
    assert "2 values <= 0 not shown  log" in drawn(series([0.0, 1.0, 100.0, -1.0]), log=True)[0]


def test_a_window_has_its_own_range():
    lines = drawn(series([100.0] * 50 + [1.0, 2.0] * 25), steps=(51, 100))
    assert lines[1].startswith("      2┤")


def test_marks_and_the_cursor_stand_at_their_steps():
    marks = (StepMark("checkpoint", 11), StepMark("resume", 21), StepMark("failure", 60))
    lines = drawn(series([float(step) for step in range(1, 59)]), marks=marks, cursor=31)
    assert [lines[-2].index(sign) - GUTTER + 1 for sign in "◆»│✕"] == [11, 21, 31, 60]
    assert lines[0].split() == ["loss", "58", "│31", "at", "31"]


def test_overlaid_lines_differ_without_colour_even_where_they_coincide():
    lines = overlay_lines("loss", [("one", series([1.0] * 99)), ("two", series([1.0] * 99))], 80)
    assert {"A", "B"} <= set("".join(lines[1:-1]))
    assert lines[-1].split() == ["A", "one", "B", "two"]


def test_labels_are_round_even_and_different():
    assert [label for _, label in step_ticks((1, 60_000), 4)] == ["20k", "40k", "60k"]
    chance = random.Random(0)
    for _ in range(300):
        first = chance.randrange(10 ** chance.randint(1, 9))
        ticks = step_ticks((first, first + chance.randrange(10 ** chance.randint(1, 7))), chance.randint(0, 20))
        assert len({later - step for (step, _), (later, _) in pairwise(ticks)}) <= 1
        assert len({label for _, label in ticks}) == len(ticks) > 0
        low = chance.gauss(0, 10.0 ** chance.randint(-9, 9))
        scale = scale_for(low, low + abs(low) * chance.choice([0, 1e-9, 0.1, 50]))
        labels = value_labels([scale.low, *scale.ticks(6), scale.high])
        assert len(set(labels)) == len(labels)


def test_a_series_that_grows_or_is_rewritten_is_thinned_anew():
    for values in ([1.0] * 200, [1.0] * 200 + [5.0] * 200, [1.0] * 70 + [9.0] + [1.0] * 400):
        (column,) = thin(outline_of(series(values)), (1, len(values)), 1).columns
        assert column.high == max(values)
