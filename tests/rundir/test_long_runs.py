import pytest

from dstui.recorder.journal import Journal
from dstui.records.events import Exited, LogFound, LogMark, ProcessId, Sample, Seen, Started, Usage
from dstui.rundir.event_file import EventReader, EventWriter
from dstui.rundir.run_directory import new_attempt

pytestmark = pytest.mark.slow

BEGAN, LENGTH, SPIKE = 1_000_000, 20_000, 9_876


def test_a_long_run_keeps_its_peaks_and_its_last_minutes(lab):
    attempt = new_attempt(lab.run_dir)
    events = EventWriter(attempt.events)
    events.write(Started(BEGAN, "a", "", ProcessId(1, 1), 0, "/"))
    events.write(Seen(BEGAN, ProcessId(2, 1), "rank", 1))
    events.write(LogFound(BEGAN, 0, "console.log"))
    journal, live = Journal(attempt, events, BEGAN), EventReader(attempt.events)
    for second in range(1, LENGTH + 1):
        journal.write(LogMark(BEGAN + second, 0, second))
        journal.write(Sample(BEGAN + second, shm=Usage(1, 100, 99 if second == SPIKE else 1)))
        if second % 100 == 0:
            live.poll()
            assert live.recording.samples[-1].time == BEGAN + second
    events.write(Exited(BEGAN + LENGTH, 2, -9))
    journal.close()
    later = EventReader(attempt.events)
    for reader in (live, later):
        reader.poll()
        assert reader.recording.histories["shm"].peak() == reader.sample_at(BEGAN + SPIKE).shm.peak == 99
        assert None not in reader.recording.histories["shm"].highs
        assert [sample.time - BEGAN for sample in reader.recording.samples[-300:]] == [*range(LENGTH - 299, LENGTH + 1)]
        assert reader.recording.logs[0].time_at(LENGTH - 7) == BEGAN + LENGTH - 7
    assert attempt.events.read_text().count('"Sample"') < LENGTH / 8
    assert not list(attempt.folder.glob("recent*"))
