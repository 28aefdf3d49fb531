"""Only what has changed is written to the terminal, which must still show what a whole repaint would."""

import random

from rich.segment import Segment
from rich.style import Style
from textual._compositor import ChopsUpdate, LayoutUpdate
from textual.app import App
from textual.strip import Strip

from dstui.ui.changes import Written
from tests.support.screen import monitor, shows, until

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


async def test_a_frame_that_falls_into_a_batch_is_painted_after_it(tmp_path, monkeypatch):
    """A routine update holds a batch open for a moment, in which a dialog may open or the terminal be resized."""
    (tmp_path / "train.log").write_text("a squid\n")
    app, frames = monitor(tmp_path / "train.log"), []
    async with app.run_test(size=(80, 24)) as pilot:
        await shows(app, "a squid", "q Leave")
        await pilot.pause()
        monkeypatch.setattr(App, "_display", lambda _, screen, frame: frames.append((app._batch_count, type(frame))))
        with app.batch_update():
            app.screen._compositor._dirty_regions.add(app.screen.region)
            app.screen._refresh_layout()
            await until(lambda: (1, LayoutUpdate) in frames, lambda: frames)
        app.screen.check_idle()
        await until(lambda: (0, LayoutUpdate) in frames, lambda: frames)
