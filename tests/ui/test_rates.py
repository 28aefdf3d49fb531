import time

from dstui.common.words import MIB
from dstui.records.events import Rate
from dstui.report.document import html_report, markdown_report
from dstui.session.session import Session
from tests.support.screen import Onlooker, monitor, resize, shows
from tests.support.simulation import Simulation

ROWS = ("read 120 write 60.0 MiB/s", "in 3.0 out 1.5 MiB/s", "InfiniBand", "PCIe", "in 410 out 205 GiB/s")


def with_tokens(job):
    for _ in range(5):
        job.train(2, printing=False).print(f"step {job.step}/900 loss 2.2 tokens_seen: {job.step * 65_536}\n")
    return job


def opened(lab):
    session = Session.open([lab.run_dir], keep_lines=True)
    session.poll()
    return session


async def test_the_rates_show_where_the_gpus_leave_room(lab, monkeypatch):
    job = with_tokens(Simulation(lab.run_dir).with_rates())
    monkeypatch.setattr(time, "time", lambda: job.time)
    app = monitor(lab.run_dir, Onlooker)
    async with app.run_test(size=(200, 50)):
        await shows(app, "GPU 7", "65.5K tokens/s", *ROWS)
        resize(app, 80, 24)
        await shows(app, "GPU 7", "65.5K tokens/s", without=ROWS)
        resize(app, 120, 40)
        await shows(app, "GPU 7", "─ Ranks", *ROWS)


def test_old_samples_keep_the_mean_of_a_burst(lab):
    job = Simulation(lab.run_dir, ranks=1, gpus=0)
    for _ in range(300):
        for inward in (90 * MIB, 0, 0):
            job.rates = (Rate("disk", inward, 0),)
            job.train(10, every=10, printing=False)
    job.end()
    session = opened(lab)
    old = session.home.sample_at(job.time - 1000)
    assert old.span == 30
    assert old.rates == (Rate("disk", 30 * MIB, 0),)


def test_reports_have_the_rates_and_the_tokens(lab):
    with_tokens(Simulation(lab.run_dir).with_rates()).end(2)
    text = markdown_report(opened(lab))
    assert "65.5K tokens/s" in text
    assert "180 MiB/s in the mean and up to 180 MiB/s, read and write together" in text
    assert "<b>NVLink, in and out</b> <span>mean 615.0 GiB/s</span>" in html_report(opened(lab))
