"""These tests compare the whole screen as text. After a change that is meant, UPDATE_SNAPSHOTS=1 stores it anew."""

import asyncio
import os
import time
from pathlib import Path

import pytest

from dstui.common.clues import Frame
from dstui.common.words import MIB
from dstui.records.watch import Hung, Stack, StacksTaken, Warned
from dstui.rundir.event_file import append_event
from tests.support import logs
from tests.support.screen import Onlooker, monitor, shows, text_of, until
from tests.support.simulation import Simulation

pytestmark = pytest.mark.slow

WAITING = (Frame("/env/site-packages/torch/distributed/distributed_c10d.py", 2, "all_reduce"),)


def running(job):
    pass


def failed(job):
    job.train(1, shm=64 * MIB).print(logs.traceback(logs.LOST_PEER, 0) + logs.traceback(logs.LOST_PEER, 1))
    job.time -= 0.2
    job.end(2)


def warned(job):
    append_event(job.attempt.watch, Warned(job.time - 9, "shm", "/dev/shm is on course to run out in about 12 min."))


def hung(job):
    stacks = [
        Stack(n, 4000 + n, "S", (Frame("/work/main.py", 70, "prepare_batch"),) if n == 2 else WAITING) for n in range(8)
    ]
    for event in (
        StacksTaken(job.time + 130, tuple(stacks), job.time),
        Hung(job.time + 130, job.time, 120, job.step, 1),
    ):
        append_event(job.attempt.watch, event)
    job.train(131, printing=False)


def succeeded(job):
    job.end(others=0)


@pytest.mark.parametrize(
    ("state", "ranks", "gpus", "width", "height"),
    [
        (running, 8, 8, 200, 50),
        (running, 8, 8, 120, 40),
        (running, 8, 8, 80, 24),
        (running, 8, 8, 50, 12),
        (running, 16, 16, 120, 40),
        (running, 512, 16, 80, 24),
        (warned, 1, 1, 80, 24),
        (failed, 8, 8, 200, 50),
        (failed, 512, 16, 120, 40),
        (failed, 8, 8, 80, 24),
        (failed, 8, 8, 50, 12),
        (hung, 8, 8, 120, 40),
        (succeeded, 2, 0, 120, 40),
    ],
)
async def test_snapshot(lab, monkeypatch, state, ranks, gpus, width, height):
    job = Simulation(lab.run_dir, ranks, gpus).train(140)
    state(job)
    monkeypatch.setattr(time, "time", lambda: job.time)
    stored = Path(__file__).with_name("snapshots") / f"{state.__name__}-{ranks}-ranks-{width}x{height}.txt"
    app = monitor(lab.run_dir, Onlooker)
    async with app.run_test(size=(width, height)):
        await shows(app, "step 14")
        if os.environ.get("UPDATE_SNAPSHOTS"):
            await asyncio.sleep(2)
            stored.write_text(text_of(app) + "\n")
        await until(lambda: text_of(app) + "\n" == stored.read_text(), lambda: text_of(app), 20)
