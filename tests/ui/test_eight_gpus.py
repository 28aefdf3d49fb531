"""These tests hold what the screen shows of a host with 8 GPUs, at the sizes that people use."""

import re
import time

import pytest

from dstui.common.words import GIB
from dstui.session.session import Session
from dstui.ui.keys import ALL_KEYS
from dstui.views.take_snapshot import take_snapshot
from tests.support import logs
from tests.support.screen import Onlooker, monitor, resize, shows, text_of, until
from tests.support.simulation import Simulation

pytestmark = pytest.mark.slow

IDLE = {"busy": 0}


def live(lab, monkeypatch, readings, ranks=8):
    job = Simulation(lab.run_dir, ranks).train(10)
    job.gpu_readings = readings
    job.train(5)
    monkeypatch.setattr(time, "time", lambda: job.time)
    return job


def out_of_memory(lab):
    job = Simulation(lab.run_dir).train(20)
    job.print("Saving model checkpoint to out/checkpoint-20\n")
    job.gpu_readings = {3: {"used": 79 * GIB}}
    frames = [(f"/work/layer{number}.py", "forward") for number in range(30)]
    job.train(5).print(logs.traceback(logs.CUDA_OOM.replace("GPU 1", "GPU 3"), 3, frames))
    job.end(3, status=1)
    return monitor(lab.run_dir, Onlooker)


def line_with(text, screen):
    return next(line for line in screen.splitlines() if text in line)


def idle_gpus(lab):
    session = Session.open([lab.run_dir])
    session.poll()
    return [gauge.label for gauge in take_snapshot(session).gauges if gauge.activity.is_idle]


async def test_each_size_keeps_utilisation_and_the_odd_gpus(lab, monkeypatch):
    live(lab, monkeypatch, {2: IDLE, 6: {"celsius": 88}})
    app = monitor(lab.run_dir, Onlooker)
    async with app.run_test(size=(200, 50)):
        await shows(app, "8x A100", "CPU  35%", "310/400W", "!GPU 2", "!GPU 6", "!88°C")
        for pattern in ("memory +history +util history +temp +power", "!GPU 2.*idle +▆+▁+ "):
            await until(lambda pattern=pattern: re.search(pattern, text_of(app)), lambda: text_of(app))
        resize(app, 120, 40)
        await until(lambda: re.search("util history +temp +pwr", text_of(app)), lambda: text_of(app), 10)
        resize(app, 80, 24)
        screen = await shows(app, "97%  61°C 310W", "idle", "!88°C", "Ranks ●●●●●!●●  8 of 8 running")
        await until(lambda: text_of(app).count("310W") == 8, lambda: text_of(app), 10)
        assert "─ Ranks" not in screen
        await until(lambda: re.search(r"Loss 2.213 +Speed 1 steps/s\n.*┤.*┤", text_of(app)), lambda: text_of(app), 10)
        resize(app, 50, 12)
        await shows(app, "util ▆▆!▆▆▆!▆")


def test_a_gpu_that_the_job_does_not_use_is_not_idle(lab, monkeypatch):
    live(lab, monkeypatch, dict.fromkeys(range(3, 8), IDLE), ranks=4)
    assert idle_gpus(lab) == ["GPU 3"]


def test_no_gpu_is_idle_while_all_wait(lab, monkeypatch):
    live(lab, monkeypatch, dict.fromkeys(range(8), IDLE))
    assert idle_gpus(lab) == []


def test_one_low_reading_is_not_idle(lab, monkeypatch):
    job = live(lab, monkeypatch, {})
    job.gpu_readings = {2: IDLE}
    job.train(1)
    assert idle_gpus(lab) == []


async def test_a_recording_without_limit_and_cpu_shows_neither(lab):
    job = Simulation(lab.run_dir, gpus=1)
    job.cpu, job.gpu_readings = None, {0: {"power_limit": None}}
    job.train(5).end(others=0)
    app = monitor(lab.run_dir, Onlooker)
    async with app.run_test(size=(200, 50)):
        screen = await shows(app, "61°C 310W")
        assert "CPU" not in line_with("Host", screen)


