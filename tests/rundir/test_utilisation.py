"""A recording has the means of utilisation, and a power limit only when it changes."""

from dstui.records.history import MeanHistory
from dstui.rundir.event_file import EventReader
from tests.support.simulation import BEGAN, Simulation


def read(job):
    reader = EventReader(job.attempt.events)
    reader.poll()
    return reader


def test_a_thinned_sample_has_the_mean_utilisation(lab):
    job = Simulation(lab.run_dir, ranks=1, gpus=1).train(6000, every=100)
    for second in range(600):
        job.cpu, job.gpu_readings = 20 * (second % 2), {0: {"busy": 100 * (second % 2)}}
        job.train(1, printing=False)
    reader = read(job.train(700, every=100).end(others=0))
    sample = reader.sample_at(BEGAN + 6200)
    assert sample.span > 10
    assert 45 <= sample.gpus[0].busy <= 55
    assert 9 <= sample.cpu <= 11
    history = reader.recording.utilisations["gpu0"]
    assert 45 <= history.means()[history.index(BEGAN + 6200)] <= 55


def test_a_history_keeps_its_mean_as_it_grows():
    history = MeanHistory(0)
    for second in range(4096):
        history.add(second, 100 * (second % 2))
    assert set(history.means()) == {50}


def test_a_power_limit_is_written_when_it_changes(lab):
    job = Simulation(lab.run_dir, ranks=1, gpus=2).train(10)
    job.gpu_readings = {1: {"power_limit": 250}}
    recording = read(job.train(10)).recording
    stored = job.attempt.events.read_text()
    assert stored.count("PowerLimits") == 2
    assert "power_limit" not in stored
    assert [recording.power_limit(1, BEGAN + second) for second in (0, 5, 15)] == [None, 400, 250]
