"""Only what has changed is written to the terminal, which must still show what a whole repaint would."""

import random

from rich.segment import Segment
from rich.style import Style
from textual._compositor import ChopsUpdate
from textual.strip import Strip

from dstui.ui.changes import Written

STYLES = Style(color="red"), Style(color="blue")


def update(*chops):
    """It is of one row, and each chop is a list of segments."""
    strips, ends = {}, [0]
    for chop in chops:
        strips[ends[-1]] = Strip(chop)
        ends.append(ends[-1] + Strip(chop).cell_length)
    return ChopsUpdate([strips], [(0, 0, ends[-1])], [ends[1:]])


def cells(segments):
    return [(letter, segment.style) for segment in segments for letter in segment.text]


def random_chop(chance, width):
    chop = []
    while width:
        length = chance.randint(1, min(2, width))
        chop.append(Segment(chance.choice("a█") * length, chance.choice(STYLES)))
        width -= length
    return chop


def test_the_changes_add_up_to_the_row_however_it_is_cut():
    chance, written, terminal = random.Random(0), Written(), [None] * 8
    for _ in range(1000):
        chops = [random_chop(chance, width) for width in chance.choice([(8,), (3, 5), (3, 5), (3, 5), (4, 4)])]
        for x, _, run in written.changes(update(*chops)):
            terminal[x : x + len(cells(run))] = cells(run)
        assert terminal == [cell for chop in chops for cell in cells(chop)]


def test_borders_are_written_once_until_the_terminal_is_forgotten():
    written, border = Written(), Segment("│", STYLES[0])
    list(written.changes(update([border, Segment("97%"), border])))
    row = [border, Segment("98%"), border]
    assert list(written.changes(update(row))) == [(1, 0, [Segment("98%")])]
    written.forget()
    assert list(written.changes(update(row))) == [(0, 0, row)]


def test_a_row_with_a_letter_of_doubtful_width_and_the_next_are_written_whole():
    written, border = Written(), Segment("│")
    for text in ("ab", "🚀", "ab"):
        row = [border, Segment(text), border]
        assert list(written.changes(update(row))) == [(0, 0, row)]
