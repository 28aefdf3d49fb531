"""These tests send seeded bursts of keys, pastes, clicks and resizes.

SCREEN_SEEDS=100-200 runs those seeds, and -s prints the input.
"""

import asyncio
import os
import random
import time

import pytest

from dstui.common.clues import Frame
from dstui.common.words import MIB
from dstui.control.listing import entries
from dstui.records.watch import Hung, Stack, StacksTaken
from dstui.rundir.event_file import append_event
from dstui.ui.app import Monitor
from dstui.ui.picker import Picker
from dstui.ui.themes import load_themes
from tests.support import logs
from tests.support.screen import Onlooker, handled, monitor, resize, send, shows, text_of, until
from tests.support.simulation import Simulation, simulated_hosts

pytestmark = pytest.mark.slow

FIRST_SEED, _, LAST_SEED = os.environ.get("SCREEN_SEEDS", "1").partition("-")
SEEDS = range(int(FIRST_SEED), int(LAST_SEED or FIRST_SEED) + 1)

ESCAPE = "\x1b[27u"  # unlike the bare byte, this cannot merge with the next key
ARROWS_AND_PAGES = ["\x1b[A", "\x1b[B", "\x1b[C", "\x1b[D", "\x1b[H", "\x1b[F", "\x1b[5~", "\x1b[6~", "\x1b[Z"]
OPENERS = [*"/Rmo?HCsrupP:\x10"]
CLOSERS = ["\r", "\r", ESCAPE, "q", "n", "\x03"]
OTHER_KEYS = [*"cydwWnNeExfvzhl[]ZtjkgGb 01239é漢\t\x7f\x04\x15\x17\x11", *ARROWS_AND_PAGES]
PASTES = ["", "loss", "sy\rry\r", "[/x] [bold", "\n", "漢字" * 90, "9" * 40, "\x07\t("]
STACKS = tuple(Stack(n, 4000 + n, "S", (Frame("/work/main.py", 70 + (n == 2), "step"),)) for n in range(4))


def running(run):
    return Simulation(run, ranks=4, gpus=4).train(30)


def fail(job):
    job.train(1, shm=64 * MIB).print(logs.traceback(logs.LOST_PEER, 0) + logs.traceback(logs.LOST_PEER, 1))
    return job.end(2)


def failed(run):
    return fail(running(run))


def hung(run):
    job = running(run)
    append_event(job.attempt.watch, StacksTaken(job.time + 130, STACKS, job.time))
    append_event(job.attempt.watch, Hung(job.time + 130, job.time, 120, job.step, 1))
    return job.train(131, printing=False)


def on_hosts(run):
    *others, last = simulated_hosts(run, 8, ranks=2)
    for host in others:
        host.train(11, printing=not host.first_rank).lose_peer()
    return fail(last.train(10, printing=False))


@pytest.fixture
def watch(lab, monkeypatch):
    """It takes a state. Its monitor records a stop, a rerun or leaving in `acts`, as the job never ran."""

    def make(state):
        job = state(lab.run_dir)
        monkeypatch.setattr(time, "time", lambda: job.time)
        monkeypatch.chdir(lab.folder)
        monkeypatch.delenv("TMUX", raising=False)
        app = monitor(lab.run_dir, Onlooker)
        app.job, app.acts = job, []
        monkeypatch.setattr(Monitor, "exit", lambda *_: app.acts.append("leave"))
        monkeypatch.setattr(Monitor, "_stop_job", lambda *_: app.acts.append("stop"))
        monkeypatch.setattr("dstui.control.launch.rerun_on_request", lambda *_: app.acts.append("rerun"))
        monkeypatch.setattr("dstui.control.everywhere.stacks_everywhere", lambda _: STACKS)
        return app

    return make


def random_size(chance):
    width = chance.choice([chance.randint(1, 20), chance.randint(20, 110), chance.randint(100, 200)])
    height = chance.choice([chance.randint(1, 6), chance.randint(6, 50), chance.randint(20, 50)])
    return width, height


