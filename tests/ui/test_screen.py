"""These tests drive the screen through Textual's Pilot."""

import pytest

from dstui.common.errors import InputError
from dstui.control.listing import entries
from dstui.ui.layout import Needs, arrange
from dstui.ui.picker import Picker
from dstui.ui.themes import load_themes
from tests.support import logs
from tests.support.harness import small_job, with_tmpfs
from tests.support.screen import monitor, shows


async def test_a_live_failure_is_marked_in_the_table_the_chart_and_the_log(lab):
    lab.start(with_tmpfs(small_job(4)), ranks=4)
    app = monitor(lab.run_dir)
    async with app.run_test(size=(140, 60)):
        lab.order(0, "print('step 7/50 loss 1.25')")
        before = await shows(app, "RUNNING", "step 7/50  loss 1.25", "0/64 MiB", "Gauges: live")
        assert "─ Diagnosis" not in before
        lab.order(2, "map_shm(128)")
        await shows(app, "FAILED", "▶/dev/shm", "64/64 MiB", "✕", "▶   2", "▶Rank 2 failed at", "/dev/shm is full")


@pytest.mark.parametrize("size", [(200, 50), (120, 40), (80, 24), (50, 12)])
async def test_the_headline_shows_at_every_size(lab, size):
    app = monitor(lab.write("train.log", logs.start(8) + logs.kills(-7, [300] * 8)))
    async with app.run_test(size=size):
        await shows(app, "FAILED", "A rank died of SIGBUS", "docker run --shm-size=8g")


async def test_markup_in_names_and_output_stays_text(lab):
    lab.write("logs/[bold]a.log", "[/data] [@click=app.quit]x[/]\n")
    lab.write("logs/[b].log", logs.traceback("KeyError: '[/x] [red]'", 3) + logs.kills(1))
    app = monitor(lab.folder / "logs")
    async with app.run_test(size=(200, 60)):
        await shows(app, "Rank 3 raised KeyError", "'[/x] [red]' [certain]", "[/data] [@click=app.quit]x[/]", "[bold]a")


async def test_scrolling_back_pauses_the_log_until_f(lab):
    log = lab.write("train.log", "".join(f"line {n}.\n" for n in range(200)))
    app = monitor(log)
    async with app.run_test(size=(80, 24)) as pilot:
        await shows(app, "line 199.")
        await pilot.press("home")
        await shows(app, "line 0.")
        log.write_text(log.read_text() + "step 3 loss 0.5, the newest\n")
        assert "line 0." in await shows(app, "step 3  loss 0.5")
        await pilot.press("f")
        await shows(app, "the newest")


def test_a_broken_theme_is_reported_and_an_unknown_one_refused(lab):
    lab.write("config/dstui/themes/mine.toml", 'background = "#000"')
    themes = load_themes("mine")
    assert themes.chosen == "dark"
    assert "mine.toml was skipped" in themes.problems[0]
    with pytest.raises(InputError, match="choose from 16-colour, colour-blind, dark"):
        load_themes("neon")


@pytest.mark.parametrize("diagnosis_open", [False, True])
def test_the_panes_always_fill_the_height_exactly(diagnosis_open):
    for width in (40, 80, 120, 200):
        for height in range(3, 60):
            plan = arrange(width, height, Needs(10, 6, 2, 9, 2, 9), diagnosis_open)
            bottom = plan.log if plan.wide else plan.log + plan.diagnosis
            assert plan.top + plan.charts_below + plan.ranks + bottom == height


async def test_the_picker_shows_verdicts_and_returns_the_choice(lab):
    lab.dstui("--", "true")
    lab.dstui("--", "sh", "-c", "exit 3")
    runs = [entry for entry in entries() if entry.run]
    app = Picker(runs, load_themes(None))
    async with app.run_test() as pilot:
        await shows(app, "FAILED", "exited with status 3", "SUCCEEDED")
        await pilot.press("j", "j", "k", "enter")
    assert app.return_value.command == "true"
