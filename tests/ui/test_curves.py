import json

import pytest

from dstui.report.document import html_report, markdown_report
from dstui.session.session import Session
from dstui.views.all_series import AllSeries, series_in
from dstui.views.take_snapshot import take_snapshot
from tests.support.screen import Onlooker, handled, monitor, resize, send, shows, text_of, until
from tests.support.simulation import Simulation

pytestmark = pytest.mark.slow

SPIKES = (1001, 2003, 3005, 4007, 5009)


def line(step):
    loss = 9.5 if step in SPIKES else 2.0
    return f"step {step}/9000 loss {loss} lr {1e-4 * step / 6000:.3e}\n"


def long_log(folder):
    path = folder / "train.log"
    path.write_text("".join(map(line, range(1, 6001))))
    return path


def with_series(folder, names):
    history = [{"step": step, "loss": 3 / step} | dict.fromkeys(names, step) for step in range(1, 41)]
    (folder / "trainer_state.json").write_text(json.dumps({"global_step": 40, "log_history": history}))
    (folder / "train.log").write_text("".join(f"step {step}/99 loss {3 / step}\n" for step in range(1, 41)))
    return folder


def spikes_in(text):
    top = next(row for row in text.splitlines() if "9.5┤" in row)
    return sum("\u2800" < letter <= "\u28ff" for letter in top)


async def test_spikes_show_and_the_cursor_takes_a_log_without_times_along(tmp_path):
    app = monitor(long_log(tmp_path))
    async with app.run_test(size=(120, 40)):
        await shows(app, "9.5┤")
        send(app, "hh")
        await shows(app, "at 5881", "step 5881/9000 loss")
        send(app, "C")
        assert spikes_in(await shows(app, "Esc Back", "learning_rate", "step 5881")) == len(SPIKES)
        send(app, "sL")
        await shows(app, "mean of 61", "log")
        send(app, "hq")
        await shows(app, "step 5762/9000 loss", without=["Esc Back"])
        send(app, "\x1b")
        await shows(app, "step 6000/9000 loss", without=["at 5762"])
        send(app, "Cwww")
        await shows(app, "steps 5941-6000", without=["9.5┤"])


async def test_the_curves_are_live(tmp_path):
    log = long_log(tmp_path)
    app = monitor(log)
    async with app.run_test(size=(80, 24)):
        await shows(app, "Loss")
        send(app, "C")
        await shows(app, "loss 2", "Esc Back")
        with log.open("a") as file:
            file.write("step 6001/9000 loss nan\n")
        await shows(app, "loss NaN", "! NaN or inf")


async def test_pages_the_filter_and_odd_names_at_any_size(tmp_path):
    names = ["[bold]x[/]", "\x1b[2Jcleared", "損失" * 250, *(f"reward_{number}" for number in range(9))]
    app = monitor(with_series(tmp_path, names), Onlooker)
    async with app.run_test(size=(80, 24)):
        await shows(app, "Loss")
        send(app, "C")
        await shows(app, "1-2 of 13 series")
        send(app, "/bold cleared\r")
        assert "\x1b" not in await shows(app, "[bold]x[/] 40", "cleared 40")
        send(app, "j\r")
        await shows(app, "cleared 40", without=["[bold]x[/] 40"])
        send(app, "/s\x1b")
        send(app, "\r/損\r")
        await shows(app, "損失…", " 40")
        for size in ((1, 1), (16, 4), (50, 12), (200, 50)):
            resize(app, *size)
            send(app, "hsw ]")
            await handled(app)
        send(app, "q")
        await shows(app, "Training")


async def test_the_cursor_of_the_curves_moves_the_time_of_a_recording(lab):
    Simulation(lab.run_dir, ranks=2, gpus=0).train(60).end(1)
    app = monitor(lab.run_dir, Onlooker)
    async with app.run_test(size=(120, 40)):
        await shows(app, "Loss", "┊")
        send(app, "C" + "h" * 11)
        await shows(app, "│ step 50", "at 50")
        await until(lambda: app.snapshot.progress.step == 50, lambda: text_of(app))


def test_reports_draw_every_series_and_keep_names_harmless(tmp_path):
    secret = "hf_" + "aB3dE6gH9" * 4
    session = Session.open([with_series(tmp_path, ["<script>x</script>", f"score {secret}"])], keep_lines=True)
    session.poll()
    page = html_report(session)
    assert page.count("<svg") == 3
    assert "<b>&lt;script&gt;x&lt;/script&gt;</b>" in page
    assert "<script>" not in page and secret not in page


def test_both_reports_keep_spikes(tmp_path):
    session = Session.open([long_log(tmp_path)], keep_lines=True)
    session.poll()
    top = next(row for row in markdown_report(session).splitlines() if "9.5+" in row)
    assert top.count("|") == len(SPIKES)
    loss = html_report(session).split('class="series" d="')[1].partition('"')[0]
    assert loss.count("V0.0") + loss.count(",0.0") == len(SPIKES)


def test_a_loss_is_called_a_sample_until_every_step_has_been_read(tmp_path):
    session, series = Session.open([long_log(tmp_path)], keep_lines=True), AllSeries()
    session.poll()
    assert series.added_to(take_snapshot(session), None, is_past=False).curves[0].is_sample
    while series.poll(session) | series.is_behind:
        pass
    assert not series.added_to(take_snapshot(session), None, is_past=False).curves[0].is_sample

    with (tmp_path / "train.log").open("a") as file:
        file.write("step 6001/9000 loss 1.5\n")
    session.poll()
    assert series_in(series.added_to(take_snapshot(session), None, is_past=False))["loss"].values[-1] == 1.5
