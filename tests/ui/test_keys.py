"""Pilot presses every key. `s`, `r`, `u` and `p` act on real jobs, so the tests in real tmux take those further."""

import re
import threading
import time
from pathlib import Path

import pytest

from dstui.common.settings import default_theme
from dstui.common.words import MIB
from dstui.records.diagnosis import Fix
from dstui.records.profile import Profile
from dstui.rundir.profiles import keep_profile
from dstui.ui.keys import ALL_KEYS
from tests.support import logs
from tests.support.harness import small_job
from tests.support.screen import Onlooker, monitor, shows, until
from tests.support.simulation import Simulation

pytestmark = pytest.mark.slow


@pytest.fixture
def failed(lab):
    job = Simulation(lab.run_dir, ranks=4, gpus=1).train(60)
    job.print("[rank1]: WARNING: a slow shard\nSaving model checkpoint to out/checkpoint-60\n")
    job.train(60).train(1, shm=64 * MIB).print(logs.traceback(logs.LOST_PEER, 0) + logs.traceback(logs.LOST_PEER, 1))
    job.print(logs.kills(-7, [300] * 4))
    job.time -= 0.2
    job.end(2)
    return monitor(lab.run_dir, Onlooker)


async def walk(app, steps, size=(120, 40)):
    """Each step is keys to press, what must then show, and what must not."""
    async with app.run_test(size=size) as pilot:
        await shows(app, "Diagnosis ─", "Rank 2 failed at")
        for keys, wanted, *unwanted in steps:
            await pilot.press(*keys.split())
            await shows(app, wanted, without=unwanted)


async def test_scrolling_searching_and_jumping(failed):
    await walk(
        failed,
        [
            ("d g", "step 1/900", "Diagnosis ─"),
            ("j down", "step 3/900", "step 2/900"),
            ("k up", "step 1/900"),
            ("pagedown space ctrl+f ctrl+d", "Log:", "step 30/900"),
            ("pageup b ctrl+b ctrl+u", "step 1/900"),
            ("G", "return code = -7", "paused"),
            ("f", "paused"),
            ("home end", "return code = -7", "paused"),
            ("slash 0 slash 9 enter", "»step 120/900"),
            ("N", "»step 110/900"),
            ("n", "»step 120/900"),
            ("e", "»[rank0]: RuntimeError"),
            ("e E", "»[rank0]: RuntimeError"),
            ("g x", "Rank 2 failed at"),
            ("escape", "Log: console.log ─"),
        ],
    )


async def test_filters_folding_and_zoom(failed):
    await walk(
        failed,
        [
            ("d", "The same traceback on rank 1"),
            ("z G", "[rank1]: RuntimeError", "The same traceback"),
            ("v g", "a slow shard", "step 120/900"),
            ("v", "· errors", "a slow shard"),
            ("v R 1 enter", "a slow shard", "[rank0]"),
            ("escape o", "All, merged by time"),
            ("j enter Z", "Log: console.log", "Gauges"),
            ("Z", "Gauges"),
        ],
    )


async def test_the_time_cursor_moves_gauges_ranks_and_log(failed):
    await walk(
        failed,
        [
            ("left h left h left h", "3/64 MiB", "SIGBUS 08", "held at the failure"),
            ("right l", "4 of 4 running"),
            ("left_square_bracket left_square_bracket", "Saving model checkpoint"),
            ("right_square_bracket", "Training."),
            ("escape", "held at the failure", "Esc returns"),
            ("m", "Rank 3 died of SIGTERM"),
            ("home enter", "The command started."),
        ],
    )


async def test_evidence_leads_to_its_line_and_time_also_where_the_log_was_hidden(failed):
    async with failed.run_test(size=(80, 24)) as pilot:
        await shows(failed, "--shm-size=8g", without=["Log:"])
        await pilot.press(*"jjjjjj", "enter")
        await shows(failed, "Log:", "▶[2025-03-01 12:00:01,200] [ERROR]", "Esc returns")


async def test_copy_takes_the_chosen_fix_and_saves_it(failed, lab, monkeypatch):
    monkeypatch.delenv("TMUX", raising=False)
    async with failed.run_test(size=(120, 40)) as pilot:
        await shows(failed, "--shm-size=8g")
        await pilot.press("c")
        assert failed.clipboard == "docker run --shm-size=8g --ulimit memlock=-1 ..."
        await until(lambda: lab.read("run/fixes/copied.txt") == f"{failed.clipboard}\n", str)
        await pilot.press("2", "y")
        assert failed.clipboard == "shm_size: 8gb"


