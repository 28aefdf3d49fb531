import json
import time
from dataclasses import replace

import pytest

from dstui.records import events
from dstui.records.recording import Recording
from dstui.rundir import codec
from dstui.rundir.event_file import append_event, read_recording
from dstui.rundir.liveness import liveness

STARTED = events.Started(100.0, "node", "another machine", events.ProcessId(1, 2), 0, "/w", ("a", "b\udcff"))
SAMPLE = events.Sample(101.0, events.Usage(0, 9, 3), gpus=(events.Gpu(0, used=0, processes=(), missing={"a": "b"}),))


@pytest.mark.parametrize("event", [STARTED, SAMPLE, events.Exited(102.0, 5, 0)])
def test_events_survive_the_file(event):
    assert codec.decode(codec.encode(event)) == event


def test_torn_lines_unknown_events_and_unknown_fields_are_passed_over(tmp_path):
    path = tmp_path / "events.jsonl"
    newer = json.dumps(json.loads(codec.encode(SAMPLE)) | {"fan": 3}).encode()
    junk = b'\n{"event":"Future","time":1}\n[]\n{"event":"Sample","time":"x"}\n\0\0\n{"event":"Sam'
    path.write_bytes(codec.encode(STARTED) + newer + junk)
    assert list(read_recording(path).samples) == [SAMPLE]
    append_event(path, events.Ended(103.0))
    assert read_recording(path).ended


def test_another_machines_job_is_alive_only_while_its_recorder_writes():
    assert liveness(Recording(replace(STARTED, time=time.time()))).job
    assert not liveness(Recording(STARTED)).job