def random_mouse(chance, width, height):
    def place():  # also outside, as after a resize
        row = chance.choice([height, height // 2, chance.randint(1, height + 2), chance.randint(1, height + 2)])
        return f"{chance.randint(1, width + 2)};{row}"

    here, there = place(), place()
    click = f"\x1b[<0;{here}M\x1b[<0;{here}m"
    press = f"\x1b[<{chance.randint(0, 2)};{here}M"
    drag = f"{press}\x1b[<32;{there}M\x1b[<0;{there}m"
    wheel = f"\x1b[<{chance.randint(64, 67)};{here}M"
    return chance.choice([click, click, click, press, drag, wheel, f"\x1b[<35;{here}M", "\x1b[I", "\x1b[O"])


def random_input(chance, width, height):
    paste = f"\x1b[200~{chance.choice(PASTES)}\x1b[201~"
    kinds = [chance.choice(OPENERS), chance.choice(CLOSERS), chance.choice(OTHER_KEYS), paste]
    [text] = chance.choices([*kinds, random_mouse(chance, width, height)], weights=[4, 4, 6, 1, 5])
    return text * chance.choice([1, 1, 2, 3])


async def send_bursts(app, chance, count):
    for _ in range(count):
        for _ in range(chance.randint(1, 8)):
            if chance.random() < 0.1:
                size = random_size(chance)
                print("resize", size)
                resize(app, *size)
            else:
                text = random_input(chance, *app.size)
                print(ascii(text))
                send(app, text)
        if chance.random() < 0.7:
            await handled(app)
        await asyncio.sleep(chance.choice([0, 0, 0.02, 0.1]))
        assert len(app.screen_stack) <= 2
    await handled(app)


async def still_answers(app):
    resize(app, 120, 60)

    def shows_help():
        return "Find a command by its name; Ctrl-P too" in text_of(app) and "Esc closes" in text_of(app)

    # A dialog that was asked for earlier can still open.
    for _ in range(20):
        send(app, f"{ESCAPE}{ESCAPE}?")
        await handled(app)
        await asyncio.sleep(0.1)
        if shows_help():
            return True
    return False


async def test_a_few_bursts(watch):
    app = watch(failed)
    async with app.run_test(notifications=True):
        await shows(app, "FAILED")
        await send_bursts(app, random.Random(0), 3)
        assert await still_answers(app)


@pytest.mark.parametrize("state", [running, failed, hung, on_hosts])
@pytest.mark.parametrize("seed", SEEDS)
async def test_the_monitor_survives(watch, state, seed):
    app = watch(state)
    chance = random.Random(f"{state.__name__} {seed}")
    async with app.run_test(size=random_size(chance), notifications=True):
        await send_bursts(app, chance, 8)  # the first ones come before the run is read
        if state is running:
            fail(app.job)
        await send_bursts(app, chance, 8)
        assert await still_answers(app)


@pytest.mark.parametrize("seed", SEEDS)
async def test_the_picker_survives(lab, monkeypatch, seed):
    lab.dstui("--", "sh", "-c", "exit 3")
    runs = [entry for entry in entries() if entry.run] * 9
    chosen = []
    monkeypatch.setattr(Picker, "exit", lambda _, entry=None: chosen.append(entry))
    app = Picker(runs, load_themes(None))
    chance = random.Random(seed)
    async with app.run_test(size=random_size(chance)):
        await send_bursts(app, chance, 15)
        chosen.clear()
        send(app, "j\r")
        await handled(app)
        assert chosen == runs[:1]


@pytest.mark.parametrize(("state", "keys"), [(hung, "sp/:"), (on_hosts, "rHc")])
async def test_every_dialog_survives_the_smallest_sizes(watch, state, keys):
    app = watch(state)
    async with app.run_test(notifications=True) as pilot:
        await shows(app, "step ")
        for key in keys:
            send(app, key)
            for size in [(1, 1), (4, 20)]:
                await pilot.resize_terminal(*size)
                send(app, "".join(ARROWS_AND_PAGES))
                await handled(app)
            await pilot.resize_terminal(1, 1)
            send(app, ESCAPE)
        assert await still_answers(app)


@pytest.mark.parametrize(
    ("state", "key", "question", "act"), [(running, "s", "Stop the job?", "stop"), (failed, "r", "job again?", "rerun")]
)
async def test_only_a_y_after_the_question_confirms_and_only_once(watch, state, key, question, act):
    app = watch(state)
    async with app.run_test():
        await shows(app, "step ")
        send(app, f"{key}\r\r{ESCAPE}{key}{key}yy")
        await shows(app, question)
        send(app, "\x1b[200~y\x1b[201~easy")
        await handled(app)
        await shows(app, question)
        send(app, "n")
        await shows(app, without=[question])
        assert app.acts == []

        send(app, key)
        await shows(app, question)
        send(app, f"yy{key}y")
        await shows(app, question)
        await until(lambda: app.acts, str)
        assert await still_answers(app)
        assert app.acts == [act]


async def test_keys_in_a_burst_reach_the_dialogs_that_they_open(watch):
    app = watch(running)
    async with app.run_test(size=(120, 40)):
        await shows(app, "step 30/900")
        send(app, "/0/9\r\rN:List the\r")
        await shows(app, "The command started.")
        send(app, ESCAPE)
        await shows(app, "»step 20/900")