async def test_reports_help_palette_and_leaving(failed, lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    async with failed.run_test(size=(120, 60)) as pilot:
        await shows(failed, "FAILED")
        await pilot.press("w", "W")
        await until(lambda: {path.suffix for path in lab.folder.glob("dstui-report-*")} == {".md", ".html"}, str)
        for key in ("question_mark", "f1"):
            await pilot.press(key)
            await shows(failed, *(key.does for key in ALL_KEYS))
            await pilot.press("escape")
        await pilot.press("tab")
        assert failed.board.log_pane.has_focus
        await pilot.press("colon", *"List the")
        await shows(failed, "Key: m", without=["Key: q"])
        await pilot.press("enter")
        await shows(failed, "Rank 3 died of SIGTERM")
        await pilot.press("escape", "r")
        await shows(failed, "Run the job again?")
        await pilot.press("n", "u")
        await shows(failed, "Not resumed", "It has saved no checkpoint")
        await pilot.press("escape", "q")
    assert failed.return_value == "quit"


async def test_the_mouse_scrolls_and_sets_the_cursor(failed):
    async with failed.run_test(size=(120, 40)) as pilot:
        await shows(failed, "Rank 2 failed at")
        await pilot.click(failed.board.timeline, offset=(35, 0))
        await shows(failed, "Gauges: at 08:00:3", "step 30/900")
        await pilot.click(failed.board.log_pane, offset=(119, 1))
        await shows(failed, "step 1/900")


async def test_every_theme_comes_in_turn_and_the_choice_is_remembered(failed):
    async with failed.run_test() as pilot:
        seen = set()
        for _ in range(5):
            await pilot.press("t")
            await shows(failed, "FAILED")
            seen.add(failed.theme)
            assert default_theme(None) == failed.theme
    assert seen == {"dark", "light", "high-contrast", "colour-blind", "16-colour"}


async def test_stacks_and_stop_on_a_live_job(lab):
    lab.start(small_job(2), ranks=2)
    app = monitor(lab.run_dir)
    async with app.run_test(size=(120, 40)) as pilot:
        await shows(app, "2 of 2 running")
        await pilot.press("p")
        await shows(app, "innermost call first", "rank.py")
        await pilot.press("escape", "s")
        await shows(app, "Stop the job?")
        await pilot.press("y")
        await shows(app, "STOPPED")
        await pilot.press("ctrl+c")
    assert app.return_value == "quit"


async def test_a_finished_job_shows_its_last_profile(lab):
    job = Simulation(lab.run_dir, ranks=2, gpus=0).train(30).end(others=0)
    keep_profile(job.attempt, Profile(job.time - 25, 20, "Rank 1 is in [bold]load[/].", fixes=(Fix("Look", "", "ls"),)))
    app = monitor(lab.run_dir, Onlooker)
    async with app.run_test(size=(120, 40)) as pilot:
        await shows(app, "P Profile")
        await pilot.press("P")
        await shows(app, "Last profile", "The job has ended.", "Rank 1 is in [bold]load[/].")
        await pilot.press("2", "c", "escape")
        await shows(app, "Training", without=["Last profile"])
        assert app.clipboard == "ls"


async def test_the_footer_catches_up_with_a_slow_first_read(lab, monkeypatch):
    job = Simulation(lab.run_dir, ranks=2).train(10)
    monkeypatch.setattr(time, "time", lambda: job.time)
    app = monitor(lab.run_dir, Onlooker)
    footer_is_drawn, read = threading.Event(), app.feed.run
    monkeypatch.setattr(app.feed, "run", lambda: footer_is_drawn.wait() and read())
    async with app.run_test(size=(120, 40)):
        await shows(app, "q Leave", without=["s Stop"])
        footer_is_drawn.set()
        await shows(app, "s Stop")


async def test_the_curves_open_and_close(lab):
    Simulation(lab.run_dir, ranks=2, gpus=0).train(30).end(others=0)
    app = monitor(lab.run_dir, Onlooker)
    async with app.run_test(size=(120, 40)) as pilot:
        await shows(app, "Training")
        await pilot.press("C")
        await shows(app, "learning_rate", without=["Training"])
        await pilot.press("escape")
        await shows(app, "Training")


def test_no_key_is_left_out_here():
    pressed = set(
        re.findall(r"[\w+]+", Path(__file__).read_text() + Path(__file__).with_name("test_hosts.py").read_text())
    )
    assert {name for key in ALL_KEYS if key.action for name in key.keys.split(",")} <= pressed
