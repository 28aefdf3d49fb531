"""These tests hold what the screen says of a run that has stopped learning."""

import time

import pytest

from dstui.ui.attention import Attention
from dstui.ui.wrapping import notice_rows
from tests.support.resuming import attempts, saving_job, steps_of
from tests.support.screen import Onlooker, monitor, resize, shows, until
from tests.support.simulation import Simulation

GOES_NAN = """
import builtins
def dying(text, show=print, **named):
    show(text.partition("loss ")[0] + "loss nan", **named)
builtins.print = dying
"""


async def test_the_badge_and_an_infinite_gradient_show_at_every_size(lab, monkeypatch):
    job = Simulation(lab.run_dir)
    for step in range(1, 91):
        job.train(1, printing=False)
        job.print(f"{{'loss': {2 + 1 / step:.4f}, 'grad_norm': {1.5 if step < 31 else 'inf'}, 'step': {step}}}\n")
    monkeypatch.setattr(time, "time", lambda: job.time)
    app = monitor(lab.run_dir, Onlooker)
    async with app.run_test(size=(120, 40)) as pilot:
        await shows(app, "NOT LEARNING", "Training ! grad inf")
        resize(app, 80, 24)
        await shows(app, "NOT LEARNING", "! grad inf", "┤", "GPU 7", without=["Training"])
        resize(app, 50, 12)
        await shows(app, "NOT LEARNING", "! grad inf", "! The run has stopped learning at step 31:")
        resize(app, 80, 24)
        await pilot.press("d")
        await shows(app, "│ The run has stopped learning at step 31", "1. ", without=["shows no failure"])
        written = []
        Attention(written.append, bell=False).show(app.snapshot)
        assert "dstui: NOT LEARNING" in written[0]


def test_a_notice_is_not_cut_within_a_number():
    assert notice_rows(["Warning: It began at step 131, or so."], 20) == "! It began at step …"


@pytest.mark.slow
async def test_r_says_to_stop_it_first_and_then_goes_on_from_before_it_died(lab):
    lab.write("at-22", GOES_NAN)
    lab.write("at-39", "time.sleep(120)")
    job = saving_job(lab, "--learning_rate", "3e-4")
    source = lab.read("saving.py").replace("parser.parse_args()", "parser.parse_known_args()[0]")
    lab.write("saving.py", source)
    lab.start(job)
    app = monitor(lab.run_dir)
    async with app.run_test(size=(160, 45), notifications=True) as pilot:
        await shows(app, "NOT LEARNING", "step 39/40")
        await pilot.press("d", "r")
        await shows(
            app, "Stop it first with s", "checkpoint-20", "--learning_rate 0.00015", without=["Last checkpoint"]
        )
        await pilot.press("s")
        await shows(app, "Stop the job?")
        await pilot.press("y")
        await shows(app, "STOPPED", "stopped learning at step 23")
        await until(lambda: app.snapshot.is_done, str)
        titles = [fix.title for fix in app.snapshot.diagnosis.fixes]
        await pilot.press(str(1 + titles.index("Halve the learning rate")), "r")
        await shows(app, "Run the job again?", "step 20, ", "y resume")
        await pilot.press("y")
        await shows(app, "SUCCEEDED")
    assert steps_of(attempts(lab)[1])[0] == 21
    assert "0.00015" in lab.recording().started.command