async def test_after_a_gpu_oom(lab):
    app = out_of_memory(lab)
    async with app.run_test(size=(120, 40)) as pilot:
        await shows(app, "▶[rank3]: torch.OutOfMemoryError")
        resize(app, 80, 24)
        titles = [f"{number}. {fix.title[:40]}" for number, fix in enumerate(app.snapshot.diagnosis.fixes, 1)]
        assert len(titles) >= 4
        await shows(app, "GPU 3 ran out", "Last checkpoint: checkpoint-20", *titles, without=["Log:"])
        await until(lambda: re.search("▶GPU 3.*▅{8,}█+✕", text_of(app)), lambda: text_of(app), 10)
        assert "✕" not in line_with("/dev/shm", text_of(app))
        resize(app, 50, 11)
        await shows(app, "3. ", f"↓ {len(titles) - 3} more fix", without=["4. "])
        resize(app, 80, 24)
        await shows(app, *titles)
        await pilot.press("2")
        await shows(app, "Activations are computed twice")


async def test_r_says_when_a_fix_cannot_be_run(lab):
    Simulation(lab.run_dir, gpus=1).train(5).train(1, shm=64 << 20).end(2)
    app = monitor(lab.run_dir, Onlooker)
    async with app.run_test(size=(120, 40)) as pilot:
        await shows(app, "--shm-size=8g")
        await pilot.press("r")
        await shows(app, "dstui cannot run fixes 1 to 2. This is fix 3.", "run it")
        await pilot.press("n", "1", "r")
        await shows(app, "dstui does not start this one", without=["y run it"])


async def test_the_footer_a_copy_and_a_zoom_on_a_small_screen(lab, monkeypatch):
    monkeypatch.delenv("TMUX", raising=False)
    app = monitor(lab.write("a.log", logs.start(2) + logs.kills(-7)))
    labels = tuple(key.footer for key in ALL_KEYS if key.footer)
    async with app.run_test(size=(80, 24), notifications=True) as pilot:
        await shows(app, "c Copy fix")
        await pilot.press("r")
        await shows(app, "no fix here that dstui can run")
        await pilot.press("c")
        await shows(app, "Sent to the clipboard", without=["no fix here"])
        assert app.screen.query_one("Toast").outer_size.height <= 3
        await pilot.press("Z")
        assert app.board.zoomed
        await pilot.press("escape")
        assert not app.board.zoomed
        for width in (50, 37, 110):
            resize(app, width, 24)
            await pilot.pause(0.1)
            await until(lambda: text_of(app).endswith(labels), lambda: text_of(app), 10)
        await shows(app, "m Timeline")


async def test_a_weeks_timeline_has_days_and_room_between_checkpoints(lab):
    job = Simulation(lab.run_dir, ranks=2, gpus=0)
    for _ in range(7 * 48):
        job.train(1800, every=1800).print(f"Saving model checkpoint to out/checkpoint-{job.step}\n")
    job.end(others=0)
    app = monitor(lab.run_dir, Onlooker)
    async with app.run_test(size=(120, 40)):
        strip = line_with("Mar 08 08:00", await shows(app, "Mar 01 08:00", "│Mon", "│Fri"))
        assert "◆◆" not in strip
        assert "◆" in strip.partition("│Mon")[0]


def test_the_speed_is_even_where_lines_arrive_in_bursts(lab):
    job = Simulation(lab.run_dir, ranks=2, gpus=0)
    for first in range(1, 1200, 80):
        job.train(800, printing=False, every=800)
        job.print("".join(f"step {step}/9000 loss {9 / step}\n" for step in range(first, first + 80)))
    session = Session.open([job.end(others=0).attempt.run], keep_lines=True)
    session.poll()
    speed = take_snapshot(session).curves[1]
    assert speed.latest == "10 s/step"
    assert 0.09 < min(speed.series.values) <= max(speed.series.values) < 0.11
